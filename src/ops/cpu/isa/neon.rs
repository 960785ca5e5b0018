//! Arm's NEON, with the dot product of bytes that Armv8.2 added.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use half::f16;
use pulp::{cast, f32x4, u32x4};

use super::Isa;

/// Stable Rust has no intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_signed_bytes(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is this function's feature, and touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

#[derive(Clone, Copy)]
pub struct Neon(pulp::aarch64::Neon);

impl Neon {
    pub fn detect() -> Option<Self> {
        pulp::aarch64::Neon::try_new().filter(|_| is_aarch64_feature_detected!("dotprod")).map(Self)
    }
}

impl Isa for Neon {
    type Simd = pulp::aarch64::Neon;
    // A product of 16-bit integers holds both halves of each vector of weights.
    const TILE_ROWS: usize = 4;
    const PANEL_VECTORS: usize = 4;
    const SIGNS_CODES: bool = true;

    #[inline(always)]
    fn simd(self) -> Self::Simd {
        self.0
    }

    #[inline(always)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: `detect` found this feature.
        unsafe { enabled(code) }
    }

    #[inline(always)]
    fn zip(self, a: f32x4, b: f32x4) -> [f32x4; 2] {
        // SAFETY: `detect` found NEON.
        cast(unsafe { [vzip1q_f32(cast(a), cast(b)), vzip2q_f32(cast(a), cast(b))] })
    }

    #[inline(always)]
    fn dot_int16(self, sum: u32x4, a: u32x4, b: u32x4) -> u32x4 {
        // SAFETY: `detect` found NEON. A tile splits each vector only once, however often it is used.
        cast(unsafe {
            let sum = vmlal_s16(cast(sum), vmovn_s32(cast(a)), vmovn_s32(cast(b)));
            vmlal_s16(sum, vshrn_n_s32::<16>(cast(a)), vshrn_n_s32::<16>(cast(b)))
        })
    }

    #[inline(always)]
    fn dot_bytes(self, sum: u32x4, codes: u32x4, inputs: u32x4) -> u32x4 {
        // SAFETY: `detect` found the dot product.
        cast(unsafe { dot_signed_bytes(cast(sum), cast(codes), cast(inputs)) })
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: u32x4) -> u32x4 {
        // SAFETY: `detect` found NEON.
        cast(unsafe { vqtbl1q_u8(cast(table), cast(indices)) })
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, source: *const i8) -> u32x4 {
        // SAFETY: `detect` found NEON, and the caller vouches for `source`.
        cast(unsafe { vmovl_s8(vld1_s8(source)) })
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x4) -> f32x4 {
        // SAFETY: `detect` found NEON.
        cast(unsafe { vcvtq_f32_s32(cast(integers)) })
    }

    #[inline(always)]
    unsafe fn load_f16(self, source: *const f16) -> f32x4 {
        let floats: float32x4_t;
        // SAFETY: the instruction is part of NEON, and the caller vouches for `source`.
        unsafe {
            asm!(
                "fcvtl {:v}.4s, {:v}.4h",
                lateout(vreg) floats, in(vreg) vld1_u16(source.cast()),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        cast(floats)
    }
}
