//! What describes attention to any implementation: heads, RoPE angles, masks and blocks of the KV cache.

use candle_core::Tensor;
use half::f16;

/// Tokens in one block of the KV cache: two AVX-512 vectors of attention scores.
pub const BLOCK_TOKENS: usize = 32;

/// An index into the pool of KV blocks.
pub type BlockId = u32;

/// How the KV cache holds keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum CacheType {
    /// 16 bits, in whatever form suits the kernels
    #[default]
    Auto,
    /// 8 bits: about half the memory and faster in long contexts, and a little less exact
    Int8,
}

/// The layout of a projected row: all query heads, then the key heads, then the value heads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }

    pub fn row_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }

    /// How many query heads share a key head.
    pub fn group(self) -> usize {
        self.query / self.key_value
    }

    /// The size of one block of a 16-bit cache with no padding.
    pub fn block_bytes(self, layers: usize) -> usize {
        layers * BLOCK_TOKENS * 2 * self.key_width() * size_of::<f16>()
    }
}

/// For each row, one angle per rotated pair of a head. Element `i` is paired with `i + pairs`.
pub struct Angles {
    pub cos: Tensor,
    pub sin: Tensor,
}

/// What differs between the attention of one layer and another's.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    pub layer: usize,
    pub scale: f32,
    /// How many of the latest tokens a token sees, itself included.
    pub window: Option<usize>,
    /// If not, a row also sees the later rows of its run, as an image's patches do.
    pub is_causal: bool,
    /// If not, the rows hold only queries, and an earlier layer has written their keys and values.
    pub writes_keys: bool,
    /// If any, a score for each query head that takes its share of the softmax and has no value.
    pub sinks: &'a [f32],
    /// If given, the only rows whose output will be used, in rising order. The others may be left as zeros.
    pub only: Option<&'a Tensor>,
}

impl Attention<'_> {
    /// The usual kind: causal, with keys of its own and no sinks.
    pub fn new(layer: usize, scale: f32, window: Option<usize>) -> Self {
        Self { layer, scale, window, is_causal: true, writes_keys: true, sinks: &[], only: None }
    }

    /// The width of the rows that it is given.
    pub(super) fn row_width(self, heads: Heads) -> usize {
        if self.writes_keys { heads.row_width() } else { heads.query_width() }
    }

    pub(super) fn first_visible(self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }

    pub(super) fn end_of_visible(self, position: usize, run_end: usize) -> usize {
        if self.is_causal { position + 1 } else { run_end }
    }
}

/// Consecutive rows of the batch that belong to one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    /// The position of the first row in its sequence.
    pub start: usize,
    pub rows: usize,
    /// The sequence's blocks, from position 0. Those wholly before the first row's window are not read.
    pub blocks: &'a [BlockId],
}

impl Run<'_> {
    pub fn positions(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.rows
    }
}
