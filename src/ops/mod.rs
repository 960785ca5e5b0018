//! The few operations that a forward pass spends its time in.
//!
//! Activations are contiguous f32 tensors with one row per token of a flat batch.

mod activation;
mod attention;
mod blocks;
mod cache_line;
mod check;
mod cpu;
#[cfg(any(test, feature = "cuda"))]
mod cuda;
mod matrix;
mod portable;
mod portable_linear;
mod recurrence;
mod transfer;
mod workers;

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

pub use activation::Activation;
pub use attention::{Angles, Attention, BLOCK_TOKENS, BlockId, CacheType, Heads, Run};
pub use blocks::BlockType;
pub use check::{Case, synthetic};
pub use cpu::{Cpu, Level};
#[cfg(any(test, feature = "cuda"))]
pub use cuda::Cuda;
#[cfg(feature = "cuda")]
pub use cuda::Driver;
#[cfg(test)]
pub use cuda::tests::Host;
pub use matrix::{Blocks, Matrix, Precision, Quantization, Synthetic, with_aligned};
pub use portable::Portable;
pub use recurrence::{
    Columns, Convolution, LinearAttention, RecurrentOp, Rule, Scan, SlotId, StateHeads, StateRun,
};
pub use transfer::{Best, Greedy, Upload, Uploaded};
pub use workers::Workers;

/// One implementation of the operations. [`Portable`] defines what each must compute.
pub trait Ops: Send + 'static {
    /// A weight matrix, in whatever form suits this implementation.
    type Linear: Send + Sync;
    /// The pool of KV blocks.
    type Cache: Send;
    /// The pool of recurrent states.
    type States: Send;

    /// Whether weights, the inputs of products and the cache are all rounded to bf16.
    const IS_BF16: bool = false;
    /// Whether weights can be held as integers.
    const QUANTIZES: bool = false;
    /// Whether attention rounds the softmax's weights to 16-bit integers.
    const ROUNDS_SOFTMAX: bool = false;
    /// Whether it has a [`Ops::fused_linear`] of its own.
    const FUSES: bool = false;
    /// Rows of logits to ask for at once. On a CPU, enough to keep the output layer busy with arithmetic.
    const LOGIT_ROWS: usize = 48;

    fn device(&self) -> &Device;

    /// Names how it rounds, and the type of its cache. Two that may give different bits have different names.
    fn arithmetic(&self) -> String;

    /// Whether attention rounds the queries and the softmax's weights to bf16, for a run at these positions.
    fn attends_in_bf16(&self, _positions: &Range<usize>) -> bool {
        false
    }

    fn load_linear(&self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Self::Linear>;

    /// How many rows a product takes in about the time of one, which goes on reading the weights.
    fn free_rows(&self, is_quantized: bool) -> usize;

    fn cache_type(&self) -> CacheType {
        CacheType::Auto
    }

    /// The memory that one block of the cache takes.
    fn block_bytes(&self, heads: Heads, layers: usize) -> usize {
        heads.block_bytes(layers)
    }

    /// Reserves `blocks` blocks, which take up memory only once they are written.
    fn new_cache(&self, heads: Heads, layers: usize, blocks: usize) -> Result<Self::Cache>;

    /// A cache that is not kept between requests, and so has 16 bits whatever [`Ops::cache_type`] is.
    fn new_working_cache(&self, heads: Heads, blocks: usize) -> Result<Self::Cache> {
        self.new_cache(heads, 1, blocks)
    }

    fn copy_block(&self, cache: &mut Self::Cache, from: BlockId, to: BlockId) -> Result<()>;

    /// A full block, in this implementation's own layout.
    fn export_block(&self, cache: &Self::Cache, block: BlockId) -> Result<Vec<u8>>;

    /// Overwrites a block with one that this implementation exported.
    fn import_block(&self, cache: &mut Self::Cache, block: BlockId, bytes: &[u8]) -> Result<()>;

    /// Reserves `slots` states, each with parts of so many floats. They take up memory only once written.
    fn new_states(&self, parts: &[usize], slots: usize) -> Result<Self::States>;

    fn copy_state(&self, states: &mut Self::States, from: SlotId, to: SlotId) -> Result<()>;

    /// The floats of a slot's parts, one after another, in this implementation's own order.
    fn export_state(&self, states: &Self::States, slot: SlotId) -> Result<Vec<u8>>;

    /// Overwrites a state with one that this implementation exported.
    fn import_state(&self, states: &mut Self::States, slot: SlotId, bytes: &[u8]) -> Result<()>;

    /// Puts a step's inputs on the device, and with them whatever attention will need for these
    /// runs over these caches.
    fn upload(&self, _caches: Vec<(&mut Self::Cache, &[Run])>, upload: Upload) -> Result<Uploaded> {
        upload.one_by_one(self.device())
    }

    fn select_rows(&self, x: &Tensor, rows: &Tensor) -> Result<Tensor> {
        Ok(x.index_select(rows, 0)?)
    }

    /// Rows of the matrix, so that tied embeddings are held once.
    fn lookup(&self, table: &Self::Linear, rows: &Tensor) -> Result<Tensor>;

    /// `x` times the transposed matrix.
    fn linear(&self, x: &Tensor, weights: &Self::Linear) -> Result<Tensor>;

    /// [`Ops::linear`] plus `bias`, with the operations of `fusion` around the two.
    fn fused_linear(
        &self,
        x: &Tensor,
        weights: &Self::Linear,
        bias: Option<&Tensor>,
        fusion: Fusion,
    ) -> Result<Tensor> {
        fusion.around(self, x, bias, |x| self.linear(x, weights))
    }

    /// The products of several matrices of one shape, one below the other. Each in turn takes so many rows:
    /// those of `x`, or those that `picks` lists. Absent where that is no faster than one at a time.
    fn grouped_linear(
        &self,
        _x: &Tensor,
        _picks: Option<&[usize]>,
        _matrices: &[(&Self::Linear, usize)],
    ) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// `work` on the `inputs`, which have equally many rows. Each row of its result is `width` wide and follows
    /// from the same row of each input, so a device may run it on a few rows at a time.
    fn by_rows<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        _width: usize,
        work: impl Fn(&Self, [&Tensor; N]) -> Result<Tensor> + Sync,
    ) -> Result<Tensor> {
        work(self, inputs)
    }

    /// As [`Ops::linear`], into the caller's memory. A greedy row may get its [`Best`] instead, at its
    /// place in the result, which may be shorter than the rows.
    fn logits(
        &self,
        x: &Tensor,
        weights: &Self::Linear,
        greedy: Greedy,
        out: &mut [f32],
    ) -> Result<Vec<Option<Best>>>;

    /// `x + scale * update`, where `update` may be one vector for all rows.
    fn add_scaled(&self, x: &Tensor, update: &Tensor, scale: f32) -> Result<Tensor>;

    /// A row for every `per_row` of the terms, which is their sum in order. A term is a row of `x` and its weight.
    fn weighted_sums(&self, x: &Tensor, terms: &[(usize, f32)], per_row: usize) -> Result<Tensor> {
        let weighted = |place: usize| {
            let terms = terms[place..].iter().step_by(per_row);
            let weights = Tensor::from_iter(terms.clone().map(|term| term.1), x.device())?;
            anyhow::Ok(pick_rows(x, terms.map(|term| term.0))?.broadcast_mul(&weights.unsqueeze(1)?)?)
        };
        (1..per_row).try_fold(weighted(0)?, |sum, place| self.add_scaled(&sum, &weighted(place)?, 1.0))
    }

    fn rms_norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor>;

    /// [`Ops::rms_norm`] of each row less its mean, plus `bias`.
    fn layer_norm(&self, x: &Tensor, norm: &Norm, bias: &Tensor) -> Result<Tensor>;

    fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor>;

    /// `activation(gate) * up`, for rows that hold `gate` and then `up`.
    fn gated(&self, x: &Tensor, activation: Activation) -> Result<Tensor>;

    /// Normalises and then rotates, each if asked, the query and key heads of rows laid out as [`Heads`]
    /// says. The norm's weights cover all those heads, and the value heads too if it is to reach them.
    fn rotary(
        &self,
        qkv: &Tensor,
        heads: Heads,
        angles: Option<&Angles>,
        norm: Option<&Norm>,
    ) -> Result<Tensor>;

    /// Writes the rows' keys and values to the cache, then attends over the cache.
    fn attention(
        &self,
        qkv: &Tensor,
        cache: &mut Self::Cache,
        layer: Attention,
        runs: &[Run],
    ) -> Result<Tensor>;

    /// Takes each run's rows through `op` one by one, which updates this part of the run's state.
    fn recur(
        &self,
        op: &RecurrentOp,
        states: &mut Self::States,
        part: usize,
        runs: &[StateRun],
    ) -> Result<Tensor>;
}

pub fn pick_rows(x: &Tensor, rows: impl Iterator<Item = usize>) -> Result<Tensor> {
    Ok(x.index_select(&Tensor::from_iter(rows.map(|row| row as u32), x.device())?, 0)?)
}

/// Checks an exported block of 16-bit floats. Attention multiplies stale values by zero, so one that is not
/// finite would spoil later requests.
fn ensure_finite(bytes: &[u8], is_finite: impl Fn([u8; 2]) -> bool) -> Result<()> {
    ensure!(bytes.as_chunks().0.iter().copied().all(is_finite), "the KV block holds NaN or infinity");
    Ok(())
}

pub struct Norm {
    pub weight: Tensor,
    pub epsilon: f32,
}

/// What an MLP does between its two products.
#[derive(Clone, Copy)]
pub enum Nonlinearity {
    Plain(Activation),
    /// See [`Ops::gated`].
    Gated(Activation),
}

impl Nonlinearity {
    pub fn apply(self, ops: &(impl Ops + ?Sized), x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Plain(activation) => ops.activate(x, activation),
            Self::Gated(activation) => ops.gated(x, activation),
        }
    }
}

/// The small operations around a linear layer, which a device may do in the same pass. They apply in this order,
/// and by default there are none.
#[derive(Clone, Copy, Default)]
pub struct Fusion<'a> {
    /// An RMS norm of the inputs.
    pub norm: Option<&'a Norm>,
    pub nonlinearity: Option<Nonlinearity>,
    /// What the result is added to, and the result's scale in that sum.
    pub residual: Option<(&'a Tensor, f32)>,
}

impl Fusion<'_> {
    /// Does them one at a time, around `product` and its `bias`.
    pub fn around(
        self,
        ops: &(impl Ops + ?Sized),
        x: &Tensor,
        bias: Option<&Tensor>,
        product: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut y = match self.norm {
            Some(norm) => product(&ops.rms_norm(x, norm)?)?,
            None => product(x)?,
        };
        if let Some(bias) = bias {
            y = ops.add_scaled(&y, bias, 1.0)?;
        }
        if let Some(nonlinearity) = self.nonlinearity {
            y = nonlinearity.apply(ops, &y)?;
        }
        match self.residual {
            Some((stream, scale)) => ops.add_scaled(stream, &y, scale),
            None => Ok(y),
        }
    }
}
