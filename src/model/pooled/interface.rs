//! All that the layers above know of a model that pools.

use anyhow::Result;

/// How the states of an input's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    Cls,
    Mean,
    Max,
    LastToken,
    /// The logits of the checkpoint's own head: on an encoder's first token, or on a decoder's last.
    Classifier,
    /// One number from a decoder: the logit of `yes` after the input, less that of `no`.
    YesNo {
        yes: u32,
        no: u32,
    },
}

pub trait PooledModel: Send {
    fn info(&self) -> &PooledInfo;

    /// A vector for each passage, not normalized. On the tuned kernels, its bits do not depend on the others.
    /// One passage that is empty, too long or outside the vocabulary fails them all.
    fn pool(&mut self, batch: &[Passage]) -> Result<Vec<Vec<f32>>>;
}

#[derive(Clone, Copy)]
pub struct Passage<'a> {
    pub tokens: &'a [u32],
    /// Each token's type, or nothing if all are 0. One that the model lacks counts as its last.
    pub types: &'a [u32],
    /// How many tokens at the start are left out by `Cls`, `Mean` and `Max`. The last token never is.
    pub unpooled: usize,
}

#[derive(Clone, Debug)]
pub struct PooledInfo {
    /// Of a vector.
    pub width: usize,
    pub vocab_size: usize,
    /// Of one passage.
    pub max_tokens: usize,
    /// How many tokens keep the device busy. A larger batch is run in parts.
    pub batch_tokens: usize,
    /// The most memory that the weights and the work take.
    pub bytes: u64,
    /// The name of what runs the forward pass.
    pub kernels: String,
    /// A hash of the weights, their quantization, the pooling and the arithmetic.
    pub digest: [u8; 32],
}
