//! A *page*: the keys and values of one block, layer and KV head, as integers with a scale for each token.
//!
//! A *slab* is the pages of all the KV heads. For each head it has the keys, their scales and the values'
//! scales, and after all those, each head's values. So each product can read one long piece of memory.
//!
//! Keys and values lie in *strips*, which a tile reads in order: 16 columns of [`Pair`]s for each step of the
//! product's depth. A column of the keys is a token, and a column of the values is an element of the head.

use bytemuck::Pod;

use crate::ops::cpu::isa::{Isa, Pairs};
use crate::ops::{BLOCK_TOKENS, CacheType, Heads};

pub const STRIP_COLUMNS: usize = 16;
/// The depth of a strip of values. Each token is paired with the one that comes this many later.
pub const TOKEN_PAIRS: usize = BLOCK_TOKENS / 2;
/// Every depth is a multiple of this.
pub const DEPTH_UNIT: usize = 4;
pub const SCALE_BYTES: usize = 2 * BLOCK_TOKENS * size_of::<f32>();

/// Two integers of the cache, which one lane multiplies at once.
pub trait Pair: Pod + Into<u32> {
    /// Of each integer.
    const BITS: usize = 4 * size_of::<Self>();

    fn from_low_bits(bits: u32) -> Self;

    /// # Safety
    /// `source` must be valid for reading a pair for each lane.
    unsafe fn load<I: Isa>(isa: I, source: *const Self) -> Pairs<I>;
}

impl Pair for u32 {
    #[inline(always)]
    fn from_low_bits(bits: u32) -> Self {
        bits
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(_: I, source: *const Self) -> Pairs<I> {
        // SAFETY: the caller's promise.
        unsafe { source.cast::<Pairs<I>>().read_unaligned() }
    }
}

impl Pair for u16 {
    #[inline(always)]
    fn from_low_bits(bits: u32) -> Self {
        bits as Self
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, source: *const Self) -> Pairs<I> {
        // SAFETY: the caller's promise.
        unsafe { isa.load_byte_pairs(source.cast()) }
    }
}

/// Evaluates an expression with `$name` as the [`Pair`] of a [`CacheType`].
macro_rules! with_pair {
    ($cache_type:expr, $name:ident => $code:expr) => {
        match $cache_type {
            $crate::ops::CacheType::Auto => {
                type $name = u32;
                $code
            }
            $crate::ops::CacheType::Int8 => {
                type $name = u16;
                $code
            }
        }
    };
}
pub(super) use with_pair;

#[derive(Clone, Copy)]
pub struct PageShape {
    pub cache_type: CacheType,
    /// The depth of a strip of keys. Each element is paired with the one that comes this many later.
    pub key_pairs: usize,
    /// The head size, rounded up to whole strips.
    pub value_columns: usize,
    /// Of one page. The scales follow the keys.
    pub key_bytes: usize,
    pub value_bytes: usize,
    /// Where the values start in a slab, and where it ends.
    pub values_start: usize,
    pub slab_bytes: usize,
}

impl PageShape {
    pub fn new(heads: Heads, cache_type: CacheType) -> Self {
        let key_pairs = heads.size.div_ceil(2).next_multiple_of(DEPTH_UNIT);
        let value_columns = heads.size.next_multiple_of(STRIP_COLUMNS);
        let pair_bytes = with_pair!(cache_type, P => size_of::<P>());
        let (key_bytes, value_bytes) =
            (BLOCK_TOKENS * key_pairs * pair_bytes, value_columns * TOKEN_PAIRS * pair_bytes);
        let values_start = heads.key_value * (key_bytes + SCALE_BYTES);
        let slab_bytes = values_start + heads.key_value * value_bytes;
        Self { cache_type, key_pairs, value_columns, key_bytes, value_bytes, values_start, slab_bytes }
    }

    #[inline(always)]
    pub fn page(&self, slab: *const u8, head: usize) -> Page {
        let keys = slab.wrapping_add(head * (self.key_bytes + SCALE_BYTES));
        let key_scales = keys.wrapping_add(self.key_bytes).cast::<f32>();
        let values = slab.wrapping_add(self.values_start + head * self.value_bytes);
        Page { keys, key_scales, value_scales: key_scales.wrapping_add(BLOCK_TOKENS), values }
    }
}

pub struct Page {
    pub keys: *const u8,
    pub key_scales: *const f32,
    pub value_scales: *const f32,
    pub values: *const u8,
}

/// The index of a column's first pair, among strips of this depth.
#[inline(always)]
pub fn column_start(column: usize, depth: usize) -> usize {
    column / STRIP_COLUMNS * STRIP_COLUMNS * depth + column % STRIP_COLUMNS
}
