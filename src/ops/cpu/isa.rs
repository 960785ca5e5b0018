//! The instruction sets that the kernels are compiled for.

use half::f16;
use pulp::Simd;

use crate::simd::Vectors;

pub type Floats<I> = <<I as Isa>::Simd as Simd>::f32s;
/// Two 16-bit numbers in each lane, the earlier one in the low half.
pub type Pairs<I> = <<I as Isa>::Simd as Simd>::u32s;

/// An instruction set that this CPU is known to have, with the tile shape that suits its registers.
pub trait Isa: Copy + Send + Sync + 'static {
    type Simd: Vectors;
    const LANES: usize = Self::Simd::F32_LANES;
    const TILE_ROWS: usize;
    /// The tallest tile that leaves a register spare. A taller one spills if its loop is unrolled.
    const ROOMY_ROWS: usize = Self::TILE_ROWS;

    const PANEL_VECTORS: usize;
    const PANEL_WIDTH: usize = Self::PANEL_VECTORS * Self::LANES;
    /// Whether bf16 products should use [`Isa::dot_pairs`], with their inputs rounded to bf16.
    const DOTS_PAIRS: bool = false;

    fn simd(self) -> Self::Simd;

    /// See [`Vectors::enable`].
    #[inline(always)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        self.simd().enable(code)
    }

    /// The earlier and the later numbers of the pairs.
    #[inline(always)]
    fn split_pairs(self, pairs: Pairs<Self>) -> [Floats<Self>; 2] {
        let simd = self.simd();
        [
            simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(pairs, simd.splat_u32s(16))),
            simd.transmute_f32s_u32s(simd.and_u32s(pairs, simd.splat_u32s(0xFFFF_0000))),
        ]
    }

    /// Adds the dot product of each lane's two pairs to `sum`.
    #[inline(always)]
    fn dot_pairs(self, sum: Floats<Self>, a: Pairs<Self>, b: Pairs<Self>) -> Floats<Self> {
        let (a, b) = (self.split_pairs(a), self.split_pairs(b));
        self.simd().mad(a[0], b[0], self.simd().mad(a[1], b[1], sum))
    }

    /// As [`Isa::dot_pairs`], for pairs of `i16` and sums in `i32`.
    #[inline(always)]
    fn dot_integers(self, sum: Pairs<Self>, a: Pairs<Self>, b: Pairs<Self>) -> Pairs<Self> {
        let (mut sum, a, b) = ([sum], [a], [b]);
        let pairs =
            bytemuck::cast_slice::<_, [i16; 2]>(&a).iter().zip(bytemuck::cast_slice::<_, [i16; 2]>(&b));
        for (sum, (a, b)) in bytemuck::cast_slice_mut::<_, i32>(&mut sum).iter_mut().zip(pairs) {
            *sum += i32::from(a[0]) * i32::from(b[0]) + i32::from(a[1]) * i32::from(b[1]);
        }
        sum[0]
    }

    /// Converts each lane from `i32`.
    #[inline(always)]
    fn to_floats(self, integers: Pairs<Self>) -> Floats<Self> {
        let mut lanes = [self.simd().transmute_f32s_u32s(integers)];
        for lane in bytemuck::cast_slice_mut::<_, f32>(&mut lanes) {
            *lane = lane.to_bits().cast_signed() as f32;
        }
        lanes[0]
    }

    /// Loads a vector of finite f16 numbers.
    ///
    /// # Safety
    /// `source` must be valid for reading `LANES` elements.
    #[inline(always)]
    unsafe fn load_f16(self, source: *const f16) -> Floats<Self> {
        let simd = self.simd();
        let mut bits = [simd.splat_u32s(0)];
        for (index, lane) in bytemuck::cast_slice_mut::<_, u32>(&mut bits).iter_mut().enumerate() {
            // SAFETY: `index` is below `LANES`.
            let half = u32::from(unsafe { source.add(index).read() }.to_bits());
            *lane = (half & 0x8000) << 16 | (half & 0x7FFF) << 13;
        }
        // The factor is the difference between the two formats' exponent biases.
        simd.mul_f32s(simd.transmute_f32s_u32s(bits[0]), simd.splat_f32s(f32::from_bits((127 + 112) << 23)))
    }
}

/// Any CPU.
#[derive(Clone, Copy)]
pub struct Generic;

impl Isa for Generic {
    type Simd = pulp::Scalar128b;
    const TILE_ROWS: usize = 4;
    // NEON has twice the registers of SSE2.
    const PANEL_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

    #[inline(always)]
    fn simd(self) -> Self::Simd {
        pulp::Scalar128b
    }
}

/// The lanes, tiles and bf16 rounding of AVX-512 in plain arrays, to test them on any CPU.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct EmulatedAvx512;

#[cfg(test)]
impl Isa for EmulatedAvx512 {
    type Simd = pulp::Scalar512b;
    const TILE_ROWS: usize = 6;
    const PANEL_VECTORS: usize = 4;
    const DOTS_PAIRS: bool = true;

    fn simd(self) -> Self::Simd {
        pulp::Scalar512b
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use pulp::x86::{V3, V4};
    use pulp::{cast, f32x8, f32x16, u32x8, u32x16};

    use super::{Isa, f16};

    #[derive(Clone, Copy)]
    pub struct Avx2(V3);

    impl Avx2 {
        pub fn detect() -> Option<Self> {
            V3::try_new().filter(|_| is_x86_feature_detected!("f16c")).map(Self)
        }
    }

    impl Isa for Avx2 {
        type Simd = V3;
        const TILE_ROWS: usize = 6;
        const ROOMY_ROWS: usize = 5;
        const PANEL_VECTORS: usize = 2;

        #[inline(always)]
        fn simd(self) -> V3 {
            self.0
        }

        #[inline(always)]
        fn enable<R>(self, code: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn enabled<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            // SAFETY: `detect` found these features.
            unsafe { enabled(code) }
        }

        #[inline(always)]
        fn dot_integers(self, sum: u32x8, a: u32x8, b: u32x8) -> u32x8 {
            self.0.wrapping_add_u32x8(sum, cast(self.0.avx2._mm256_madd_epi16(cast(a), cast(b))))
        }

        #[inline(always)]
        fn to_floats(self, integers: u32x8) -> f32x8 {
            cast(self.0.avx._mm256_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        unsafe fn load_f16(self, source: *const f16) -> f32x8 {
            // SAFETY: `detect` found F16C, and the caller vouches for `source`.
            cast(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())) })
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx512<const VNNI: bool, const BF16: bool>(V4);

    impl<const VNNI: bool, const BF16: bool> Avx512<VNNI, BF16> {
        pub fn detect() -> Option<Self> {
            const { assert!(VNNI || !BF16, "every CPU with bf16 has VNNI") };
            let has_vnni = !VNNI || is_x86_feature_detected!("avx512vnni");
            V4::try_new().filter(|_| has_vnni && (!BF16 || is_x86_feature_detected!("avx512bf16"))).map(Self)
        }
    }

    impl<const VNNI: bool, const BF16: bool> Isa for Avx512<VNNI, BF16> {
        type Simd = V4;
        const TILE_ROWS: usize = 6;
        const PANEL_VECTORS: usize = 4;
        const DOTS_PAIRS: bool = BF16;

        #[inline(always)]
        fn simd(self) -> V4 {
            self.0
        }

        #[inline(always)]
        fn enable<R>(self, code: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni")]
            fn with_vnni<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni,avx512bf16")]
            fn with_bf16<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            // SAFETY: `detect` found the features that the parameters name.
            unsafe {
                if BF16 {
                    with_bf16(code)
                } else if VNNI {
                    with_vnni(code)
                } else {
                    self.0.vectorize(code)
                }
            }
        }

        #[inline(always)]
        fn dot_integers(self, sum: u32x16, a: u32x16, b: u32x16) -> u32x16 {
            let (sum, a, b) = (cast(sum), cast(a), cast(b));
            // SAFETY: `detect` found AVX-512BW, and VNNI where the parameter names it.
            cast(unsafe {
                if VNNI {
                    _mm512_dpwssd_epi32(sum, a, b)
                } else {
                    _mm512_add_epi32(sum, _mm512_madd_epi16(a, b))
                }
            })
        }

        #[inline(always)]
        fn to_floats(self, integers: u32x16) -> f32x16 {
            cast(self.0.avx512f._mm512_cvtepi32_ps(cast(integers)))
        }

        #[inline(always)]
        fn dot_pairs(self, sum: f32x16, a: u32x16, b: u32x16) -> f32x16 {
            assert!(BF16);
            // SAFETY: under `BF16`, `detect` found the feature. Any 512 bits are a `__m512bh`.
            cast(unsafe {
                _mm512_dpbf16_ps(
                    cast(sum),
                    transmute::<u32x16, __m512bh>(a),
                    transmute::<u32x16, __m512bh>(b),
                )
            })
        }

        #[inline(always)]
        unsafe fn load_f16(self, source: *const f16) -> f32x16 {
            // SAFETY: `detect` found AVX-512F, and the caller vouches for `source`.
            cast(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())) })
        }
    }
}
