//! Activations times packed weights.

use std::mem::MaybeUninit;
use std::ops::Range;

use half::{bf16, f16};

use super::isa::Isa;
use super::packed::Packed;
use super::rows::map_rows;
use super::tile::{Grid, MAX_TILE_ROWS, Prefetch, Tile, even_pieces, with_rows};
use crate::ops::{Precision, Workers};
use crate::simd::vectorized;

/// Rows that share one pass over the weights.
const BLOCK_ROWS: usize = 96;
/// Activations that are kept in a core's cache during that pass.
const BLOCK_BYTES: usize = 256 << 10;
/// How far ahead a lone tile fetches.
const LOOKAHEAD_BYTES: usize = 2048;
const MAX_PANEL_WIDTH: usize = 64;

/// Fills all of `out` with `x` times the transposed weights.
pub fn multiply<I: Isa>(
    isa: I,
    workers: &Workers,
    x: &[f32],
    weights: &Packed,
    out: &mut [MaybeUninit<f32>],
) {
    let rows = x.len() / weights.inputs;
    assert!(weights.panel_width == I::PANEL_WIDTH && x.len() == rows * weights.inputs);
    assert!(out.len() == rows * weights.outputs);
    let rounded = (I::DOTS_PAIRS && weights.precision == Precision::Bf16)
        .then(|| round(isa, workers, x, weights.inputs));
    let product = Product {
        isa,
        x: rounded
            .as_ref()
            .map_or(Grid::new(x.as_ptr(), weights.inputs), |x| Grid::new(x.as_ptr(), weights.inputs / 2)),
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

/// `x` in bf16, two numbers to an element.
fn round<I: Isa>(isa: I, workers: &Workers, x: &[f32], width: usize) -> Vec<f32> {
    map_rows(workers, x.len() / width, width / 2, |row, out| {
        let pairs = bytemuck::cast_slice_mut::<_, bf16>(out).iter_mut().zip(&x[row * width..][..width]);
        vectorized!(isa, pairs.for_each(|(rounded, &value)| *rounded = bf16::from_f32(value)));
    })
}

struct Product<'a, I> {
    isa: I,
    /// In f32, or in bf16 pairs where the instruction set multiplies those.
    x: Grid<f32>,
    weights: &'a Packed,
    out: Grid<f32>,
}

/// One tile's share of a product.
struct Part {
    rows: Range<usize>,
    /// Pairs of inputs.
    pairs: Range<usize>,
    weights: *const u8,
    ahead: Prefetch,
}

impl<I: Isa> Product<'_, I> {
    /// # Safety
    /// The rows and panels must exist, and no other thread may be working on these panels.
    unsafe fn block(&self, rows: Range<usize>, panels: Range<usize>) {
        let pair_bytes = 2 * I::PANEL_WIDTH * self.weights.precision.bytes();
        let panel_bytes = self.weights.inputs / 2 * pair_bytes;
        let tiles = even_pieces(rows.clone(), I::TILE_ROWS).len();
        let most_pairs = BLOCK_BYTES / (rows.len() * 2 * size_of::<f32>());
        for pairs in even_pieces(0..self.weights.inputs / 2, most_pairs) {
            for panel in panels.clone() {
                let weights = self.weights.panels.as_slice::<u8>()
                    [panel * panel_bytes + pairs.start * pair_bytes..]
                    .as_ptr();
                for (index, rows) in even_pieces(rows.clone(), I::TILE_ROWS).enumerate() {
                    // Several tiles each fetch their share of the next panel, so that the memory
                    // is as busy under the last of them as under the first.
                    let distance = match tiles {
                        1 => LOOKAHEAD_BYTES,
                        _ => panel_bytes + index * pairs.len() * pair_bytes / tiles,
                    };
                    let ahead = Prefetch::new(weights.wrapping_add(distance), tiles);
                    // SAFETY: the caller's promise.
                    unsafe { self.part(&Part { rows, pairs: pairs.clone(), weights, ahead }, panel) }
                }
            }
        }
    }

    /// # Safety
    /// As for `block`; earlier pairs of the same rows and panel must be done.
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
        let Part { rows, pairs, weights, ahead } = part;
        let x = self.x.from(rows.start, 2 * pairs.start);
        macro_rules! accumulate {
            ($method:ident, $left:expr, $element:ty, $depth:expr) => {
                // SAFETY: the caller's promise; panels are padded to their full width.
                with_rows!(rows.len(), ROWS => vectorized!(self.isa, unsafe {
                    let mut tile = Tile::<I, ROWS>::zero(self.isa, I::PANEL_VECTORS);
                    if pairs.start > 0 {
                        tile.load(out);
                    }
                    tile.$method($left, Grid::<$element>::new(weights.cast(), I::PANEL_WIDTH), $depth, *ahead);
                    tile.store(out);
                }))
            };
        }
        match self.weights.precision {
            Precision::Bf16 if I::DOTS_PAIRS => {
                let x = Grid::new(self.x.at(rows.start, pairs.start).cast(), self.weights.inputs / 2);
                accumulate!(dot_pairs, x, u32, pairs.len());
            }
            Precision::Bf16 => accumulate!(multiply_pairs, x, u32, pairs.len()),
            Precision::F16 => accumulate!(multiply, x, f16, 2 * pairs.len()),
            Precision::F32 => accumulate!(multiply, x, f32, 2 * pairs.len()),
        }
    }
}
