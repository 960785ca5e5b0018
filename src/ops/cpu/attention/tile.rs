//! The innermost loop of both of attention's products.

use pulp::Simd;

use super::page::{DEPTH_UNIT, Pair, STRIP_COLUMNS};
use super::reads::Ahead;
use crate::ops::cache_line::{CACHE_LINE, prefetch};
use crate::ops::cpu::isa::{Floats, Isa, Words};

pub const TILE_VECTORS: usize = 2;

/// The most rows of a tile. AVX-512 has the registers for more than a linear layer's wider tiles have.
pub const fn most_rows<I: Isa>() -> usize {
    if I::LANES >= 16 { 8 } else { I::UNROLLED_ROWS }
}

/// As `with_rows`, up to [`most_rows`]. The condition keeps tiles that never run from being compiled.
macro_rules! with_tile_rows {
    ($rows:expr, $name:ident => $code:expr) => {
        $crate::ops::cpu::tile::with_rows!($rows, $name => {
            if const { $name <= $crate::ops::cpu::attention::tile::most_rows::<I>() } { $code } else { unreachable!() }
        }, 1, 2, 3, 4, 5, 6, 7, 8)
    };
}
pub(super) use with_tile_rows;

/// `ROWS` rows of integer sums. They are exact, so their order does not matter.
pub struct Tile<I: Isa, const ROWS: usize> {
    isa: I,
    pub sums: [[Words<I>; TILE_VECTORS]; ROWS],
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
impl<I: Isa, const ROWS: usize> Tile<I, ROWS> {
    #[inline(always)]
    pub fn zero(isa: I) -> Self {
        Self { isa, sums: [[isa.simd().splat_u32s(0); TILE_VECTORS]; ROWS] }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, vector: usize) -> Floats<I> {
        self.isa.to_floats(self.sums[row][vector])
    }

    /// Adds the product of some rows of 16-bit pairs and some columns of strips.
    ///
    /// The rows are `ROW_STRIDE` apart, a constant, so that one register addresses them all.
    ///
    /// # Safety
    /// Each row and each vector of columns must be valid for `depth` pairs.
    #[inline(always)]
    pub unsafe fn add<P: Pair, const ROW_STRIDE: usize>(
        &mut self,
        mut rows: *const u32,
        mut columns: [*const P; TILE_VECTORS],
        depth: usize,
        ahead: &mut Ahead,
    ) {
        let ([mut next, mut again], step) = ahead.take(depth / DEPTH_UNIT, rows.cast());
        for _ in 0..depth / DEPTH_UNIT {
            prefetch(next, false);
            if step > CACHE_LINE {
                // A core with many reads in flight may drop a hint, so at this pace each line gets another.
                prefetch(again, false);
                // The constant bound unrolls the loop.
                for line in 1..DEPTH_UNIT * TILE_VECTORS * I::LANES * size_of::<P>() / CACHE_LINE {
                    if line * CACHE_LINE < step {
                        prefetch(next.wrapping_add(line * CACHE_LINE), false);
                        prefetch(again.wrapping_add(line * CACHE_LINE), false);
                    }
                }
                again = again.wrapping_add(step);
            }
            next = next.wrapping_add(step);
            // SAFETY: the caller's promise.
            unsafe {
                self.add_one::<P, ROW_STRIDE>(rows, columns, 0);
                self.add_one::<P, ROW_STRIDE>(rows, columns, 1);
                self.add_one::<P, ROW_STRIDE>(rows, columns, 2);
                self.add_one::<P, ROW_STRIDE>(rows, columns, 3);
            }
            rows = rows.wrapping_add(DEPTH_UNIT);
            for column in &mut columns {
                *column = column.wrapping_add(DEPTH_UNIT * STRIP_COLUMNS);
            }
        }
    }

    #[inline(always)]
    unsafe fn add_one<P: Pair, const ROW_STRIDE: usize>(
        &mut self,
        rows: *const u32,
        columns: [*const P; TILE_VECTORS],
        at: usize,
    ) {
        let mut factors = self.sums[0];
        for vector in 0..TILE_VECTORS {
            // SAFETY: the caller's promise.
            factors[vector] = unsafe { P::load(self.isa, columns[vector].add(at * STRIP_COLUMNS)) };
        }
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let pair = self.isa.simd().splat_u32s(unsafe { rows.add(row * ROW_STRIDE + at).read() });
            for vector in 0..TILE_VECTORS {
                self.sums[row][vector] = self.isa.dot_int16(self.sums[row][vector], factors[vector], pair);
            }
        }
    }
}
