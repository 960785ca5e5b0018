//! Turns one segment's scores into softmax weights.

use std::ops::Range;

use super::partial::Softmax;
use super::sharing::SEGMENT_TOKENS;
use crate::ops::BLOCK_TOKENS;
use crate::ops::cpu::tile::int16;
use crate::simd::{ROUNDER, Vectors, WideSum};

/// `2^x` for `x` up to 0, to a relative error of 4e-6, which is less than a weight's rounding. It is
/// exactly 0 below -64.5, which keeps slow subnormal numbers out of later products.
#[inline(always)]
fn exp2<S: Vectors>(simd: S, x: S::f32s) -> S::f32s {
    // With this bias in place of an exponent's 127, the lowest power has the bits of zero. All the others are
    // too small by `GAIN`, which the polynomial is multiplied by.
    const BIAS: f32 = 65.0;
    const GAIN: f32 = (1u64 << (127 - BIAS as u32)) as f32;
    let x = simd.at_least(x, -BIAS);
    let rounded = simd.add_f32s(x, simd.splat_f32s(ROUNDER + BIAS));
    let rest = simd.sub_f32s(x, simd.sub_f32s(rounded, simd.splat_f32s(ROUNDER + BIAS)));
    // The polynomial with the least relative error from -0.5 to 0.5 that is exact at 0.
    let mut series = simd.splat_f32s(0.009_582_856 * GAIN);
    for coefficient in [0.055_906_467, 0.240_240_99, 0.693_124_2, 1.0] {
        series = simd.mad(series, rest, simd.splat_f32s(coefficient * GAIN));
    }
    let power = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded), simd.splat_u32s(23));
    simd.mul_f32s(series, simd.transmute_f32s_u32s(power))
}

/// The maximum in each lane. It does not wait for earlier blocks, as a running maximum would.
#[inline(always)]
fn maximum<S: Vectors>(simd: S, block: &[f32; BLOCK_TOKENS]) -> S::f32s {
    let (vectors, _) = S::as_simd_f32s(block);
    let mut maximum = vectors[0];
    for &vector in &vectors[1..] {
        maximum = simd.max_f32s(maximum, vector);
    }
    maximum
}

/// Hides the scores outside `visible`, which may be garbage, and takes the rest into the softmax's maximum.
/// Returns the factor that corrects earlier sums for that.
#[inline(always)]
pub fn raise_maximum<S: Vectors>(
    simd: S,
    scores: &mut [f32],
    visible: Range<usize>,
    softmax: &mut Softmax,
) -> f32 {
    if visible.len() < scores.len() {
        scores[..visible.start].fill(f32::NEG_INFINITY);
        scores[visible.end..].fill(f32::NEG_INFINITY);
    }
    let mut highest = simd.splat_f32s(softmax.max_score);
    for block in scores.as_chunks().0 {
        highest = simd.max_f32s(highest, maximum(simd, block));
    }
    let max_score = simd.reduce_max_f32s(highest);
    let factor = [exp2(simd, simd.splat_f32s(softmax.max_score - max_score))];
    let factor: f32 = bytemuck::cast_slice(&factor)[0];
    *softmax = Softmax { max_score, total: softmax.total * factor };
    factor
}

/// Replaces each score by its weight times its value's scale. Returns the scale to round those with, so that
/// their products with integers up to `largest_value` add up within an `i32`.
///
/// # Safety
/// Each of `value_scales` must be valid for a block's tokens.
#[inline(always)]
pub unsafe fn weigh<S: Vectors>(
    simd: S,
    scores: &mut [f32],
    value_scales: &[*const f32],
    largest_value: f32,
    softmax: &mut Softmax,
) -> f32 {
    let (blocks, max_score) = (scores.as_chunks_mut::<BLOCK_TOKENS>().0, simd.splat_f32s(softmax.max_score));
    // In one loop, the constants and the sums would not fit in AVX2's registers.
    for block in &mut *blocks {
        for score in S::as_mut_simd_f32s(block).0 {
            *score = exp2(simd, simd.sub_f32s(*score, max_score));
        }
    }
    let (mut total, mut sum, mut largest) = (WideSum::zero(simd), WideSum::zero(simd), simd.splat_f32s(0.0));
    for (value_scales, block) in value_scales.iter().zip(blocks) {
        for (vector, weight) in S::as_mut_simd_f32s(block).0.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let scales = unsafe { value_scales.cast::<S::f32s>().add(vector).read_unaligned() };
            total.add(simd, vector % WideSum::<S>::PARTS, *weight);
            // A masked slot's scale may be anything, even NaN.
            *weight = simd.positive_part(simd.mul_f32s(*weight, scales));
            sum.add(simd, vector % WideSum::<S>::PARTS, *weight);
        }
        largest = simd.max_f32s(largest, maximum(simd, block));
    }
    softmax.total += total.total();
    // Rounding adds at most a half to each weight.
    let integer_total = i32::MAX as f32 / largest_value - SEGMENT_TOKENS as f32;
    (sum.total() * integer_total.recip())
        .max(simd.reduce_max_f32s(largest) * int16::LARGEST.recip())
        .max(1e-30)
}

#[cfg(test)]
mod tests {
    use pulp::Scalar128b;

    use super::*;

    #[test]
    fn exp2_is_accurate_and_exact_at_the_ends() {
        let exp2 = |x: f32| exp2(Scalar128b, pulp::Simd::splat_f32s(Scalar128b, x)).0;
        for x in (-6449..0).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((f64::from(exp2(x)) / f64::from(x).exp2() - 1.0).abs() < 4e-6, "2^{x}");
        }
        assert_eq!([0.0, -64.51, f32::MIN, f32::NEG_INFINITY].map(exp2), [1.0, 0.0, 0.0, 0.0]);
        assert!(exp2(f32::NAN).is_nan());
    }
}
