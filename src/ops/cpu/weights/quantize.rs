//! Quantizes floats at load: chooses a panel's codes, scales and minimums.
//! Each lane of a vector works on one output.

use half::f16;
use pulp::Simd;

use super::float_rows::FloatRows;
use super::layout::{BLOCK, BLOCKS, BitField, Layout, QUADS, SUPER_BLOCK, Scales, bit_fields, zero_point};
use crate::ops::cpu::isa::{Floats, Isa};
use crate::ops::cpu::tile::codes::unrolled;
use crate::simd::{ROUNDER, Vectors};

/// First guesses of a scale: a block's range is divided by this many more codes than there are.
/// That clips its extremes, which often lowers the error.
const SPARE_CODES: [f32; 3] = [-0.3, 0.45, 1.1];

/// A block's weights, for a vector of outputs.
struct Block<'a, I: Isa> {
    simd: I::Simd,
    layout: Layout,
    weights: &'a [Floats<I>],
    /// How much the error at each input counts.
    importance: &'a [f32],
}

/// How much the error in each input's weights counts, from the inputs' mean squares if those are known.
pub fn importance(mean_squares: Option<&[f32]>, inputs: usize) -> Vec<f32> {
    // The sample is short, so no input is taken to be negligible, nor may one outweigh the rest of its block.
    const FLOOR: f32 = 0.2;
    const CEILING: f32 = 1000.0;
    let Some(squares) = mean_squares.filter(|squares| squares.iter().all(|square| square.is_finite())) else {
        return vec![1.0; inputs];
    };
    let median = squares.to_vec().select_nth_unstable_by(inputs / 2, f32::total_cmp).1.max(f32::MIN_POSITIVE);
    squares.iter().map(|square| (square / median + FLOOR).min(CEILING)).collect()
}

/// Fills `panel` from its outputs' `weights`.
#[inline(always)]
pub fn quantize_panel<I: Isa>(
    isa: I,
    layout: Layout,
    weights: FloatRows,
    importance: &[f32],
    panel: &mut [u8],
) {
    let (simd, width) = (isa.simd(), I::PANEL_WIDTH);
    let (inputs, scale_bytes, _) = layout.group();
    let groups = importance.chunks_exact(inputs).enumerate();
    let mut vectors = [simd.splat_f32s(0.0); SUPER_BLOCK];
    for ((group, importance), stored) in groups.zip(panel.chunks_exact_mut(layout.bytes() * width)) {
        let (header, words) = stored.split_at_mut(layout.header_bytes() * width);
        let (small_scales, factors) = header.split_at_mut(scale_bytes * width);
        let factors: &mut [f16] = bytemuck::cast_slice_mut(factors);
        let mut shares = [0.0; BLOCKS];
        for (share, importance) in shares.iter_mut().zip(importance.as_chunks::<BLOCK>().0) {
            *share = importance.iter().sum::<f32>().recip();
        }
        for column in (0..width).step_by(I::LANES) {
            weights.read_columns(isa, (column, group * inputs), &mut vectors[..inputs]);
            let block = |index: usize| Block::<I> {
                simd,
                layout,
                weights: &vectors[index * BLOCK..][..BLOCK],
                importance: &importance[index * BLOCK..][..BLOCK],
            };
            let mut lines = [(simd.splat_f32s(0.0), simd.splat_f32s(0.0)); BLOCKS];
            for (index, line) in lines[..inputs / BLOCK].iter_mut().enumerate() {
                *line = if layout.scales == Scales::Centred {
                    block(index).centred()
                } else {
                    block(index).fit(shares[index])
                };
            }
            // The codes are chosen for the scales and the minimums as they are stored.
            if layout.scales == Scales::SixBit {
                let small = store_factors::<I>(simd, &mut lines, &mut factors[column..]);
                pack::<I, 6, { 2 * BLOCKS }>(
                    simd,
                    #[inline(always)]
                    |index| small[index],
                    &mut small_scales[4 * column..],
                );
            } else {
                lines[0] = store::<I>(layout, lines[0].0, lines[0].1, &mut factors[column..]);
            }
            mark_non_finite::<I>(simd, &vectors[..inputs], &mut factors[column..]);
            for (index, words) in words.chunks_exact_mut(4 * layout.bits * width).enumerate() {
                let (block, (inverse, minimum), words) =
                    (block(index), lines[index], &mut words[4 * column..]);
                // A closure takes an attribute only as an argument, and must be inlined to use the level's vectors.
                let code = std::convert::identity(
                    #[inline(always)]
                    |input: usize| block.code(block.weights[input], inverse, minimum),
                );
                match layout.bits {
                    4 => pack::<I, 4, BLOCK>(simd, code, words),
                    _ => pack::<I, 8, BLOCK>(simd, code, words),
                }
            }
        }
    }
}

/// Rounds `LEN` numbers to whole ones, which must fit in `BITS` bits, and writes the lines of words that hold them.
#[inline(always)]
fn pack<I: Isa, const BITS: usize, const LEN: usize>(
    simd: I::Simd,
    number: impl Fn(usize) -> Floats<I>,
    lines: &mut [u8],
) {
    let mut words = [simd.splat_u32s(0); QUADS];
    unrolled!(QUAD in [0, 1, 2, 3, 4, 5, 6, 7] {
        if 4 * QUAD < LEN {
            let mut quad = simd.splat_u32s(0);
            unrolled!(BYTE in [0, 1, 2, 3] {
                let bits = simd.transmute_u32s_f32s(simd.add_f32s(number(4 * QUAD + BYTE), simd.splat_f32s(ROUNDER)));
                let byte = simd.and_u32s(bits, simd.splat_u32s(0xFF));
                quad = simd.or_u32s(quad, simd.wrapping_dyn_shl_u32s(byte, simd.splat_u32s(8 * BYTE as u32)));
            });
            for BitField { word, shift, mask } in bit_fields(BITS, LEN * BITS / 32, QUAD) {
                let field = simd.and_u32s(quad, simd.splat_u32s(mask));
                words[word] = simd.or_u32s(words[word], simd.wrapping_dyn_shl_u32s(field, simd.splat_u32s(shift)));
            }
        }
    });
    for (line, word) in words[..LEN * BITS / 32].iter().enumerate() {
        lines[4 * line * I::PANEL_WIDTH..][..4 * I::LANES].copy_from_slice(bytemuck::bytes_of(word));
    }
}

/// Writes each lane's two factors for [`Scales::SixBit`], and returns the small scales and minimums.
/// Each block's scale and minimum become the inverse scale and the minimum that those stand for.
#[inline(always)]
fn store_factors<I: Isa>(
    simd: I::Simd,
    lines: &mut [(Floats<I>, Floats<I>); BLOCKS],
    factors: &mut [f16],
) -> [Floats<I>; 2 * BLOCKS] {
    let zero = simd.splat_f32s(0.0);
    let mut small = [zero; 2 * BLOCKS];
    let (scales, minimums) = small.split_at_mut(BLOCKS);
    for (size, line) in minimums.iter_mut().zip(&*lines) {
        *size = simd.max_f32s(simd.neg_f32s(line.1), zero);
    }
    let minimum_factor = share_factor::<I>(simd, minimums, &mut factors[I::PANEL_WIDTH..]);
    // The highest code stays where it was fitted, wherever the lowest one has moved.
    for ((size, &small), (scale, minimum)) in scales.iter_mut().zip(&*minimums).zip(&mut *lines) {
        let highest = simd.mad(*scale, simd.splat_f32s(15.0), *minimum);
        *minimum = simd.neg_f32s(simd.mul_f32s(minimum_factor, small));
        *size =
            simd.max_f32s(simd.mul_f32s(simd.sub_f32s(highest, *minimum), simd.splat_f32s(1.0 / 15.0)), zero);
    }
    let scale_factor = share_factor::<I>(simd, scales, factors);
    for (&small, line) in scales.iter().zip(lines) {
        line.0 = inverse::<I>(simd, simd.mul_f32s(scale_factor, small));
    }
    small
}

/// Turns `sizes` into 6-bit multiples of a factor, which it writes for each lane and returns.
#[inline(always)]
fn share_factor<I: Isa>(simd: I::Simd, sizes: &mut [Floats<I>], factors: &mut [f16]) -> Floats<I> {
    let mut factor = [sizes[0]];
    for &size in &*sizes {
        factor[0] = simd.max_f32s(factor[0], size);
    }
    for (lane, stored) in bytemuck::cast_slice_mut::<_, f32>(&mut factor).iter_mut().zip(factors) {
        *stored = f16::from_f32_const((*lane / 63.0).min(f16::MAX.to_f32_const()));
        *lane = stored.to_f32_const();
    }
    let inverse = inverse::<I>(simd, factor[0]);
    for size in sizes {
        // Beside a block with an outlier, rounding down would clip much of another's range, or all of it.
        let exact = simd.mul_f32s(*size, inverse);
        let is_small = simd.less_than_f32s(exact, simd.splat_f32s(8.0));
        let raised = simd.select_f32s(is_small, simd.add_f32s(exact, simd.splat_f32s(0.499)), exact);
        *size = rounded::<I>(simd, clipped::<I>(simd, raised, 63));
    }
    factor[0]
}

#[inline(always)]
fn inverse<I: Isa>(simd: I::Simd, scale: Floats<I>) -> Floats<I> {
    simd.div_f32s(simd.splat_f32s(1.0), simd.max_f32s(scale, simd.splat_f32s(1e-20)))
}

/// The nearest number from zero to `most`.
#[inline(always)]
fn clipped<I: Isa>(simd: I::Simd, exact: Floats<I>, most: u32) -> Floats<I> {
    simd.at_most(simd.positive_part(exact), most as f32)
}

#[inline(always)]
fn rounded<I: Isa>(simd: I::Simd, exact: Floats<I>) -> Floats<I> {
    simd.sub_f32s(simd.add_f32s(exact, simd.splat_f32s(ROUNDER)), simd.splat_f32s(ROUNDER))
}

/// No code stands for NaN or infinity, so a lane with such a weight gets NaN as its factor. A broken model is then
/// noticed, as it is without quantization.
#[inline(always)]
fn mark_non_finite<I: Isa>(simd: I::Simd, weights: &[Floats<I>], factors: &mut [f16]) {
    // Each lane stays zero while its weights are finite. Several sums do not wait for one another.
    let zero = simd.splat_f32s(0.0);
    let mut sums = [zero; 4];
    for weights in weights.as_chunks::<4>().0 {
        for (sum, &weight) in sums.iter_mut().zip(weights) {
            *sum = simd.mad(weight, zero, *sum);
        }
    }
    let total = [simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]))];
    for (lane, factor) in bytemuck::cast_slice::<_, f32>(&total).iter().zip(factors) {
        if lane.is_nan() {
            *factor = f16::NAN;
        }
    }
}

/// Writes each lane's f16, and returns the inverses of the scales and the minimums that those stand for.
#[inline(always)]
fn store<I: Isa>(
    layout: Layout,
    scales: Floats<I>,
    minimums: Floats<I>,
    factors: &mut [f16],
) -> (Floats<I>, Floats<I>) {
    let (mut scales, mut minimums) = ([scales], [minimums]);
    let lanes = bytemuck::cast_slice_mut::<_, f32>(&mut scales)
        .iter_mut()
        .zip(bytemuck::cast_slice_mut(&mut minimums));
    for ((scale, minimum), factor) in lanes.zip(factors) {
        let has_zero_point = layout.scales == Scales::WithZeroPoint;
        *factor = if has_zero_point {
            with_zero_point(*scale, *minimum, layout.max_code() as f32)
        } else {
            f16::from_f32_const(*scale)
        };
        let stored = factor.to_f32_const();
        *minimum = -stored * if has_zero_point { zero_point(stored) } else { layout.middle_code() as f32 };
        *scale = if stored == 0.0 { 0.0 } else { stored.recip() };
    }
    (scales[0], minimums[0])
}

/// The nearest that [`Scales::WithZeroPoint`] comes to these codes, stretched to take in zero.
#[inline(always)]
fn with_zero_point(scale: f32, minimum: f32, max_code: f32) -> f16 {
    let (below, above) = (-minimum.min(0.0), (minimum + max_code * scale).max(0.0));
    // The bits of the zero would move in a subnormal number, and the last normal ones may round up.
    let size = ((below + above) / max_code).clamp(2.0 * f16::MIN_POSITIVE.to_f32_const(), 60_000.0);
    let quarters = (4.0 * below.min(above) / size + 0.5) as u16 & 31;
    let nearest = (f16::from_f32_const(size).to_bits() + 16 - quarters) & !31 | quarters;
    f16::from_bits(nearest | u16::from(above < below) << 15)
}

impl<I: Isa> Block<'_, I> {
    #[inline(always)]
    fn range(&self) -> (Floats<I>, Floats<I>) {
        let (mut low, mut high) = (self.weights[0], self.weights[0]);
        for &weight in self.weights {
            (low, high) = (self.simd.min_f32s(low, weight), self.simd.max_f32s(high, weight));
        }
        (low, high)
    }

    /// Before it is rounded.
    #[inline(always)]
    fn code(&self, weight: Floats<I>, inverse_scale: Floats<I>, minimum: Floats<I>) -> Floats<I> {
        let simd = self.simd;
        let exact = simd.mul_f32s(simd.sub_f32s(weight, minimum), inverse_scale);
        clipped::<I>(simd, exact, self.layout.max_code())
    }

    /// The scale that just reaches the largest weight on either side of zero.
    #[inline(always)]
    fn centred(&self) -> (Floats<I>, Floats<I>) {
        let (simd, (low, high)) = (self.simd, self.range());
        let reach = simd.splat_f32s((self.layout.max_code() - self.layout.middle_code()) as f32);
        (simd.div_f32s(simd.max_f32s(high, simd.neg_f32s(low)), reach), low)
    }

    /// For each first guess, fits a line from its codes to the weights by weighted least squares.
    /// Keeps the best. `share` is the inverse of the sum of the block's importance.
    #[inline(always)]
    fn fit(&self, share: f32) -> (Floats<I>, Floats<I>) {
        let (simd, (low, high)) = (self.simd, self.range());
        let (zero, share) = (simd.splat_f32s(0.0), simd.splat_f32s(share));
        let mut mean = zero;
        for (&weight, &importance) in self.weights.iter().zip(self.importance) {
            mean = simd.mad(weight, simd.splat_f32s(importance), mean);
        }
        let mean = simd.mul_f32s(mean, share);
        let (mut best_scale, mut best_minimum, mut most_explained) = (zero, mean, zero);
        // All the guesses in one pass, so that their sums do not wait for one another.
        let mut guesses = [(zero, zero); SPARE_CODES.len()];
        for ((inverse_scale, start), spare) in guesses.iter_mut().zip(SPARE_CODES) {
            let guess = simd
                .div_f32s(simd.sub_f32s(high, low), simd.splat_f32s(self.layout.max_code() as f32 + spare));
            (*inverse_scale, *start) =
                (inverse::<I>(simd, guess), simd.mad(guess, simd.splat_f32s(spare / 2.0), low));
        }
        let mut sums = [(zero, zero, zero); SPARE_CODES.len()];
        for (&weight, &importance) in self.weights.iter().zip(self.importance) {
            for (index, (codes, squares, covariance)) in sums.iter_mut().enumerate() {
                let (inverse_scale, start) = guesses[index];
                let mut exact = simd.mul_f32s(simd.sub_f32s(weight, start), inverse_scale);
                // With less than half a spare code at each end, the extremes round into the range.
                if SPARE_CODES[index] >= 1.0 {
                    exact = clipped::<I>(simd, exact, self.layout.max_code());
                }
                let code = rounded::<I>(simd, exact);
                let weighted = simd.mul_f32s(code, simd.splat_f32s(importance));
                *codes = simd.add_f32s(*codes, weighted);
                *squares = simd.mad(weighted, code, *squares);
                *covariance = simd.mad(weighted, simd.sub_f32s(weight, mean), *covariance);
            }
        }
        for (codes, squares, covariance) in sums {
            let mean_code = simd.mul_f32s(codes, share);
            let scale = simd.mul_f32s(
                covariance,
                inverse::<I>(simd, simd.sub_f32s(squares, simd.mul_f32s(codes, mean_code))),
            );
            let explained = simd.mul_f32s(scale, covariance);
            let is_better = simd.greater_than_f32s(explained, most_explained);
            most_explained = simd.select_f32s(is_better, explained, most_explained);
            best_scale = simd.select_f32s(is_better, scale, best_scale);
            best_minimum = simd.select_f32s(
                is_better,
                simd.sub_f32s(mean, simd.mul_f32s(scale, mean_code)),
                best_minimum,
            );
        }
        (best_scale, best_minimum)
    }
}
