//! Activations times packed weights.

use std::mem::MaybeUninit;
use std::ops::Range;

use half::f16;

use super::isa::Isa;
use super::layout::BLOCK;
use super::packed::{Format, Packed, Panels};
use super::quantized::{self, ROUNDED_WORDS};
use super::rows::map_rows;
use super::shorts;
use super::tile::{CACHE_LINE, Grid, MAX_TILE_ROWS, Prefetch, Tile, even_pieces, with_rows};
use crate::ops::{Precision, Workers};
use crate::simd::vectorized;

/// How far ahead a lone tile fetches; with bytes, for each of its rows.
const LOOKAHEAD_BYTES: usize = 1024;
/// The same for integers of under 8 bits, whatever the rows.
const PACKED_LOOKAHEAD_BYTES: usize = 4096;
/// The same for two streams of 16-bit integers. Their loop is so short that the core reads ahead by
/// itself, and fetching further costs a sixth of the bandwidth.
const SHORTS_LOOKAHEAD_BYTES: usize = 256;
/// Inputs that two streams take turns at.
const TURN_INPUTS: usize = 8;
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
    assert!(x.len() == rows * inputs && out.len() == rows * weights.outputs);
    let out = Grid::new(out.as_mut_ptr().cast(), weights.outputs);
    for (first, panels) in weights.parts() {
        // SAFETY: the parts' outputs add up to those of the whole.
        unsafe { multiply_part(isa, workers, x, panels, out.from(0, first)) }
    }
}

/// # Safety
/// `out` must be valid for writing the product.
unsafe fn multiply_part<I: Isa>(isa: I, workers: &Workers, x: &[f32], weights: &Panels, out: Grid<f32>) {
    let (inputs, rows) = (weights.inputs, x.len() / weights.inputs);
    assert!(weights.width == I::PANEL_WIDTH);
    let row = |index: usize| &x[index * inputs..][..inputs];
    let (rounded, row_words, step_words) = match weights.format {
        Format::Shorts(chunk) => {
            let round =
                |index, out: &mut _| vectorized!(isa, shorts::round_row(isa.simd(), row(index), chunk, out));
            let words = inputs / chunk * (chunk / 2 + 1);
            (Some(map_rows(workers, rows, words, round)), words, chunk / 2 + 1)
        }
        Format::Floats(_) => (None, inputs, 2),
        Format::Integers(layout) => {
            let round = |index, out: &mut [f32]| vectorized!(isa, quantized::round_row(row(index), out));
            let words = |inputs| inputs / BLOCK * ROUNDED_WORDS;
            (Some(map_rows(workers, rows, words(inputs), round)), words(inputs), words(layout.inputs()))
        }
    };
    let product = Product {
        isa,
        x: Grid::new(rounded.as_deref().unwrap_or(x).as_ptr(), row_words),
        steps: inputs / weights.format.step().0,
        step_words,
        weights,
        out,
    };
    workers.for_ranges(weights.outputs.div_ceil(I::PANEL_WIDTH), |panels| {
        for rows in even_pieces(0..rows, I::BLOCK_ROWS) {
            // SAFETY: the caller's promise, and each panel goes to one thread.
            unsafe { product.block(rows, panels.clone()) }
        }
    });
}

/// The rows of one tile, which are computed for the price of reading the weights once.
pub fn tile_rows<I: Isa>(is_quantized: bool) -> usize {
    if is_quantized { I::INTEGER_ROWS } else { I::TILE_ROWS }
}

struct Product<'a, I> {
    isa: I,
    /// In f32, or else rounded to what the weights' format is multiplied with.
    x: Grid<f32>,
    /// How many [`Format::step`]s a row has, and the words of `x` in each.
    steps: usize,
    step_words: usize,
    weights: &'a Panels,
    out: Grid<f32>,
}

/// One tile's share of a product, in each of `STREAMS` panels.
struct Part<const STREAMS: usize> {
    rows: Range<usize>,
    steps: Range<usize>,
    /// From the first of the steps on.
    weights: [*const u8; STREAMS],
    ahead: [Prefetch; STREAMS],
    out: [Grid<f32>; STREAMS],
}

impl<I: Isa> Product<'_, I> {
    /// # Safety
    /// The rows and panels must exist, and no other thread may be working on these panels.
    unsafe fn block(&self, rows: Range<usize>, mut panels: Range<usize>) {
        // SAFETY: the caller's promise.
        panels.start += unsafe { self.in_two_streams(&rows, &panels) };
        let step_bytes = I::PANEL_WIDTH * self.weights.format.step().1;
        let is_quantized = matches!(self.weights.format, Format::Integers(_));
        let tiles = even_pieces(rows.clone(), tile_rows::<I>(is_quantized));
        for steps in even_pieces(0..self.steps, I::BLOCK_BYTES / (rows.len() * 4 * self.step_words)) {
            for panel in panels.clone() {
                let weights = self.weights.panel(panel)[steps.start * step_bytes..].as_ptr();
                for (index, rows) in tiles.clone().enumerate() {
                    // Several tiles each fetch their share of the next panel, so that the memory
                    // is as busy under the last of them as under the first.
                    let distance = match (tiles.len(), self.weights.format) {
                        (1, Format::Integers(layout)) if layout.bits < 8 => PACKED_LOOKAHEAD_BYTES,
                        (1, Format::Integers(_)) => LOOKAHEAD_BYTES * rows.len(),
                        (1, _) => LOOKAHEAD_BYTES,
                        (count, _) => (self.steps + index * steps.len() / count) * step_bytes,
                    };
                    let ahead = [Prefetch::new(weights.wrapping_add(distance), tiles.len())];
                    let out = [self.out.from(rows.start, panel * I::PANEL_WIDTH)];
                    let part = Part { rows, steps: steps.clone(), weights: [weights], ahead, out };
                    // SAFETY: the caller's promise.
                    unsafe { self.part(part, self.weights.outputs - panel * I::PANEL_WIDTH) }
                }
            }
        }
    }

    /// For so few rows that two tiles fit in the registers, works through both halves of the panels
    /// at once: with narrow loads, a core reads two streams faster than one.
    /// Returns how many panels that took care of.
    ///
    /// # Safety
    /// As for `block`.
    unsafe fn in_two_streams(&self, rows: &Range<usize>, panels: &Range<usize>) -> usize {
        // Unpacking narrower integers spaces their loads out, and then one stream is as fast.
        let is_packed = matches!(self.weights.format, Format::Integers(layout) if layout.bits < 8);
        let is_faster = !I::FETCHES_FAR && !is_packed;
        if !is_faster || rows.len() > 2 || !self.weights.inputs.is_multiple_of(TURN_INPUTS) {
            return 0;
        }
        let half = panels.end.min(self.weights.outputs / I::PANEL_WIDTH).saturating_sub(panels.start) / 2;
        let is_shorts = matches!(self.weights.format, Format::Shorts(_));
        let distance = if is_shorts { SHORTS_LOOKAHEAD_BYTES } else { LOOKAHEAD_BYTES };
        for first in panels.start..panels.start + half {
            let weights = [first, first + half].map(|panel| self.weights.panel(panel).as_ptr());
            let ahead = weights.map(|weights| Prefetch::new(weights.wrapping_add(distance), 1));
            let out = [first, first + half].map(|panel| self.out.from(rows.start, panel * I::PANEL_WIDTH));
            let part = Part { rows: rows.clone(), steps: 0..self.steps, weights, ahead, out };
            // SAFETY: the caller's promise; these panels are whole.
            unsafe { self.tiles(&part) }
        }
        2 * half
    }

    /// # Safety
    /// As for `block`; earlier steps of the same rows and panel must be done, and the output must
    /// have `columns` from the part's corner on.
    #[inline(always)]
    unsafe fn part(&self, part: Part<1>, columns: usize) {
        // SAFETY: a whole tile is written only where the output has room for one.
        unsafe {
            if columns >= I::PANEL_WIDTH {
                return self.tiles(&part);
            }
            let mut spare = [0.0; MAX_TILE_ROWS * MAX_PANEL_WIDTH];
            let (rows, [out], spare) =
                (part.rows.len(), part.out, Grid::new(spare.as_mut_ptr(), I::PANEL_WIDTH));
            let copy = |from: Grid<f32>, to: Grid<f32>| {
                (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns))
            };
            copy(out, spare);
            self.tiles(&Part { out: [spare], ..part });
            copy(spare, out);
        }
    }

    /// # Safety
    /// As for `part`; each output must have room for a whole tile.
    unsafe fn tiles<const STREAMS: usize>(&self, part: &Part<STREAMS>) {
        // SAFETY: the caller's promise. The condition keeps tiles that never run from being compiled.
        with_rows!(part.rows.len(), ROWS => unsafe {
            assert!(STREAMS == 1 || ROWS <= 2);
            if const { STREAMS == 1 || ROWS <= 2 && !I::FETCHES_FAR } {
                self.tiles_of::<ROWS, STREAMS>(part);
            }
        });
    }

    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn tiles_of<const ROWS: usize, const STREAMS: usize>(&self, part: &Part<STREAMS>) {
        macro_rules! in_format {
            ($format:expr, $bits:literal) => {
                // SAFETY: the caller's promise.
                vectorized!(self.isa, unsafe { self.accumulate::<ROWS, STREAMS, $bits>($format, part) })
            };
        }
        match self.weights.format {
            Format::Floats(Precision::Bf16) => in_format!(Format::Floats(Precision::Bf16), 0),
            Format::Floats(Precision::F16) => in_format!(Format::Floats(Precision::F16), 0),
            Format::Floats(Precision::F32) => in_format!(Format::Floats(Precision::F32), 0),
            Format::Shorts(chunk) if const { I::PREFERS_SHORTS } => {
                in_format!(Format::Shorts(chunk), 0)
            }
            Format::Integers(layout) if const { ROWS <= I::INTEGER_ROWS } => match layout.bits {
                4 if const { STREAMS == 1 } => in_format!(Format::Integers(layout), 4),
                5 if const { STREAMS == 1 } => in_format!(Format::Integers(layout), 5),
                6 if const { STREAMS == 1 } => in_format!(Format::Integers(layout), 6),
                _ => in_format!(Format::Integers(layout), 8),
            },
            _ => unreachable!("a tile of {ROWS} rows of integers"),
        }
    }

    /// `format` is the weights' own, as a constant, so that each gets a loop of its own. `BITS` is
    /// that of integer weights, and 0 for floats.
    ///
    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize, const STREAMS: usize, const BITS: usize>(
        &self,
        format: Format,
        part: &Part<STREAMS>,
    ) {
        let (x, depth) = (self.x.from(part.rows.start, part.steps.start * self.step_words), part.steps.len());
        // Named, and not in an array, which the compiler would keep in memory.
        let (mut first_ahead, mut last_ahead) = (part.ahead[0], part.ahead[STREAMS - 1]);
        // SAFETY: the caller's promise; panels are padded to their full width.
        unsafe {
            let mut first = self.open::<ROWS>(part.out[0], part.steps.start);
            if const { STREAMS == 1 } {
                self.add::<ROWS, BITS>(format, &mut first, x, part.weights[0], (0, depth), &mut first_ahead);
            } else if let Format::Shorts(chunk) = format {
                let mut last = self.open::<ROWS>(part.out[STREAMS - 1], part.steps.start);
                let panel = |stream: usize| Grid::new(part.weights[stream].cast(), I::PANEL_WIDTH);
                shorts::multiply_two::<I, ROWS>(
                    (self.isa, chunk),
                    x,
                    depth,
                    (&mut first.sums, panel(0), &mut first_ahead),
                    (&mut last.sums, panel(STREAMS - 1), &mut last_ahead),
                );
                last.store(part.out[STREAMS - 1]);
            } else {
                let mut last = self.open::<ROWS>(part.out[STREAMS - 1], part.steps.start);
                let turn = TURN_INPUTS.div_ceil(format.step().0);
                for index in 0..depth / turn {
                    self.add::<ROWS, BITS>(
                        format,
                        &mut first,
                        x,
                        part.weights[0],
                        (index * turn, turn),
                        &mut first_ahead,
                    );
                    self.add::<ROWS, BITS>(
                        format,
                        &mut last,
                        x,
                        part.weights[STREAMS - 1],
                        (index * turn, turn),
                        &mut last_ahead,
                    );
                }
                last.store(part.out[STREAMS - 1]);
            }
            first.store(part.out[0]);
        }
    }

    /// A tile with the sums of the steps before `first_step`.
    ///
    /// # Safety
    /// `out` must have room for the tile.
    #[inline(always)]
    unsafe fn open<const ROWS: usize>(&self, out: Grid<f32>, first_step: usize) -> Tile<I, ROWS> {
        // The stores at the end would otherwise wait for these lines, and hold up the next tile.
        for row in 0..ROWS {
            Prefetch::new(out.at(row, CACHE_LINE / 4 - 1), 1).after_reading::<I>(4 * I::PANEL_WIDTH);
        }
        let mut tile = Tile::zero(self.isa, I::PANEL_VECTORS);
        if first_step > 0 {
            // SAFETY: the caller's promise.
            unsafe { tile.load(out) };
        }
        tile
    }

    /// Adds `steps` steps from number `first` on, counted from `x` and from `weights`.
    ///
    /// # Safety
    /// Both must be valid that far.
    #[inline(always)]
    unsafe fn add<const ROWS: usize, const BITS: usize>(
        &self,
        format: Format,
        tile: &mut Tile<I, ROWS>,
        x: Grid<f32>,
        weights: *const u8,
        (first, steps): (usize, usize),
        ahead: &mut Prefetch,
    ) {
        let x = x.from(0, first * self.step_words);
        let panel = Grid::new(weights.wrapping_add(first * I::PANEL_WIDTH * format.step().1), I::PANEL_WIDTH);
        // SAFETY: the caller's promise.
        unsafe {
            match format {
                Format::Integers(layout) if const { BITS > 0 } => {
                    let (sums, weights) = (&mut tile.sums, panel.at(0, 0));
                    quantized::multiply::<I, ROWS, BITS>((self.isa, layout), sums, x, weights, steps, ahead)
                }
                _ if const { BITS > 0 } => {}
                Format::Shorts(chunk) => {
                    shorts::multiply((self.isa, chunk), &mut tile.sums, x, panel.cast(), steps, ahead)
                }
                Format::Floats(Precision::Bf16) => tile.multiply_pairs(x, panel.cast(), steps, ahead),
                Format::Floats(Precision::F16) => tile.multiply(x, panel.cast::<f16>(), 2 * steps, ahead),
                _ => tile.multiply(x, panel.cast::<f32>(), 2 * steps, ahead),
            }
        }
    }
}
