//! The tile that multiplies integer weights, and the rounding of its activations.
//!
//! Activations are rounded to signed bytes, with a scale for each block. The scale keeps the sum of
//! each pair within a byte too, so that AVX2's 16-bit sum of two products never saturates.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};
use half::f16;
use pulp::Simd;

use super::isa::{Floats, Isa, Words};
use super::layout::{BLOCK, Layout, MAX_SCALES, Piece, QUADS, Scales, pieces};
use super::tile::{Element, Grid, MAX_TILE_VECTORS, Prefetch};
use crate::simd::{ROUNDER, Vectors};

/// A block of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rounded {
    quads: [u32; QUADS],
    scale: f32,
    /// The sum of the rounded values, which is what a minimum is multiplied by.
    total: f32,
    half_totals: [f32; 2],
}

/// Words in a block of activations.
pub const ROUNDED_WORDS: usize = size_of::<Rounded>() / 4;

/// Rounds one row of activations into `out`.
#[inline(always)]
pub fn round_row(x: &[f32], out: &mut [f32]) {
    for (values, block) in x.as_chunks::<BLOCK>().0.iter().zip(bytemuck::cast_slice_mut::<_, Rounded>(out)) {
        // Comparing bits lets a NaN win, so that it reaches the output through the scale.
        let mut largest = 0;
        for [a, b] in values.as_chunks().0 {
            largest = largest.max(a.abs().to_bits()).max(b.abs().to_bits()).max((a + b).abs().to_bits());
        }
        let (scale, inverse) = (f32::from_bits(largest) / 127.0, 127.0 / f32::from_bits(largest).max(1e-30));
        let mut bytes = [0i8; BLOCK];
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = (value * inverse + ROUNDER).to_bits() as i8;
        }
        let mut sums = [0; 2];
        for (sum, half) in sums.iter_mut().zip(bytes.as_chunks::<{ BLOCK / 2 }>().0) {
            for &byte in half {
                *sum += i32::from(byte);
            }
        }
        *block = Rounded {
            quads: bytemuck::cast(bytes),
            scale,
            total: scale * (sums[0] + sums[1]) as f32,
            half_totals: [scale * sums[0] as f32, scale * sums[1] as f32],
        };
    }
}

/// A scale and a minimum for each vector of a panel.
type Line<I> = [[Floats<I>; 2]; MAX_TILE_VECTORS];

/// Runs `$body` with the constant `$name` equal to each of the values.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] $body:block) => {
        $({
            const $name: usize = $value;
            $body
        })+
    };
}

/// Adds `groups` groups of `x` times a panel's `weights` to `sums`. `BITS` is the layout's.
///
/// # Safety
/// `x` must be valid for `ROWS` rows of these groups, and `weights` for these groups of a whole panel.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
pub unsafe fn multiply<I: Isa, const ROWS: usize, const BITS: usize>(
    (isa, layout): (I, Layout),
    sums: &mut [[Floats<I>; MAX_TILE_VECTORS]; ROWS],
    x: Grid<f32>,
    mut weights: *const u8,
    groups: usize,
    ahead: &mut Prefetch,
) {
    let (simd, x, vectors) = (isa.simd(), x.rows::<ROWS>(), I::PANEL_VECTORS);
    // Only 6 bits have a scale for each half of a block, and their sums fill 16 bits by then too.
    let (halves, blocks) = (if BITS == 6 { 2 } else { 1 }, layout.inputs() / BLOCK);
    let mut lines = [const { MaybeUninit::<Line<I>>::uninit() }; MAX_SCALES];
    for block in 0..groups * blocks {
        let in_group = block & (blocks - 1);
        // SAFETY: every read lies within this group of the activations or of the panel, and the
        // header gives a line for each scale of the group.
        unsafe {
            if in_group == 0 {
                read_header::<I, BITS>(isa, layout, weights, &mut lines);
                ahead.after_reading::<I>(layout.header_bytes() * I::PANEL_WIDTH);
                weights = weights.add(layout.header_bytes() * I::PANEL_WIDTH);
            }
            let words = Grid::new(weights.cast::<u32>(), I::PANEL_WIDTH);
            weights = weights.add(4 * BITS * I::PANEL_WIDTH);
            let rounded = |row: usize| &*x[row].cast::<Rounded>().add(block);
            let mut dots = [[simd.splat_u32s(0); MAX_TILE_VECTORS]; ROWS];
            unrolled!(QUAD in [0, 1, 2, 3, 4, 5, 6, 7] {
                if const { QUAD.is_multiple_of(2) } {
                    ahead.after_reading::<I>(BITS * I::PANEL_WIDTH);
                }
                let mut levels = dots[0];
                for vector in 0..vectors {
                    levels[vector] = gather::<I, BITS, BITS, QUAD>(isa, words.from(0, vector * I::LANES));
                }
                for row in 0..ROWS {
                    let inputs = simd.splat_u32s(rounded(row).quads[QUAD]);
                    for vector in 0..vectors {
                        dots[row][vector] = match BITS {
                            8 => isa.dot_bytes(dots[row][vector], levels[vector], inputs),
                            _ => isa.dot_small(dots[row][vector], levels[vector], inputs),
                        };
                    }
                }
                if const { QUAD + 1 == QUADS || BITS == 6 && QUAD + 1 == QUADS / 2 } {
                    let half = QUAD * halves / QUADS;
                    let line = lines.get_unchecked(in_group * halves + half).assume_init_ref();
                    for row in 0..ROWS {
                        let total = if halves == 2 { rounded(row).half_totals[half] } else { rounded(row).total };
                        let (total, row_scale) = (simd.splat_f32s(total), simd.splat_f32s(rounded(row).scale));
                        for vector in 0..vectors {
                            let ([scale, minimum], dot) = (line[vector], dots[row][vector]);
                            let dot = isa.to_floats(if BITS == 8 { dot } else { isa.widen_small(dot) });
                            let sum = simd.mad(minimum, total, sums[row][vector]);
                            sums[row][vector] = simd.mad(dot, simd.mul_f32s(scale, row_scale), sum);
                            dots[row][vector] = simd.splat_u32s(0);
                        }
                    }
                }
            });
        }
    }
}

/// A quad of a vector of outputs; see [`pieces`].
///
/// # Safety
/// `words` must be valid for a vector in each row that a piece names.
#[inline(always)]
unsafe fn gather<I: Isa, const BITS: usize, const WORDS: usize, const QUAD: usize>(
    isa: I,
    words: Grid<u32>,
) -> Words<I> {
    let simd = isa.simd();
    let mut quad = simd.splat_u32s(0);
    unrolled!(INDEX in [0, 1, 2] {
        if const { pieces(BITS, WORDS, QUAD)[INDEX].mask != 0 } {
            let Piece { word, shift, mask } = const { pieces(BITS, WORDS, QUAD)[INDEX] };
            // SAFETY: the caller's promise.
            let word = unsafe { words.at(word, 0).cast::<Words<I>>().read_unaligned() };
            let shifted = simd.wrapping_dyn_shr_u32s(word, simd.splat_u32s(shift));
            quad = simd.or_u32s(quad, simd.and_u32s(shifted, simd.splat_u32s(mask)));
        }
    });
    quad
}

/// Fills a line for each scale of a group.
///
/// # Safety
/// `header` must be valid for the header of a whole panel.
#[inline(always)]
unsafe fn read_header<I: Isa, const BITS: usize>(
    isa: I,
    layout: Layout,
    header: *const u8,
    lines: &mut [MaybeUninit<Line<I>>; MAX_SCALES],
) {
    let simd = isa.simd();
    let words = Grid::new(header.cast::<u32>(), I::PANEL_WIDTH);
    let halves = Grid::new(words.at(layout.group().1, 0).cast::<f16>(), I::PANEL_WIDTH);
    let (below_middle, lines) =
        (simd.splat_f32s(-((1 << (BITS - 1)) as f32)), lines.as_mut_ptr().cast::<[Floats<I>; 2]>());
    for vector in 0..I::PANEL_VECTORS {
        let (words, halves) = (words.from(0, vector * I::LANES), halves.from(0, vector * I::LANES));
        // SAFETY: the caller's promise; no group has more scales than there are lines.
        unsafe {
            let set = |line: usize, values| lines.add(line * MAX_TILE_VECTORS + vector).write(values);
            let factor = f16::load(isa, halves.at(0, 0));
            // The conditions on `BITS` keep kinds that never occur from being compiled.
            match layout.scales {
                _ if const { BITS == 6 } => {
                    // In the top byte, a number keeps its sign and is 2^24 times too large.
                    let factor = simd.mul_f32s(factor, simd.splat_f32s(1.0 / (1 << 24) as f32));
                    for line in 0..MAX_SCALES {
                        let word = words.at(line / 4, 0).cast::<Words<I>>().read_unaligned();
                        let raised =
                            simd.wrapping_dyn_shl_u32s(word, simd.splat_u32s(24 - 8 * (line as u32 % 4)));
                        let byte = simd.and_u32s(raised, simd.splat_u32s(0xFF00_0000));
                        let scale = simd.mul_f32s(factor, isa.to_floats(byte));
                        set(line, [scale, simd.mul_f32s(scale, below_middle)]);
                    }
                }
                Scales::SixBit if const { BITS < 6 } => {
                    let minimum_factor = simd.neg_f32s(f16::load(isa, halves.at(1, 0)));
                    let scales = [gather::<I, 6, 3, 0>(isa, words), gather::<I, 6, 3, 1>(isa, words)];
                    let minimums = [gather::<I, 6, 3, 2>(isa, words), gather::<I, 6, 3, 3>(isa, words)];
                    for line in 0..8 {
                        let scale = simd.mul_f32s(factor, byte_of(isa, scales[line / 4], line % 4));
                        set(
                            line,
                            [
                                scale,
                                simd.mul_f32s(minimum_factor, byte_of(isa, minimums[line / 4], line % 4)),
                            ],
                        );
                    }
                }
                Scales::WithMinimum if const { BITS < 6 } => {
                    set(0, [factor, f16::load(isa, halves.at(1, 0))])
                }
                _ => set(0, [factor, simd.mul_f32s(factor, below_middle)]),
            }
        }
    }
}

#[inline(always)]
fn byte_of<I: Isa>(isa: I, quad: Words<I>, index: usize) -> Floats<I> {
    let simd = isa.simd();
    let shifted = simd.wrapping_dyn_shr_u32s(quad, simd.splat_u32s(8 * index as u32));
    isa.to_floats(simd.and_u32s(shifted, simd.splat_u32s(0xFF)))
}
