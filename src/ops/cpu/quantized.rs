//! Integer weights in blocks, and the tile that multiplies them.
//!
//! A weight is `scale * level + minimum`, with a scale and a minimum for each block of consecutive
//! inputs. In a panel, a block is its words of levels, then its f16 scales, then its f16 minimums if
//! it stores any; each has one entry per output. A word's low half holds the levels of its even
//! inputs and its high half those of the odd ones, so that a shift and a mask give a pair.
//!
//! Activations are rounded to 16 bits with one scale per row. Multiplying pairs of 16-bit integers
//! is as fast on AVX2 as multiplying bytes, cannot saturate, and costs next to no accuracy.

use half::f16;
use pulp::Simd;

use super::isa::{Floats, Isa, Pairs};
use super::tile::{Element, Grid, MAX_TILE_VECTORS, Prefetch};
use crate::ops::Quantization;
use crate::simd::Vectors;

/// Two sets of sums need more registers than one.
pub const TILE_ROWS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub bits: usize,
    /// Inputs that share a scale. The tile takes any whole number of words, such as 16.
    pub block: usize,
    /// Without one, the middle level stands for zero.
    pub has_minimum: bool,
}

impl Layout {
    pub const Q8: Self = Self { bits: 8, block: 32, has_minimum: false };
    pub const Q4: Self = Self { bits: 4, block: 32, has_minimum: true };

    #[inline(always)]
    pub fn of(quantization: Quantization) -> Self {
        match quantization {
            Quantization::Q8 => Self::Q8,
            Quantization::Q4 => Self::Q4,
        }
    }

    pub const fn top_level(self) -> u32 {
        (1 << self.bits) - 1
    }

    pub const fn middle_level(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// Words of levels in a block, for each output.
    pub const fn words(self) -> usize {
        self.block * self.bits / 32
    }

    /// The size of a block, for each output.
    pub const fn bytes(self) -> usize {
        4 * self.words() + if self.has_minimum { 4 } else { 2 }
    }

    /// The word of a block that holds an input's level, and the level's shift in it.
    pub const fn place(self, input: usize) -> (usize, usize) {
        let per_word = 32 / self.bits;
        (input / per_word, input % 2 * 16 + input % per_word / 2 * self.bits)
    }

    /// Words in a block of activations: its pairs, and their sum.
    pub const fn activation_words(self) -> usize {
        self.block / 2 + 1
    }

    /// Words in a row of activations: its blocks, and its scale.
    pub const fn activation_row(self, inputs: usize) -> usize {
        inputs / self.block * self.activation_words() + 1
    }

    /// The weights of one output in one block of a panel.
    pub fn weights(self, block: &[u8], width: usize, column: usize) -> impl Iterator<Item = f32> {
        let (words, halves) = block.split_at(4 * self.words() * width);
        let (words, halves): (&[u32], &[f16]) = (bytemuck::cast_slice(words), bytemuck::cast_slice(halves));
        let scale = halves[column].to_f32();
        let minimum = if self.has_minimum {
            halves[width + column].to_f32()
        } else {
            -scale * self.middle_level() as f32
        };
        (0..self.block).map(move |input| {
            let (word, shift) = self.place(input);
            scale * (words[word * width + column] >> shift & self.top_level()) as f32 + minimum
        })
    }
}

/// Rounds one row of activations into `out`.
#[inline(always)]
pub fn round_row(layout: Layout, x: &[f32], out: &mut [f32]) {
    // Adding this rounds to an integer and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Comparing bits lets a NaN win, so that it reaches the output through the scale.
    let mut largest = 0;
    for value in x {
        largest = largest.max(value.abs().to_bits());
    }
    let scale = f32::from_bits(largest.max(1e-30f32.to_bits())) / f32::from(i16::MAX);
    let (inverse, (row_scale, blocks)) = (scale.recip(), out.split_last_mut().expect("a row has a scale"));
    *row_scale = scale;
    for (values, block) in
        x.chunks_exact(layout.block).zip(blocks.chunks_exact_mut(layout.activation_words()))
    {
        let (pairs, sum) = block.split_at_mut(layout.block / 2);
        let mut total = 0;
        for (rounded, value) in bytemuck::cast_slice_mut::<_, i16>(pairs).iter_mut().zip(values) {
            *rounded = (value * inverse + ROUNDER).to_bits() as i16;
            total += i32::from(*rounded);
        }
        // In the form that the tile adds it: times a stored minimum, or as the integer sums' start.
        sum[0] = if layout.has_minimum {
            total as f32
        } else {
            bytemuck::cast(-total * layout.middle_level() as i32)
        };
    }
}

/// Adds `blocks` blocks of `x` times a panel's `weights` to `sums`, short of the rows' scales.
///
/// # Safety
/// `x` must be valid for `ROWS` rows of these blocks, and `weights` for these blocks of a whole panel.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
pub unsafe fn multiply<I: Isa, const ROWS: usize>(
    (isa, layout): (I, Layout),
    sums: &mut [[Floats<I>; MAX_TILE_VECTORS]; ROWS],
    x: Grid<f32>,
    weights: *const u8,
    blocks: usize,
    ahead: &mut Prefetch,
) {
    let (simd, vectors, pairs_per_word) = (isa.simd(), I::PANEL_VECTORS, 16 / layout.bits);
    let mask = simd.splat_u32s(layout.top_level() * 0x0001_0001);
    let x = x.rows::<ROWS>();
    for block in 0..blocks {
        let first = block * layout.activation_words();
        let words = Grid::new(
            weights.wrapping_add(block * layout.bytes() * I::PANEL_WIDTH).cast::<u32>(),
            I::PANEL_WIDTH,
        );
        let halves = Grid::new(words.at(layout.words(), 0).cast::<f16>(), I::PANEL_WIDTH);
        ahead.after_reading(layout.bytes() * I::PANEL_WIDTH);
        // SAFETY: every read lies within this block of the activations or of the panel.
        unsafe {
            let total = |row: usize| x[row].add(first + layout.block / 2).read();
            let mut dots = [[simd.splat_u32s(0); MAX_TILE_VECTORS]; ROWS];
            if !layout.has_minimum {
                for row in 0..ROWS {
                    dots[row] = [simd.splat_u32s(total(row).to_bits()); MAX_TILE_VECTORS];
                }
            }
            for word in 0..layout.words() {
                for pair in 0..pairs_per_word {
                    let mut levels = [mask; MAX_TILE_VECTORS];
                    for vector in 0..vectors {
                        let packed = words.at(word, vector * I::LANES).cast::<Pairs<I>>().read_unaligned();
                        let shifted =
                            simd.wrapping_dyn_shr_u32s(packed, simd.splat_u32s((pair * layout.bits) as u32));
                        levels[vector] = simd.and_u32s(shifted, mask);
                    }
                    for row in 0..ROWS {
                        let inputs = simd.splat_u32s(
                            x[row].add(first + word * pairs_per_word + pair).cast::<u32>().read(),
                        );
                        for vector in 0..vectors {
                            dots[row][vector] = isa.dot_integers(dots[row][vector], levels[vector], inputs);
                        }
                    }
                }
            }
            for vector in 0..vectors {
                let scales = f16::load(isa, halves.at(0, vector * I::LANES));
                for row in 0..ROWS {
                    sums[row][vector] = simd.mad(isa.to_floats(dots[row][vector]), scales, sums[row][vector]);
                }
                if layout.has_minimum {
                    let minimums = f16::load(isa, halves.at(1, vector * I::LANES));
                    for row in 0..ROWS {
                        sums[row][vector] =
                            simd.mad(simd.splat_f32s(total(row)), minimums, sums[row][vector]);
                    }
                }
            }
        }
    }
}
