//! What pooling asks of an encoder or a decoder: the final states of some tokens of whole inputs.

use std::ops::Range;

use anyhow::Result;

use crate::ops::BLOCK_TOKENS;

/// A whole input, and the tokens of it whose states are wanted.
pub struct Excerpt<'a> {
    pub tokens: &'a [u32],
    pub types: &'a [u32],
    pub wanted: Range<usize>,
}

pub trait Backbone: Send {
    /// The wanted states, row after row. The inputs must have been checked, and must fit its cache together.
    fn states(&mut self, excerpts: &[Excerpt]) -> Result<Vec<f32>>;
}

/// The cache's blocks for each input, from the first block on.
pub fn block_ranges(excerpts: &[Excerpt]) -> impl Iterator<Item = Range<usize>> {
    excerpts.iter().scan(0, |next, excerpt| {
        let start = std::mem::replace(next, *next + excerpt.tokens.len().div_ceil(BLOCK_TOKENS));
        Some(start..*next)
    })
}
