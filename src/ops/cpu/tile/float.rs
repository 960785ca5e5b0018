//! The tile that multiplies floats: f32 activations times bf16, f16 or f32 weights.
//!
//! Each output element has one accumulator, which takes its terms in order of depth. So its value
//! does not depend on the tile's height, on the thread, or on where the depth is cut.

use std::hint::black_box;

use half::f16;
use pulp::Simd;

use super::grid::Grid;
use super::prefetch::Prefetch;
use super::shape::{MAX_TILE_VECTORS, for_depth};
use crate::ops::cpu::isa::{Floats, Isa, Pairs};
use crate::simd::Vectors;

/// A number format that the right side of a product is widened from.
pub trait Element: Copy {
    /// # Safety
    /// `source` must be valid for reading one vector's worth of elements.
    unsafe fn load<I: Isa>(isa: I, source: *const Self) -> Floats<I>;
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<I: Isa>(_: I, source: *const f32) -> Floats<I> {
        // SAFETY: the caller's promise.
        unsafe { source.cast::<Floats<I>>().read_unaligned() }
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, source: *const f16) -> Floats<I> {
        // SAFETY: the caller's promise.
        unsafe { isa.load_f16(source) }
    }
}

/// `ROWS` rows of sums, each `vectors` wide. Callers pass a constant width, so it all stays in registers.
///
/// # Safety
/// For every method, each grid must be valid over the tile's rows, width and the given depth, and
/// no other thread may be writing there.
#[repr(C, align(64))]
pub struct Tile<I: Isa, const ROWS: usize> {
    pub sums: [[Floats<I>; MAX_TILE_VECTORS]; ROWS],
    isa: I,
    vectors: usize,
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
impl<I: Isa, const ROWS: usize> Tile<I, ROWS> {
    #[inline(always)]
    pub fn zero(isa: I, vectors: usize) -> Self {
        Self { isa, vectors, sums: [[isa.simd().splat_f32s(0.0); MAX_TILE_VECTORS]; ROWS] }
    }

    #[inline(always)]
    pub unsafe fn load(&mut self, source: Grid<f32>) {
        for row in 0..ROWS {
            for vector in 0..self.vectors {
                // SAFETY: see `Tile`.
                self.sums[row][vector] = unsafe { f32::load(self.isa, source.at(row, vector * I::LANES)) };
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store(&self, target: Grid<f32>) {
        for row in 0..ROWS {
            for vector in 0..self.vectors {
                // SAFETY: see `Tile`.
                unsafe {
                    target
                        .at(row, vector * I::LANES)
                        .cast::<Floats<I>>()
                        .write_unaligned(self.sums[row][vector])
                }
            }
        }
    }

    /// Adds `left` (rows by depth) times `right` (depth by width).
    #[inline(always)]
    pub unsafe fn multiply<E: Element>(
        &mut self,
        left: Grid<f32>,
        right: Grid<E>,
        depth: usize,
        ahead: &mut Prefetch,
    ) {
        let (left, mut factors) = (left.rows::<ROWS>(), self.sums[0]);
        for_depth!(index in depth, ahead by self.vectors * I::LANES * size_of::<E>(), {
            // SAFETY: see `Tile`.
            unsafe {
                for vector in 0..self.vectors {
                    factors[vector] = E::load(self.isa, right.at(index, vector * I::LANES));
                }
                self.add_outer_product(left, index, factors);
            }
        });
    }

    /// As `multiply`, where each element of `right` holds two consecutive depths in bf16.
    #[inline(always)]
    pub unsafe fn multiply_pairs(
        &mut self,
        left: Grid<f32>,
        right: Grid<u32>,
        pairs: usize,
        ahead: &mut Prefetch,
    ) {
        let (left, mut factors) = (left.rows::<ROWS>(), self.sums[0]);

        // With no register to keep the pairs in between their halves, reading them twice beats
        // spilling them. The compiler does that only if it cannot tell that the address is the same.
        let again =
            if ROWS <= I::UNROLLED_ROWS { right } else { Grid::new(black_box(right.at(0, 0)), right.stride) };
        for_depth!(index in pairs, ahead by self.vectors * size_of::<Pairs<I>>(), {
            for half in 0..2 {
                // SAFETY: see `Tile`.
                unsafe {
                    for vector in 0..self.vectors {
                        let source = [right, again][half].at(index, vector * I::LANES);
                        let both = source.cast::<Pairs<I>>().read_unaligned();
                        factors[vector] = self.isa.split_pairs(both)[half];
                    }
                    self.add_outer_product(left, 2 * index + half, factors);
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn add_outer_product(
        &mut self,
        left: [*mut f32; ROWS],
        depth: usize,
        factors: [Floats<I>; MAX_TILE_VECTORS],
    ) {
        let simd = self.isa.simd();
        for row in 0..ROWS {
            // SAFETY: see `Tile`.
            let value = simd.splat_f32s(unsafe { left[row].add(depth).read() });
            for vector in 0..self.vectors {
                self.sums[row][vector] = simd.mad(value, factors[vector], self.sums[row][vector]);
            }
        }
    }
}
