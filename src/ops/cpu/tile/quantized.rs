//! The tile that multiplies quantized weights whose blocks each have a float for a scale.
//! Its activations have a scale for each block too.

use bytemuck::{Pod, Zeroable};
use half::f16;
use pulp::Simd;

use super::codes::{
    Codes, add_quad, decode, first_dot, gather, inverse_scale, quad_at, reach, round_to_bytes, total,
    unrolled,
};
use super::float::Element;
use super::grid::Grid;
use super::prefetch::Prefetch;
use super::shape::MAX_TILE_VECTORS;
use crate::ops::cpu::isa::{Floats, Isa};
use crate::ops::cpu::weights::layout::{
    BLOCK, Codebook, Layout, QUADS, Scales, ZERO_POINT_BITS, ZERO_POINT_UNIT, bit_fields,
};
use crate::simd::Vectors;

/// A block of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rounded {
    quads: [u32; QUADS],
    scale: f32,
    /// The sum of the rounded values, which is what a minimum is multiplied by.
    total: f32,
}

/// The 32-bit words that this many activations take once they are rounded.
#[inline(always)]
pub const fn row_words(inputs: usize) -> usize {
    inputs / BLOCK * (size_of::<Rounded>() / 4)
}

/// Rounds one row of activations into `out`.
#[inline(always)]
pub fn round_row<S: Vectors>(simd: S, x: &[f32], out: &mut [f32]) {
    let (x, blocks) = (x.as_chunks::<BLOCK>().0, bytemuck::cast_slice_mut::<_, Rounded>(out));
    // Rounding waits for its reach. With a loop for each, the core works on several blocks at once.
    // Between the loops, `scale` holds the reach.
    for (values, block) in x.iter().zip(&mut *blocks) {
        block.scale = reach(values);
    }
    for (values, block) in x.iter().zip(blocks) {
        block.quads = bytemuck::cast(round_to_bytes(values, inverse_scale(block.scale)));
        block.scale /= 127.0;
        block.total = block.scale * total(simd, &block.quads) as f32;
    }
}

/// Adds `blocks` blocks of `x` times a panel's `weights` to `sums`. `C` is the layout's.
///
/// # Safety
/// `x` must be valid for `ROWS` rows of these blocks, and `weights` for these blocks of a whole panel.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
pub unsafe fn multiply<I: Isa, const ROWS: usize, C: Codes>(
    (isa, layout): (I, Layout),
    sums: &mut [[Floats<I>; MAX_TILE_VECTORS]; ROWS],
    x: Grid<f32>,
    mut weights: *const u8,
    blocks: usize,
    ahead: &mut Prefetch,
) {
    let (simd, x, vectors) = (isa.simd(), x.rows::<ROWS>(), I::PANEL_VECTORS);
    // Unpacking spaces the loads out, so a lone row leaves L1's miss buffers free.
    let to_l2 = I::PREFETCHES_TO_L2 && (C::BITS == 8 || ROWS > 1);
    for block in 0..blocks {
        // SAFETY: every read lies within this block of the activations or of the panel.
        unsafe {
            let header = weights;
            ahead.advance::<I::Simd>(layout.header_bytes() * I::PANEL_WIDTH, to_l2);
            weights = weights.add(layout.header_bytes() * I::PANEL_WIDTH);
            let words = Grid::new(weights.cast::<u32>(), I::PANEL_WIDTH);
            weights = weights.add(4 * C::BITS * I::PANEL_WIDTH);
            let rounded = |row: usize| &*x[row].cast::<Rounded>().add(block);
            let mut dots = [[simd.splat_u32s(0); MAX_TILE_VECTORS]; ROWS];
            for row in 0..ROWS {
                dots[row] = [first_dot::<I, C>(isa, &rounded(row).quads); _];
            }
            unrolled!(TURN in [0, 1, 2, 3, 4, 5, 6, 7] {
                if const { TURN.is_multiple_of(2) } {
                    ahead.advance::<I::Simd>(C::BITS * I::PANEL_WIDTH, to_l2);
                }
                let mut codes = dots[0];
                for vector in 0..vectors {
                    let fields = const { bit_fields(C::BITS, C::BITS, quad_at(C::BITS, TURN)) };
                    codes[vector] = decode::<I, C>(isa, gather(isa, words.from(0, vector * I::LANES), fields));
                }
                for row in 0..ROWS {
                    let inputs = simd.splat_u32s(rounded(row).quads[const { quad_at(C::BITS, TURN) }]);
                    for vector in 0..vectors {
                        dots[row][vector] = add_quad::<I, C>(isa, dots[row][vector], codes[vector], inputs);
                    }
                }
            });
            let mut affine = [[simd.splat_f32s(0.0); 2]; MAX_TILE_VECTORS];
            for vector in 0..vectors {
                affine[vector] = scale_and_minimum::<I, C>(isa, layout, header, vector);
            }
            for row in 0..ROWS {
                let (total, row_scale) =
                    (simd.splat_f32s(rounded(row).total), simd.splat_f32s(rounded(row).scale));
                for vector in 0..vectors {
                    let ([scale, minimum], dot) = (affine[vector], dots[row][vector]);
                    let dot = isa.to_floats(if C::PRODUCT_BITS == 8 { dot } else { isa.widen_small(dot) });
                    let sum = simd.mad(minimum, total, sums[row][vector]);
                    sums[row][vector] = simd.mad(dot, simd.mul_f32s(scale, row_scale), sum);
                }
            }
        }
    }
}

/// Those of one block, for a vector of outputs.
///
/// # Safety
/// `header` must be valid for the header of a whole panel.
#[inline(always)]
unsafe fn scale_and_minimum<I: Isa, C: Codes>(
    isa: I,
    layout: Layout,
    header: *const u8,
    vector: usize,
) -> [Floats<I>; 2] {
    let (simd, factors) =
        (isa.simd(), Grid::new(header.cast::<f16>(), I::PANEL_WIDTH).from(0, vector * I::LANES));
    // SAFETY: the caller's promise.
    let scale = unsafe {
        if const { matches!(C::CODEBOOK, Some(Codebook::Fp4)) } {
            let exponents = isa.load_bytes(header.add(vector * I::LANES));
            simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(exponents, simd.splat_u32s(23)))
        } else {
            f16::load(isa, factors.at(0, 0))
        }
    };
    // The conditions on `C` keep kinds of scales that never occur from being compiled.
    let minimum = match layout.scales {
        // SAFETY: the caller's promise.
        Scales::WithMinimum if const { C::BITS < 8 && C::CODEBOOK.is_none() } => unsafe {
            f16::load(isa, factors.at(1, 0))
        },
        Scales::WithZeroPoint if const { C::BITS == 4 && C::CODEBOOK.is_none() } => {
            let zero = simd.and_u32s(simd.transmute_u32s_f32s(scale), simd.splat_u32s(ZERO_POINT_BITS));
            simd.mul_f32s(isa.to_floats(zero), simd.mul_f32s(scale, simd.splat_f32s(-ZERO_POINT_UNIT)))
        }
        _ => simd.mul_f32s(scale, simd.splat_f32s(-((1 << (C::PRODUCT_BITS - 1)) as f32))),
    };
    [scale, minimum]
}
