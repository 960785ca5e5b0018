//! Working memory that starts at a cache line, so that no vector straddles two.

use bytemuck::{Pod, Zeroable};

use crate::ops::cache_line::CACHE_LINE;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; CACHE_LINE]);

// SAFETY: it is plain bytes, as many as its alignment.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

/// Numbers of any plain type.
#[derive(Default)]
pub struct Lines(Vec<Line>);

impl Lines {
    /// At least `len` numbers, with whatever they held before.
    #[inline(always)]
    pub fn at_least<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(CACHE_LINE);
        if self.0.len() < lines {
            self.0.resize(lines, Line::zeroed());
        }
        self.as_mut_slice()
    }

    #[inline(always)]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline(always)]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
