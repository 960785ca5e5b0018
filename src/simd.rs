//! What pulp lacks for vector code that is written once for every instruction set.

use bytemuck::Pod;
use pulp::{Scalar128b, Simd};

/// Adding this to a small number rounds it to an integer, and leaves that in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// An instruction set that this CPU is known to have.
///
/// Code gets its instructions only when it is inlined into [`Vectors::enable`], so functions that
/// take a `Vectors` are `#[inline(always)]`, use plain loops, and are entered through [`vectorized`].
pub trait Vectors: Simd {
    fn enable<R>(self, code: impl FnOnce() -> R) -> R;

    /// `a * b + c`, rounded once.
    #[inline(always)]
    fn mad(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.mul_add_f32s(a, b, c)
    }

    /// `x`, or zero where that is negative or NaN. Instruction sets disagree on the maximum of a NaN.
    #[inline(always)]
    fn positive_part(self, x: Self::f32s) -> Self::f32s {
        let zero = self.splat_f32s(0.0);
        self.select_f32s(self.greater_than_f32s(x, zero), x, zero)
    }

    /// `x`, or `most` where that is less. A NaN stays one, so that a broken model is noticed.
    #[inline(always)]
    fn at_most(self, x: Self::f32s, most: f32) -> Self::f32s {
        let most = self.splat_f32s(most);
        self.select_f32s(self.greater_than_f32s(x, most), most, x)
    }

    /// `x`, or `least` where that is more. A NaN stays one.
    #[inline(always)]
    fn at_least(self, x: Self::f32s, least: f32) -> Self::f32s {
        let least = self.splat_f32s(least);
        self.select_f32s(self.less_than_f32s(x, least), least, x)
    }

    /// `e^x` to a relative error of 3e-7. It is exactly 0 below -80, which keeps slow subnormal
    /// numbers out of later products, and saturates at 88.
    #[inline(always)]
    fn exp(self, x: Self::f32s) -> Self::f32s {
        // With the bias of an exponent.
        const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
        const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

        let x = self.at_most(x, 88.0);
        let rounded = self.mad(x, self.splat_f32s(std::f32::consts::LOG2_E), self.splat_f32s(BIASED_ROUNDER));
        let power = self.sub_f32s(rounded, self.splat_f32s(BIASED_ROUNDER));
        let mut rest = x;
        for part in LN_2_PARTS {
            rest = self.mad(power, self.splat_f32s(-part), rest);
        }
        let mut series = self.splat_f32s(1.0 / 720.0);
        for coefficient in TAYLOR {
            series = self.mad(series, rest, self.splat_f32s(coefficient));
        }
        let two_to_power = self.wrapping_dyn_shl_u32s(self.transmute_u32s_f32s(rounded), self.splat_u32s(23));
        let result = self.mul_f32s(series, self.transmute_f32s_u32s(two_to_power));
        self.select_f32s(self.less_than_f32s(x, self.splat_f32s(-80.0)), self.splat_f32s(0.0), result)
    }

    /// x86 has an instruction for this, which the compiler seldom finds.
    #[inline(always)]
    fn sum_bytes(self, bytes: [i8; 16]) -> i32 {
        bytes.into_iter().map(i32::from).sum()
    }

    /// A vector of `tail`, which is shorter than one, followed by `filler`.
    #[inline(always)]
    fn padded(self, tail: &[f32], filler: f32) -> Self::f32s {
        let mut vector = [self.splat_f32s(filler)];
        bytemuck::cast_slice_mut(&mut vector)[..tail.len()].copy_from_slice(tail);
        vector[0]
    }
}

/// The lanes of the widest vector.
pub const WIDEST: usize = 16;

/// [`WIDEST`] running sums, whatever the width of `S`. So every instruction set adds in the same order.
#[derive(Clone, Copy)]
pub struct WideSum<S: Vectors>([S::f32s; WIDEST / 4]);

impl<S: Vectors> WideSum<S> {
    /// How many vectors hold the sums.
    pub const PARTS: usize = WIDEST / S::F32_LANES;

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self([simd.splat_f32s(0.0); _])
    }

    #[inline(always)]
    pub fn add(&mut self, simd: S, part: usize, terms: S::f32s) {
        self.0[part] = simd.add_f32s(self.0[part], terms);
    }

    #[inline(always)]
    pub fn total(self) -> f32 {
        let lanes: &[f32] = bytemuck::cast_slice(&self.0);
        let eight: [f32; 8] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 8]);
        let four: [f32; 4] = std::array::from_fn(|lane| eight[lane] + eight[lane + 4]);
        (four[0] + four[2]) + (four[1] + four[3])
    }
}

/// The sum of `term` over the vectors of `values`, in the order of a [`WideSum`]. `term` must keep zeros.
#[inline(always)]
pub fn wide_sum<S: Vectors>(simd: S, values: &[f32], term: impl Fn(S::f32s) -> S::f32s) -> f32 {
    let (mut sum, (body, tail)) = (WideSum::zero(simd), values.as_chunks::<WIDEST>());
    let mut padded = [[0.0; WIDEST]];
    if !tail.is_empty() {
        padded[0][..tail.len()].copy_from_slice(tail);
    }
    for chunks in [body, &padded[..tail.len().min(1)]] {
        for chunk in chunks {
            for (part, &vector) in S::as_simd_f32s(chunk).0.iter().enumerate() {
                sum.add(simd, part, term(vector));
            }
        }
    }
    sum.total()
}

/// `a * b + c` with the bits of a fused multiply-add, on a CPU that may have none.
///
/// The product is exact in f64. An inexact sum is moved to the neighbour whose last bit is odd, which is
/// never halfway between two f32, so rounding it again gives what one rounding would.
#[inline(always)]
fn fused(a: f32, b: f32, c: f32) -> f32 {
    if cfg!(target_arch = "aarch64") {
        return a.mul_add(b, c);
    }
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let of_c = sum - product;
    let error = (product - (sum - of_c)) + (c - of_c);
    // Both are false for an exact sum, and for one that is not finite.
    let (is_too_large, is_too_small) = (error * sum < 0.0, error * sum > 0.0);
    f64::from_bits((sum.to_bits() - u64::from(is_too_large)) | u64::from(is_too_large | is_too_small)) as f32
}

#[inline(always)]
fn fused_lanes<V: Pod>(a: V, b: V, c: V) -> V {
    let (mut sums, a, b) = ([c], [a], [b]);
    let factors = bytemuck::cast_slice(&a).iter().zip(bytemuck::cast_slice(&b));
    for (sum, (&a, &b)) in bytemuck::cast_slice_mut(&mut sums).iter_mut().zip(factors) {
        *sum = fused(a, b, *sum);
    }
    sums[0]
}

/// Arrays of four, which the compiler turns into the target's baseline vectors (SSE2 or NEON).
impl Vectors for Scalar128b {
    #[inline(never)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline]
    fn mad(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        fused_lanes(a, b, c)
    }
}

/// On x86, a minimum or a maximum gives its second operand if either is NaN.
#[cfg(target_arch = "x86_64")]
macro_rules! x86_vectors {
    ($set:ty) => {
        impl Vectors for $set {
            #[inline(always)]
            fn enable<R>(self, code: impl FnOnce() -> R) -> R {
                self.vectorize(code)
            }

            #[inline(always)]
            fn positive_part(self, x: Self::f32s) -> Self::f32s {
                self.max_f32s(x, self.splat_f32s(0.0))
            }

            #[inline(always)]
            fn at_most(self, x: Self::f32s, most: f32) -> Self::f32s {
                self.min_f32s(self.splat_f32s(most), x)
            }

            #[inline(always)]
            fn at_least(self, x: Self::f32s, least: f32) -> Self::f32s {
                self.max_f32s(self.splat_f32s(least), x)
            }

            #[inline(always)]
            fn sum_bytes(self, bytes: [i8; 16]) -> i32 {
                // The instruction sums unsigned bytes, eight at a time.
                let raised = self.sse2._mm_xor_si128(pulp::cast(bytes), pulp::cast([0x80u8; 16]));
                let [low, _, high, _]: [i32; 4] =
                    pulp::cast(self.sse2._mm_sad_epu8(raised, pulp::cast(0u128)));
                low + high - 16 * 0x80
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86_vectors!(pulp::x86::V3);
#[cfg(target_arch = "x86_64")]
x86_vectors!(pulp::x86::V4);

#[cfg(target_arch = "aarch64")]
impl Vectors for pulp::aarch64::Neon {
    #[inline(never)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }
}

#[cfg(test)]
impl Vectors for pulp::Scalar512b {
    #[inline(never)]
    fn mad(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        fused_lanes(a, b, c)
    }

    #[inline(never)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }
}

/// Evaluates an expression with the instructions of `$set`, which has an `enable` method.
macro_rules! vectorized {
    ($set:expr, $code:expr) => {
        $set.enable(
            #[inline(always)]
            || $code,
        )
    };
}

/// Evaluates an expression with `$simd` bound to AVX2 where the CPU has it, and to the generic vectors
/// elsewhere. It is for code outside the kernels, which no start-up check guards.
macro_rules! with_vectors {
    (|$simd:ident| $code:expr) => {
        match () {
            #[cfg(target_arch = "x86_64")]
            () if let Some($simd) = pulp::x86::V3::try_new() => $crate::simd::vectorized!($simd, $code),
            () => {
                let $simd = pulp::Scalar128b;
                $crate::simd::vectorized!($simd, $code)
            }
        }
    };
}

pub(crate) use {vectorized, with_vectors};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fused_product_rounds_once() {
        let mut random = <rand::rngs::StdRng as rand::SeedableRng>::seed_from_u64(1);
        let mut any = || f32::from_bits(rand::Rng::random(&mut random));
        let ends = [0.0, -0.0, 1.0, f32::MAX, f32::MIN_POSITIVE, -1e-45, f32::INFINITY];
        let mut cases =
            Vec::from_iter(ends.iter().flat_map(|&a| ends.map(|b| ends.map(|c| [a, b, c]))).flatten());
        cases.extend((0..100_000).flat_map(|_| {
            let (a, b, c) = (any(), any(), any());
            // The last product lies halfway between two f32, and its addend is lost in an f64.
            [[a, b, c], [a, b, -a * b], [4097.0, 4097.0, c * 1e-30]]
        }));
        for [a, b, c] in cases {
            let (own, exact) = (fused(a, b, c), libm::fmaf(a, b, c));
            assert!(own.to_bits() == exact.to_bits() || own.is_nan() && exact.is_nan(), "{a} * {b} + {c}");
        }
    }

    #[test]
    fn exp_is_accurate_and_exact_at_the_ends() {
        let host = |x: f32| with_vectors!(|simd| simd.reduce_max_f32s(simd.exp(simd.splat_f32s(x))));
        let generic = |x: f32| Scalar128b.exp(Scalar128b.splat_f32s(x)).0;
        for exp in [&host as &dyn Fn(f32) -> f32, &generic] {
            for x in (-7999..8800).map(|hundredths| hundredths as f32 / 100.0) {
                assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "exp({x})");
            }
            assert_eq!([exp(0.0), exp(-81.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        }
    }
}
