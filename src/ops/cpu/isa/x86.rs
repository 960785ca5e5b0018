//! AVX2 and AVX-512, each with and without VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use half::f16;
use pulp::x86::{V3, V4};
use pulp::{cast, f32x8, f32x16, u32x8, u32x16};

use super::Isa;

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

/// Given the intrinsic, the compiler splits this instruction in two, which halves its rate.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn dot_int16_512(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction is one of this function's features, and touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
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
    const UNROLLED_ROWS: usize = 5;
    const PANEL_VECTORS: usize = 2;
    const SMALL_SUMS_ARE_PAIRS: bool = !VNNI;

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
    fn zip(self, a: f32x8, b: f32x8) -> [f32x8; 2] {
        let avx = self.0.avx;
        let (low, high) =
            (avx._mm256_unpacklo_ps(cast(a), cast(b)), avx._mm256_unpackhi_ps(cast(a), cast(b)));
        cast([avx._mm256_permute2f128_ps::<0x20>(low, high), avx._mm256_permute2f128_ps::<0x31>(low, high)])
    }

    #[inline(always)]
    fn dot_int16(self, sum: u32x8, a: u32x8, b: u32x8) -> u32x8 {
        let dots = self.0.avx2._mm256_madd_epi16(cast(a), cast(b));
        // SAFETY: `detect` found AVX2.
        cast(unsafe { pinned_256(_mm256_add_epi32(cast(sum), dots)) })
    }

    #[inline(always)]
    fn dot_bytes(self, sum: u32x8, codes: u32x8, inputs: u32x8) -> u32x8 {
        if VNNI {
            // SAFETY: `detect` found AVX-VNNI.
            return cast(unsafe {
                pinned_256(_mm256_dpbusd_avx_epi32(cast(sum), cast(codes), cast(inputs)))
            });
        }
        let pairs = self.0.avx2._mm256_maddubs_epi16(cast(codes), cast(inputs));
        // SAFETY: `detect` found AVX2.
        cast(unsafe { pinned_256(_mm256_add_epi32(cast(sum), cast(self.widen_small(cast(pairs))))) })
    }

    #[inline(always)]
    fn dot_small(self, sum: u32x8, codes: u32x8, inputs: u32x8) -> u32x8 {
        if VNNI {
            return self.dot_bytes(sum, codes, inputs);
        }
        let pairs = self.0.avx2._mm256_maddubs_epi16(cast(codes), cast(inputs));
        // SAFETY: `detect` found AVX2.
        cast(unsafe { pinned_256(_mm256_add_epi16(cast(sum), pairs)) })
    }

    #[inline(always)]
    fn widen_small(self, sum: u32x8) -> u32x8 {
        if VNNI { sum } else { cast(self.0.avx2._mm256_madd_epi16(cast(sum), cast([1i16; 16]))) }
    }

    #[inline(always)]
    fn byte_as_pairs<const BYTE: usize>(self, quads: u32x8) -> u32x8 {
        let places = [0, 4, 8, 12, 0, 4, 8, 12].map(|first| (first + BYTE as u32) * 0x0101_0101);
        let avx2 = self.0.avx2;
        cast(avx2._mm256_srai_epi16::<8>(avx2._mm256_shuffle_epi8(cast(quads), cast(places))))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: u32x8) -> u32x8 {
        cast(self.0.avx2._mm256_shuffle_epi8(cast([table; 2]), cast(indices)))
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8) -> u32x8 {
        // SAFETY: `detect` found AVX2, and the caller vouches for `source`.
        cast(unsafe { _mm256_cvtepu8_epi32(_mm_loadl_epi64(source.cast())) })
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, source: *const i8) -> u32x8 {
        // SAFETY: `detect` found AVX2, and the caller vouches for `source`.
        cast(unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(source.cast())) })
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
pub struct Avx512<const VNNI: bool>(V4);

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let has_vnni = !VNNI || is_x86_feature_detected!("avx512vnni");
        V4::try_new().filter(|_| has_vnni).map(Self)
    }
}

impl<const VNNI: bool> Isa for Avx512<VNNI> {
    type Simd = V4;
    const TILE_ROWS: usize = 6;
    // These cores have a second-level cache of 1 MiB or more.
    const BLOCK_ROWS: usize = 192;
    const BLOCK_BYTES: usize = 640 << 10;
    const PANEL_VECTORS: usize = 4;
    const SMALL_SUMS_ARE_PAIRS: bool = !VNNI;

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
        // SAFETY: under `VNNI`, `detect` found these features.
        if VNNI { unsafe { with_vnni(code) } } else { self.0.vectorize(code) }
    }

    #[inline(always)]
    fn zip(self, a: f32x16, b: f32x16) -> [f32x16; 2] {
        let low: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        let high: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        cast([
            self.0.avx512f._mm512_permutex2var_ps(cast(a), cast(low), cast(b)),
            self.0.avx512f._mm512_permutex2var_ps(cast(a), cast(high), cast(b)),
        ])
    }

    #[inline(always)]
    fn dot_int16(self, sum: u32x16, a: u32x16, b: u32x16) -> u32x16 {
        if VNNI {
            // SAFETY: `detect` found VNNI.
            return cast(unsafe { dot_int16_512(cast(sum), cast(a), cast(b)) });
        }
        let dots = self.0.avx512bw._mm512_madd_epi16(cast(a), cast(b));
        // SAFETY: `detect` found AVX-512F.
        cast(unsafe { pinned_512(_mm512_add_epi32(cast(sum), dots)) })
    }

    #[inline(always)]
    fn dot_bytes(self, sum: u32x16, codes: u32x16, inputs: u32x16) -> u32x16 {
        if VNNI {
            // SAFETY: `detect` found VNNI.
            return cast(unsafe { pinned_512(_mm512_dpbusd_epi32(cast(sum), cast(codes), cast(inputs))) });
        }
        let pairs = self.0.avx512bw._mm512_maddubs_epi16(cast(codes), cast(inputs));
        // SAFETY: `detect` found AVX-512F.
        cast(unsafe { pinned_512(_mm512_add_epi32(cast(sum), cast(self.widen_small(cast(pairs))))) })
    }

    #[inline(always)]
    fn dot_small(self, sum: u32x16, codes: u32x16, inputs: u32x16) -> u32x16 {
        if VNNI {
            return self.dot_bytes(sum, codes, inputs);
        }
        let pairs = self.0.avx512bw._mm512_maddubs_epi16(cast(codes), cast(inputs));
        // SAFETY: `detect` found AVX-512BW.
        cast(unsafe { pinned_512(_mm512_add_epi16(cast(sum), pairs)) })
    }

    #[inline(always)]
    fn widen_small(self, sum: u32x16) -> u32x16 {
        if VNNI { sum } else { cast(self.0.avx512bw._mm512_madd_epi16(cast(sum), cast([1i16; 32]))) }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: u32x16) -> u32x16 {
        cast(self.0.avx512bw._mm512_shuffle_epi8(cast([table; 4]), cast(indices)))
    }

    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8) -> u32x16 {
        // SAFETY: `detect` found AVX-512F, and the caller vouches for `source`.
        cast(unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(source.cast())) })
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, source: *const i8) -> u32x16 {
        // SAFETY: `detect` found AVX-512BW, and the caller vouches for `source`.
        cast(unsafe { _mm512_cvtepi8_epi16(_mm256_loadu_si256(source.cast())) })
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x16) -> f32x16 {
        cast(self.0.avx512f._mm512_cvtepi32_ps(cast(integers)))
    }

    #[inline(always)]
    unsafe fn load_f16(self, source: *const f16) -> f32x16 {
        // SAFETY: `detect` found AVX-512F, and the caller vouches for `source`.
        cast(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())) })
    }
}
