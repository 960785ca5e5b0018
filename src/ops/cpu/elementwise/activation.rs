//! The activation functions on vectors.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::ops::Activation;
use crate::simd::Vectors;

/// The activation of `x`, times `factors` if there are any.
#[inline(always)]
pub fn activate<S: Vectors>(
    simd: S,
    activation: Activation,
    x: &[f32],
    factors: Option<&[f32]>,
    out: &mut [f32],
) {
    let (xs, x_tail) = S::as_simd_f32s(x);
    let (vectors, factor_tail) = S::as_simd_f32s(factors.unwrap_or_default());
    let (outs, out_tail) = S::as_mut_simd_f32s(out);
    for (index, (out, &x)) in outs.iter_mut().zip(xs).enumerate() {
        *out = gated(simd, activation, x, vectors.get(index).copied());
    }
    let last_factor = if factors.is_some() { Some(simd.padded(factor_tail, 1.0)) } else { None };
    let last = [gated(simd, activation, simd.padded(x_tail, 0.0), last_factor)];
    out_tail.copy_from_slice(&bytemuck::cast_slice(&last)[..x_tail.len()]);
}

#[inline(always)]
fn gated<S: Vectors>(simd: S, activation: Activation, x: S::f32s, factor: Option<S::f32s>) -> S::f32s {
    let activated = of_vector(simd, activation, x);
    let Some(mut factor) = factor else { return activated };
    if let Activation::Clamped { limit } = activation {
        let clamped = simd.at_least(simd.at_most(factor, limit), -limit);
        factor = simd.add_f32s(clamped, simd.splat_f32s(1.0));
    }
    simd.mul_f32s(activated, factor)
}

#[inline(always)]
fn of_vector<S: Vectors>(simd: S, activation: Activation, x: S::f32s) -> S::f32s {
    match activation {
        Activation::Silu => times_sigmoid(simd, x, x),
        Activation::QuickGelu => quick_gelu(simd, x),
        Activation::Clamped { limit } => quick_gelu(simd, simd.at_most(x, limit)),
        Activation::GeluTanh => {
            // (1 + tanh(y)) / 2 is sigmoid(2y).
            const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let slope =
                simd.mad(simd.mul_f32s(x, x), simd.splat_f32s(0.044_715 * SLOPE), simd.splat_f32s(SLOPE));
            times_sigmoid(simd, x, simd.mul_f32s(x, slope))
        }
        Activation::Gelu => {
            let size = simd.abs_f32s(x);
            simd.sub_f32s(relu(simd, x), simd.mul_f32s(size, normal_tail(simd, size)))
        }
        Activation::Relu => relu(simd, x),
        Activation::Relu2 => simd.mul_f32s(relu(simd, x), relu(simd, x)),
        Activation::Sigmoid => times_sigmoid(simd, simd.splat_f32s(1.0), x),
    }
}

#[inline(always)]
fn quick_gelu<S: Vectors>(simd: S, x: S::f32s) -> S::f32s {
    times_sigmoid(simd, x, simd.mul_f32s(x, simd.splat_f32s(Activation::QUICK_SLOPE)))
}

#[inline(always)]
fn relu<S: Vectors>(simd: S, x: S::f32s) -> S::f32s {
    simd.at_least(x, 0.0)
}

#[inline(always)]
fn times_sigmoid<S: Vectors>(simd: S, x: S::f32s, argument: S::f32s) -> S::f32s {
    simd.div_f32s(x, simd.add_f32s(simd.splat_f32s(1.0), simd.exp(simd.neg_f32s(argument))))
}

/// The chance that a standard normal variable exceeds `x`, which is not negative, to about 1e-7.
/// The series is formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn normal_tail<S: Vectors>(simd: S, x: S::f32s) -> S::f32s {
    const SERIES: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let one = simd.splat_f32s(1.0);
    let t = simd.div_f32s(one, simd.mad(x, simd.splat_f32s(0.327_591_1 * FRAC_1_SQRT_2), one));
    let mut series = simd.splat_f32s(0.0);
    for coefficient in SERIES {
        series = simd.mul_f32s(simd.add_f32s(series, simd.splat_f32s(0.5 * coefficient)), t);
    }
    simd.mul_f32s(series, simd.exp(simd.mul_f32s(simd.mul_f32s(x, x), simd.splat_f32s(-0.5))))
}
