//! The instruction sets that the kernels are compiled for.

use half::f16;
use pulp::Simd;

use crate::simd::Vectors;

pub type Floats<I> = <<I as Isa>::Simd as Simd>::f32s;
pub type Words<I> = <<I as Isa>::Simd as Simd>::u32s;
/// Two 16-bit numbers in each lane, the earlier one in the low half.
pub type Pairs<I> = Words<I>;

/// An instruction set that this CPU is known to have, with the tile shape that suits its registers.
pub trait Isa: Copy + Send + Sync + 'static {
    type Simd: Vectors;
    const LANES: usize = Self::Simd::F32_LANES;
    const TILE_ROWS: usize;
    /// The tallest tile that leaves a register spare. A taller one spills if its loop is unrolled.
    const ROOMY_ROWS: usize = Self::TILE_ROWS;
    /// Integer weights need more registers for each row.
    const INTEGER_ROWS: usize = 4;

    const PANEL_VECTORS: usize;
    const PANEL_WIDTH: usize = Self::PANEL_VECTORS * Self::LANES;
    /// Whether to fetch ahead only into the second-level cache. Wide loads keep the first level's
    /// few miss buffers full by themselves, and fetching into it then costs a third of the bandwidth.
    const FETCHES_FAR: bool = Self::LANES >= 16;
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

    /// Adds the dot product of each lane's four unsigned `levels` and signed `inputs` to `sum`.
    /// The sum of each pair of products must fit in an `i16`.
    #[inline(always)]
    fn dot_bytes(self, sum: Words<Self>, levels: Words<Self>, inputs: Words<Self>) -> Words<Self> {
        let (mut pairs, levels, inputs) = ([sum], [levels], [inputs]);
        let factors =
            bytemuck::cast_slice::<_, u16>(&levels).iter().zip(bytemuck::cast_slice::<_, i16>(&inputs));
        for (pair, (&levels, &inputs)) in
            bytemuck::cast_slice_mut::<_, i16>(&mut pairs).iter_mut().zip(factors)
        {
            let low = (levels & 0xFF).cast_signed() * (inputs << 8 >> 8);
            *pair = low.wrapping_add((levels >> 8).cast_signed() * (inputs >> 8));
        }
        for lane in bytemuck::cast_slice_mut::<_, i32>(&mut pairs) {
            *lane = (*lane << 16 >> 16) + (*lane >> 16);
        }
        self.simd().add_u32s(sum, pairs[0])
    }

    /// As [`Isa::dot_bytes`], where each pair's running sum fits in an `i16` too. Such sums are in a
    /// form of the instruction set's choosing until [`Isa::widen_small`] makes them `i32`.
    #[inline(always)]
    fn dot_small(self, sum: Words<Self>, levels: Words<Self>, inputs: Words<Self>) -> Words<Self> {
        self.dot_bytes(sum, levels, inputs)
    }

    #[inline(always)]
    fn widen_small(self, sum: Words<Self>) -> Words<Self> {
        sum
    }

    /// Converts each lane from `i32`.
    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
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
    use std::arch::asm;
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use pulp::x86::{V3, V4};
    use pulp::{cast, f32x8, f32x16, u32x8, u32x16};

    use super::{Isa, f16};

    /// The sum itself, hidden from the compiler, which would otherwise put off the additions of a
    /// whole block and spill the products. It keeps reads in order too, which the prefetcher needs.
    #[inline]
    #[target_feature(enable = "avx")]
    fn pinned_256(mut sum: __m256i) -> __m256i {
        // SAFETY: there is no instruction.
        unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nostack, preserves_flags)) };
        sum
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn pinned_512(mut sum: __m512i) -> __m512i {
        // SAFETY: there is no instruction.
        unsafe { asm!("/* {} */", inout(zmm_reg) sum, options(nostack, preserves_flags)) };
        sum
    }

    #[derive(Clone, Copy)]
    pub struct Avx2<const VNNI: bool>(V3);

    impl<const VNNI: bool> Avx2<VNNI> {
        pub fn detect() -> Option<Self> {
            let has_vnni = !VNNI || is_x86_feature_detected!("avxvnni");
            V3::try_new().filter(|_| has_vnni && is_x86_feature_detected!("f16c")).map(Self)
        }
    }

    impl<const VNNI: bool> Isa for Avx2<VNNI> {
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
            #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
            fn with_vnni<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            // SAFETY: `detect` found these features.
            unsafe { if VNNI { with_vnni(code) } else { enabled(code) } }
        }

        #[inline(always)]
        fn dot_bytes(self, sum: u32x8, levels: u32x8, inputs: u32x8) -> u32x8 {
            if VNNI {
                // SAFETY: `detect` found AVX-VNNI.
                return cast(unsafe {
                    pinned_256(_mm256_dpbusd_avx_epi32(cast(sum), cast(levels), cast(inputs)))
                });
            }
            let pairs = self.0.avx2._mm256_maddubs_epi16(cast(levels), cast(inputs));
            // SAFETY: `detect` found AVX2.
            cast(unsafe { pinned_256(_mm256_add_epi32(cast(sum), cast(self.widen_small(cast(pairs))))) })
        }

        #[inline(always)]
        fn dot_small(self, sum: u32x8, levels: u32x8, inputs: u32x8) -> u32x8 {
            if VNNI {
                return self.dot_bytes(sum, levels, inputs);
            }
            let pairs = self.0.avx2._mm256_maddubs_epi16(cast(levels), cast(inputs));
            // SAFETY: `detect` found AVX2.
            cast(unsafe { pinned_256(_mm256_add_epi16(cast(sum), pairs)) })
        }

        #[inline(always)]
        fn widen_small(self, sum: u32x8) -> u32x8 {
            if VNNI { sum } else { cast(self.0.avx2._mm256_madd_epi16(cast(sum), cast([1i16; 16]))) }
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
        fn dot_bytes(self, sum: u32x16, levels: u32x16, inputs: u32x16) -> u32x16 {
            if VNNI {
                // SAFETY: `detect` found VNNI.
                return cast(unsafe {
                    pinned_512(_mm512_dpbusd_epi32(cast(sum), cast(levels), cast(inputs)))
                });
            }
            let pairs = self.0.avx512bw._mm512_maddubs_epi16(cast(levels), cast(inputs));
            // SAFETY: `detect` found AVX-512F.
            cast(unsafe { pinned_512(_mm512_add_epi32(cast(sum), cast(self.widen_small(cast(pairs))))) })
        }

        #[inline(always)]
        fn dot_small(self, sum: u32x16, levels: u32x16, inputs: u32x16) -> u32x16 {
            if VNNI {
                return self.dot_bytes(sum, levels, inputs);
            }
            let pairs = self.0.avx512bw._mm512_maddubs_epi16(cast(levels), cast(inputs));
            // SAFETY: `detect` found AVX-512BW.
            cast(unsafe { pinned_512(_mm512_add_epi16(cast(sum), pairs)) })
        }

        #[inline(always)]
        fn widen_small(self, sum: u32x16) -> u32x16 {
            if VNNI { sum } else { cast(self.0.avx512bw._mm512_madd_epi16(cast(sum), cast([1i16; 32]))) }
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
