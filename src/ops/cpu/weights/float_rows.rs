//! Turns a few rows of a matrix, as its file has them, into vectors with a lane for each row.

use half::f16;
use pulp::Simd;

use crate::ops::Precision;
use crate::ops::cpu::isa::{Floats, Isa};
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
    #[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
    pub fn read_columns<I: Isa>(self, isa: I, (row, input): (usize, usize), columns: &mut [Floats<I>]) {
        let size = self.precision.bytes();
        for (index, columns) in columns.chunks_exact_mut(2 * I::LANES).enumerate() {
            let mut squares = [[isa.simd().splat_f32s(0.0); WIDEST]; 2];
            for lane in 0..I::LANES {
                let start = ((row + lane) * self.inputs + input + index * 2 * I::LANES) * size;
                let Some(bytes) = self.bytes.get(start..start + 2 * I::LANES * size) else { continue };
                let (first, second) = (bytes.as_ptr(), bytes[I::LANES * size..].as_ptr());
                // SAFETY: `bytes` has two vectors' worth of elements.
                [squares[0][lane], squares[1][lane]] = unsafe {
                    match self.precision {
                        // Pairs are moved whole, which takes half the work.
                        Precision::Bf16 => [f32::load(isa, first.cast()), squares[1][lane]],
                        Precision::F16 => [f16::load(isa, first.cast()), f16::load(isa, second.cast())],
                        Precision::F32 => [f32::load(isa, first.cast()), f32::load(isa, second.cast())],
                    }
                };
            }
            let first = transposed(isa, squares[0]);
            if self.precision == Precision::Bf16 {
                for (columns, &pairs) in columns.as_chunks_mut().0.iter_mut().zip(&first) {
                    *columns = isa.split_pairs(isa.simd().transmute_u32s_f32s(pairs));
                }
            } else {
                columns[..I::LANES].copy_from_slice(&first[..I::LANES]);
                columns[I::LANES..].copy_from_slice(&transposed(isa, squares[1])[..I::LANES]);
            }
        }
    }
}

/// Of as many vectors as there are lanes. Each round moves one bit of a number's row into its column.
#[inline(always)]
fn transposed<I: Isa>(isa: I, mut square: [Floats<I>; WIDEST]) -> [Floats<I>; WIDEST] {
    for _ in 0..I::LANES.ilog2() {
        let before = square;
        for index in 0..I::LANES / 2 {
            [square[2 * index], square[2 * index + 1]] = isa.zip(before[index], before[index + I::LANES / 2]);
        }
    }
    square
}
