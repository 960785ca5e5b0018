//! Turns a few rows of a matrix, as its file has them, into vectors with a lane for each row.

use half::f16;
use pulp::Simd;

use crate::ops::Precision;
use crate::ops::cpu::isa::{Floats, Isa};
use crate::ops::cpu::tile::codes::unrolled;
use crate::ops::cpu::tile::float::Element;
use crate::simd::WIDEST;

#[derive(Clone, Copy)]
pub struct FloatRows<'a> {
    pub bytes: &'a [u8],
    pub precision: Precision,
    /// The length of a row.
    pub inputs: usize,
}

impl FloatRows<'_> {
    /// Fills `columns` from this row and input on. Their number must be a multiple of twice the lanes.
    /// Rows past the last are zeros.
    #[inline(always)]
    pub fn read_columns<I: Isa>(self, isa: I, (row, input): (usize, usize), columns: &mut [Floats<I>]) {
        let size = self.precision.bytes();
        for (index, columns) in columns.chunks_exact_mut(2 * I::LANES).enumerate() {
            let start = (row * self.inputs + input + index * 2 * I::LANES) * size;
            if self.precision == Precision::Bf16 {
                // Pairs are moved whole, which takes half the work.
                let (square, (columns, _)) = (self.square::<I, f32>(isa, start), columns.as_chunks_mut());
                for pair in 0..I::LANES {
                    columns[pair] = isa.split_pairs(isa.simd().transmute_u32s_f32s(square[pair]));
                }
                continue;
            }
            for (half, columns) in columns.chunks_exact_mut(I::LANES).enumerate() {
                let start = start + half * I::LANES * size;
                let square = match self.precision {
                    Precision::F16 => self.square::<I, f16>(isa, start),
                    _ => self.square::<I, f32>(isa, start),
                };
                columns.copy_from_slice(&square[..I::LANES]);
            }
        }
    }

    /// A vector's worth of as many rows as there are lanes, from this byte on, transposed.
    #[inline(always)]
    fn square<I: Isa, E: Element>(self, isa: I, start: usize) -> [Floats<I>; WIDEST] {
        let mut square = [isa.simd().splat_f32s(0.0); WIDEST];
        unrolled!(LANE in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
            let start = start + LANE * self.inputs * self.precision.bytes();
            if LANE < I::LANES && let Some(bytes) = self.bytes.get(start..start + I::LANES * size_of::<E>()) {
                // SAFETY: `bytes` has a vector's worth of elements.
                square[LANE] = unsafe { E::load(isa, bytes.as_ptr().cast()) };
            }
        });
        transposed(isa, square)
    }
}

/// Of as many vectors as there are lanes. Each round moves one bit of a number's row into its column.
#[inline(always)]
fn transposed<I: Isa>(isa: I, mut square: [Floats<I>; WIDEST]) -> [Floats<I>; WIDEST] {
    // Unrolled, so that the square stays in registers.
    unrolled!(ROUND in [0, 1, 2, 3] {
        let before = square;
        unrolled!(INDEX in [0, 1, 2, 3, 4, 5, 6, 7] {
            if 1 << ROUND < I::LANES && INDEX < I::LANES / 2 {
                [square[2 * INDEX], square[2 * INDEX + 1]] = isa.zip(before[INDEX], before[INDEX + I::LANES / 2]);
            }
        });
    });
    square
}
