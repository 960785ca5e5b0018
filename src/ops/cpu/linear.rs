//! Activations times packed weights.

use std::mem::MaybeUninit;
use std::ops::Range;

use half::{bf16, f16};

use super::isa::Isa;
use super::packed::{Format, Packed};
use super::quantized::{self, Layout};
use super::rows::map_rows;
use super::tile::{CACHE_LINE, Grid, MAX_TILE_ROWS, Prefetch, Tile, even_pieces, with_rows};
use crate::ops::{Precision, Quantization, Workers};
use crate::simd::vectorized;

/// Rows that share one pass over the weights.
const BLOCK_ROWS: usize = 96;
/// Activations that are kept in a core's cache during that pass.
const BLOCK_BYTES: usize = 256 << 10;
/// How far ahead a lone tile fetches.
const LOOKAHEAD_BYTES: usize = 1024;
const MAX_PANEL_WIDTH: usize = 64;

/// Fills all of `out` with `x` times the transposed weights.
pub fn multiply<I: Isa>(
    isa: I,
    workers: &Workers,
    x: &[f32],
    weights: &Packed,
    out: &mut [MaybeUninit<f32>],
) {
    let (inputs, rows) = (weights.inputs, x.len() / weights.inputs);
    assert!(
        weights.panel_width == I::PANEL_WIDTH
            && x.len() == rows * inputs
            && out.len() == rows * weights.outputs
    );
    let row = |index: usize| &x[index * inputs..][..inputs];
    let (rounded, row_words, step_words) = match weights.format {
        Format::Floats(Precision::Bf16) if I::DOTS_PAIRS => {
            let round = |index, out: &mut [f32]| vectorized!(isa, round_to_bf16(row(index), out));
            (Some(map_rows(workers, rows, inputs / 2, round)), inputs / 2, 1)
        }
        Format::Floats(_) => (None, inputs, 2),
        Format::Integers(quantization) => {
            let layout = Layout::of(quantization);
            let round = |index, out: &mut [f32]| match quantization {
                Quantization::Q8 => {
                    vectorized!(isa, quantized::round_row(Layout::Q8, row(index), out))
                }
                Quantization::Q4 => {
                    vectorized!(isa, quantized::round_row(Layout::Q4, row(index), out))
                }
            };
            let row_words = layout.activation_row(inputs);
            (Some(map_rows(workers, rows, row_words, round)), row_words, layout.activation_words())
        }
    };
    let product = Product {
        isa,
        x: Grid::new(rounded.as_deref().unwrap_or(x).as_ptr(), row_words),
        steps: inputs / weights.format.step().0,
        step_words,
        weights,
        out: Grid::new(out.as_mut_ptr().cast(), weights.outputs),
    };
    workers.for_ranges(weights.outputs.div_ceil(I::PANEL_WIDTH), |panels| {
        for rows in even_pieces(0..rows, BLOCK_ROWS) {
            // SAFETY: the sizes were checked above, and each panel goes to one thread.
            unsafe { product.block(rows, panels.clone()) }
        }
    });
}

#[inline(always)]
fn round_to_bf16(x: &[f32], out: &mut [f32]) {
    for (rounded, &value) in bytemuck::cast_slice_mut::<_, bf16>(out).iter_mut().zip(x) {
        *rounded = bf16::from_f32(value);
    }
}

/// The rows of one tile, which are computed for the price of reading the weights once.
pub fn tile_rows<I: Isa>(is_quantized: bool) -> usize {
    if is_quantized { quantized::TILE_ROWS } else { I::TILE_ROWS }
}

struct Product<'a, I> {
    isa: I,
    /// In f32, or else rounded to what the weights' format is multiplied with.
    x: Grid<f32>,
    /// How many [`Format::step`]s a row has, and the words of `x` in each.
    steps: usize,
    step_words: usize,
    weights: &'a Packed,
    out: Grid<f32>,
}

/// One tile's share of a product.
struct Part {
    rows: Range<usize>,
    steps: Range<usize>,
    weights: *const u8,
    ahead: Prefetch,
}

impl<I: Isa> Product<'_, I> {
    /// # Safety
    /// The rows and panels must exist, and no other thread may be working on these panels.
    unsafe fn block(&self, rows: Range<usize>, panels: Range<usize>) {
        let step_bytes = I::PANEL_WIDTH * self.weights.format.step().1;
        let tiles =
            even_pieces(rows.clone(), tile_rows::<I>(matches!(self.weights.format, Format::Integers(_))));
        for steps in even_pieces(0..self.steps, BLOCK_BYTES / (rows.len() * 4 * self.step_words)) {
            for panel in panels.clone() {
                let weights = self.weights.panel(panel)[steps.start * step_bytes..].as_ptr();
                for (index, rows) in tiles.clone().enumerate() {
                    // Several tiles each fetch their share of the next panel, so that the memory
                    // is as busy under the last of them as under the first.
                    let distance = match tiles.len() {
                        1 => LOOKAHEAD_BYTES,
                        count => (self.steps + index * steps.len() / count) * step_bytes,
                    };
                    let ahead = Prefetch::new(weights.wrapping_add(distance), tiles.len());
                    // SAFETY: the caller's promise.
                    unsafe { self.part(&Part { rows, steps: steps.clone(), weights, ahead }, panel) }
                }
            }
        }
    }

    /// # Safety
    /// As for `block`; earlier steps of the same rows and panel must be done.
    #[inline(always)]
    unsafe fn part(&self, part: &Part, panel: usize) {
        let out = self.out.from(part.rows.start, panel * I::PANEL_WIDTH);
        let columns = self.weights.outputs - panel * I::PANEL_WIDTH;
        // SAFETY: a whole tile is written only where the output has room for one.
        unsafe {
            if columns >= I::PANEL_WIDTH {
                return self.tile(part, out);
            }
            let mut spare = [0.0; MAX_TILE_ROWS * MAX_PANEL_WIDTH];
            let spare = Grid::new(spare.as_mut_ptr(), I::PANEL_WIDTH);
            let copy = |from: Grid<f32>, to: Grid<f32>| {
                (0..part.rows.len())
                    .for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns));
            };
            copy(out, spare);
            self.tile(part, spare);
            copy(spare, out);
        }
    }

    /// # Safety
    /// As for `part`; `out` must have room for a whole tile.
    unsafe fn tile(&self, part: &Part, out: Grid<f32>) {
        let Part { rows, steps, weights, ahead } = part;
        // The stores at the end would otherwise wait for these lines, and hold up the next tile.
        (0..rows.len()).for_each(|row| {
            Prefetch::new(out.at(row, CACHE_LINE / 4 - 1), 1).after_reading(4 * I::PANEL_WIDTH)
        });
        let (isa, x, depth) = (self.isa, self.x.from(rows.start, steps.start * self.step_words), steps.len());
        macro_rules! accumulate {
            (|$tile:ident| $add:expr $(, $counts:literal)*) => {
                // SAFETY: the caller's promise; panels are padded to their full width.
                with_rows!(rows.len(), ROWS => vectorized!(isa, unsafe {
                    let mut $tile = Tile::<I, ROWS>::zero(isa, I::PANEL_VECTORS);
                    if steps.start > 0 {
                        $tile.load(out);
                    }
                    $add;
                    $tile.store(out);
                }) $(, $counts)*)
            };
        }
        macro_rules! accumulate_integers {
            ($layout:expr) => {
                accumulate!(
                    |tile| {
                        quantized::multiply((isa, $layout), &mut tile.sums, x, *weights, depth, *ahead);
                        if steps.end == self.steps {
                            tile.scale_rows(x.from(0, depth * self.step_words));
                        }
                    },
                    1,
                    2,
                    3,
                    4
                )
            };
        }
        // Made inside each tile, where its stride is then a constant.
        let panel = || Grid::new(*weights, I::PANEL_WIDTH);
        match self.weights.format {
            Format::Floats(Precision::Bf16) if I::DOTS_PAIRS => {
                accumulate!(|tile| tile.dot_pairs(x.cast(), panel().cast(), depth, *ahead))
            }
            Format::Floats(Precision::Bf16) => {
                accumulate!(|tile| tile.multiply_pairs(x, panel().cast(), depth, *ahead))
            }
            Format::Floats(Precision::F16) => {
                accumulate!(|tile| tile.multiply(x, panel().cast::<f16>(), 2 * depth, *ahead))
            }
            Format::Floats(Precision::F32) => {
                accumulate!(|tile| tile.multiply(x, panel().cast::<f32>(), 2 * depth, *ahead))
            }
            Format::Integers(Quantization::Q8) => accumulate_integers!(Layout::Q8),
            Format::Integers(Quantization::Q4) => accumulate_integers!(Layout::Q4),
        }
    }
}
