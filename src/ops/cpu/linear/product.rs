//! The product with weights in floats, 16-bit integers or single blocks.
//!
//! A thread cuts its work into blocks that fit its cache, and those into [tiles](crate::ops::cpu::tile).
//! A *stream* is one panel that is being read; with one or two rows, a thread may read two at once.

use std::ops::Range;

use half::f16;

use crate::ops::Precision;
use crate::ops::cache_line::{Aligned, CACHE_LINE, prefers_prefetching_once};
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::tile::codes::{Codes, Fp4, NonLinear, Plain};
use crate::ops::cpu::tile::float::Tile;
use crate::ops::cpu::tile::{
    Grid, Lookahead, MAX_PANEL_WIDTH, MAX_TILE_ROWS, Prefetch, int16, quantized, split_evenly, tile_rows,
    with_rows,
};
use crate::ops::cpu::weights::layout::Codebook;
use crate::ops::cpu::weights::packed::{Format, Panels};
use crate::simd::vectorized;

/// How far ahead to prefetch, for each row, when one tile covers all the rows and does not bypass the larger
/// caches. The more rows, the less the core reads ahead by itself.
const LOOKAHEAD_BYTES: usize = 1024;
/// Two streams each prefetch as for one row, but less with 16-bit integers. Their loop is so short that the core
/// reads ahead by itself, and fetching further costs a sixth of the bandwidth.
const INT16_LOOKAHEAD_BYTES: usize = 256;
/// The inputs that one of two streams takes before it is the turn of the other.
const TURN_INPUTS: usize = 8;

/// Computes these panels for `rows` rows of `x`, whose groups of inputs have `group_words` words each.
///
/// # Safety
/// The rows and panels must exist in `x` and `out`, and no other thread may be working on these panels.
pub unsafe fn multiply<I: Isa>(
    isa: I,
    (x, rows, group_words): (Grid<f32>, usize, usize),
    weights: &Panels,
    panels: Range<usize>,
    out: Grid<f32>,
) {
    let product =
        Product { isa, x, groups: weights.inputs / weights.format.group().0, group_words, weights, out };
    for rows in split_evenly(0..rows, I::BLOCK_ROWS) {
        // SAFETY: the caller's promise.
        unsafe { product.block(rows, panels.clone()) }
    }
}

struct Product<'a, I> {
    isa: I,
    /// In f32, or else rounded to what the weights' format is multiplied with.
    x: Grid<f32>,
    /// How many groups of inputs a row has (see [`Format::group`]), and the words of `x` in each.
    groups: usize,
    group_words: usize,
    weights: &'a Panels,
    out: Grid<f32>,
}

/// One tile's share of a product, in each of `STREAMS` panels.
struct TileJob<const STREAMS: usize> {
    rows: Range<usize>,
    groups: Range<usize>,
    /// From the first of the groups on.
    weights: [*const u8; STREAMS],
    ahead: [Prefetch; STREAMS],
    out: [Grid<f32>; STREAMS],
}

impl<I: Isa> Product<'_, I> {
    /// Computes these rows of these panels.
    ///
    /// # Safety
    /// The rows and panels must exist, and no other thread may be working on these panels.
    unsafe fn block(&self, rows: Range<usize>, mut panels: Range<usize>) {
        // SAFETY: the caller's promise.
        panels.start += unsafe { self.in_two_streams(&rows, &panels) };
        if panels.is_empty() {
            return;
        }
        let group_bytes = I::PANEL_WIDTH * self.weights.format.group().1;
        for groups in split_evenly(0..self.groups, I::BLOCK_BYTES / (rows.len() * 4 * self.group_words)) {
            // Once for all the panels, since it takes several divisions.
            let plan = self.plan(rows.clone(), groups.len());
            for panel in panels.clone() {
                let weights = self.weights.panel(panel)[groups.start * group_bytes..].as_ptr();
                for (rows, ahead) in plan.iter().cloned() {
                    let ahead = [ahead.of(weights)];
                    let out = [self.out.from(rows.start, panel * I::PANEL_WIDTH)];
                    let job = TileJob { rows, groups: groups.clone(), weights: [weights], ahead, out };
                    // SAFETY: the caller's promise.
                    unsafe { self.run(job, self.weights.outputs - panel * I::PANEL_WIDTH) }
                }
            }
        }
    }

    /// Cuts these rows into tiles, which each take `depth` groups of a panel, and says how each prefetches.
    fn plan(&self, rows: Range<usize>, depth: usize) -> Vec<(Range<usize>, Lookahead)> {
        let format = self.weights.format;
        let tiles = split_evenly(rows, tile_rows::<I>(matches!(format, Format::Quantized(_))));
        let (count, group_bytes) = (tiles.len(), I::PANEL_WIDTH * format.group().1);
        let ahead = |index: usize, rows: usize| match format {
            // Each of several tiles prefetches its share of the next panel, so that the memory
            // is as busy during the last of them as during the first.
            _ if count > 1 => Lookahead::new((self.groups + index * depth / count) * group_bytes, count),
            // With narrow loads, bypassing the larger caches gains next to nothing.
            _ if I::LANES >= 16 && prefers_prefetching_once() => Lookahead::alone(true),
            Format::Quantized(layout) if layout.bits < 8 => Lookahead::new(I::SUB_BYTE_LOOKAHEAD_BYTES, 1),
            _ => Lookahead::new(LOOKAHEAD_BYTES * rows, 1),
        };
        tiles.enumerate().map(|(index, rows)| (rows.clone(), ahead(index, rows.len()))).collect()
    }

    /// For so few rows that two tiles fit in the registers, works through both halves of the panels
    /// at once: with narrow loads, a core reads two streams faster than one.
    /// Returns how many panels that took care of.
    ///
    /// # Safety
    /// As for `block`.
    unsafe fn in_two_streams(&self, rows: &Range<usize>, panels: &Range<usize>) -> usize {
        // Unpacking narrower integers spaces their loads out, and then one stream is as fast.
        let is_sub_byte = matches!(self.weights.format, Format::Quantized(layout) if layout.bits < 8);
        let is_faster = !I::PREFETCHES_TO_L2 && !is_sub_byte;
        if !is_faster || rows.len() > 2 || !self.weights.inputs.is_multiple_of(TURN_INPUTS) {
            return 0;
        }
        let half = panels.end.min(self.weights.outputs / I::PANEL_WIDTH).saturating_sub(panels.start) / 2;
        let is_int16 = matches!(self.weights.format, Format::Int16(_));
        let distance = if is_int16 { INT16_LOOKAHEAD_BYTES } else { LOOKAHEAD_BYTES };
        for first in panels.start..panels.start + half {
            let weights = [first, first + half].map(|panel| self.weights.panel(panel).as_ptr());
            let ahead = weights.map(|weights| Lookahead::new(distance, 1).of(weights));
            let out = [first, first + half].map(|panel| self.out.from(rows.start, panel * I::PANEL_WIDTH));
            let job = TileJob { rows: rows.clone(), groups: 0..self.groups, weights, ahead, out };
            // SAFETY: the caller's promise; these panels are whole.
            unsafe { self.tiles(&job) }
        }
        2 * half
    }

    /// Runs one tile. One that would overhang the last output works in a spare buffer.
    ///
    /// # Safety
    /// As for `block`; earlier groups of the same rows and panel must be done, and the output must
    /// have `columns` from the job's corner on.
    #[inline(always)]
    unsafe fn run(&self, job: TileJob<1>, columns: usize) {
        // SAFETY: a whole tile is written only where the output has room for one.
        unsafe {
            if columns >= I::PANEL_WIDTH {
                return self.tiles(&job);
            }
            let mut spare = [0.0; MAX_TILE_ROWS * MAX_PANEL_WIDTH];
            let (rows, [out], spare) =
                (job.rows.len(), job.out, Grid::new(spare.as_mut_ptr(), I::PANEL_WIDTH));
            let copy = |from: Grid<f32>, to: Grid<f32>| {
                (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns))
            };
            copy(out, spare);
            self.tiles(&TileJob { out: [spare], ..job });
            copy(spare, out);
        }
    }

    /// # Safety
    /// As for `run`; each output must have room for a whole tile.
    unsafe fn tiles<const STREAMS: usize>(&self, job: &TileJob<STREAMS>) {
        // SAFETY: the caller's promise. The condition keeps tiles that never run from being compiled.
        with_rows!(job.rows.len(), ROWS => unsafe {
            assert!(STREAMS == 1 || ROWS <= 2);
            if const { STREAMS == 1 || ROWS <= 2 && !I::PREFETCHES_TO_L2 } {
                self.tiles_of::<ROWS, STREAMS>(job);
            }
        });
    }

    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn tiles_of<const ROWS: usize, const STREAMS: usize>(&self, job: &TileJob<STREAMS>) {
        macro_rules! in_format {
            ($format:expr, $codes:ty) => {
                // SAFETY: the caller's promise.
                vectorized!(self.isa, unsafe { self.accumulate::<ROWS, STREAMS, $codes>($format, job) })
            };
        }
        match self.weights.format {
            Format::Floats(Precision::Bf16) => in_format!(Format::Floats(Precision::Bf16), Plain<0>),
            Format::Floats(Precision::F16) => in_format!(Format::Floats(Precision::F16), Plain<0>),
            Format::Floats(Precision::F32) => in_format!(Format::Floats(Precision::F32), Plain<0>),
            Format::Int16(group) => {
                in_format!(Format::Int16(group), Plain<0>)
            }
            Format::Quantized(layout) if const { ROWS <= I::QUANTIZED_ROWS } => match layout.bits {
                4 if const { STREAMS == 1 } && layout.codebook == Some(Codebook::NonLinear) => {
                    in_format!(Format::Quantized(layout), NonLinear)
                }
                4 if const { STREAMS == 1 } && layout.codebook == Some(Codebook::Fp4) => {
                    in_format!(Format::Quantized(layout), Fp4)
                }
                4 if const { STREAMS == 1 } => in_format!(Format::Quantized(layout), Plain<4>),
                5 if const { STREAMS == 1 } => in_format!(Format::Quantized(layout), Plain<5>),
                _ => in_format!(Format::Quantized(layout), Plain<8>),
            },
            _ => unreachable!("a tile of {ROWS} rows of quantized weights"),
        }
    }

    /// `format` is the weights' own, as a constant, so that each gets a loop of its own. `C` is
    /// the codes of quantized weights, and has no bits for the others.
    ///
    /// # Safety
    /// As for `tiles`.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize, const STREAMS: usize, C: Codes>(
        &self,
        format: Format,
        job: &TileJob<STREAMS>,
    ) {
        // This aligns the stack. Vectors that the compiler spills would otherwise straddle two cache lines.
        std::hint::black_box(&mut Aligned(0u8));
        let (x, depth) = (self.x.from(job.rows.start, job.groups.start * self.group_words), job.groups.len());
        // Named, and not in an array, which the compiler would keep in memory.
        let (mut first_ahead, mut last_ahead) = (job.ahead[0], job.ahead[STREAMS - 1]);
        // SAFETY: the caller's promise; panels are padded to their full width.
        unsafe {
            let mut first = self.open::<ROWS>(job.out[0], job.groups.start);
            if const { STREAMS == 1 } {
                self.add::<ROWS, C>(format, &mut first, x, job.weights[0], (0, depth), &mut first_ahead);
            } else if let Format::Int16(group) = format {
                let mut last = self.open::<ROWS>(job.out[STREAMS - 1], job.groups.start);
                let panel = |stream: usize| Grid::new(job.weights[stream].cast(), I::PANEL_WIDTH);
                int16::multiply_two::<I, ROWS>(
                    (self.isa, group),
                    x,
                    depth,
                    (&mut first.sums, panel(0), &mut first_ahead),
                    (&mut last.sums, panel(STREAMS - 1), &mut last_ahead),
                );
                last.store(job.out[STREAMS - 1]);
            } else {
                let mut last = self.open::<ROWS>(job.out[STREAMS - 1], job.groups.start);
                let turn = TURN_INPUTS.div_ceil(format.group().0);
                for index in 0..depth / turn {
                    self.add::<ROWS, C>(
                        format,
                        &mut first,
                        x,
                        job.weights[0],
                        (index * turn, turn),
                        &mut first_ahead,
                    );
                    self.add::<ROWS, C>(
                        format,
                        &mut last,
                        x,
                        job.weights[STREAMS - 1],
                        (index * turn, turn),
                        &mut last_ahead,
                    );
                }
                last.store(job.out[STREAMS - 1]);
            }
            first.store(job.out[0]);
        }
    }

    /// A tile with the sums of the groups before `first_group`.
    ///
    /// # Safety
    /// `out` must have room for the tile.
    #[inline(always)]
    unsafe fn open<const ROWS: usize>(&self, out: Grid<f32>, first_group: usize) -> Tile<I, ROWS> {
        // The stores at the end would otherwise wait for these lines, and hold up the next tile.
        for row in 0..ROWS {
            Prefetch::new(out.at(row, CACHE_LINE / 4 - 1), 1).after_reading::<I>(4 * I::PANEL_WIDTH);
        }
        let mut tile = Tile::zero(self.isa, I::PANEL_VECTORS);
        if first_group > 0 {
            // SAFETY: the caller's promise.
            unsafe { tile.load(out) };
        }
        tile
    }

    /// Adds `groups` groups from number `first` on, counted from `x` and from `weights`.
    ///
    /// # Safety
    /// Both must be valid that far.
    #[inline(always)]
    unsafe fn add<const ROWS: usize, C: Codes>(
        &self,
        format: Format,
        tile: &mut Tile<I, ROWS>,
        x: Grid<f32>,
        weights: *const u8,
        (first, groups): (usize, usize),
        ahead: &mut Prefetch,
    ) {
        let x = x.from(0, first * self.group_words);
        let panel =
            Grid::new(weights.wrapping_add(first * I::PANEL_WIDTH * format.group().1), I::PANEL_WIDTH);
        // SAFETY: the caller's promise.
        unsafe {
            match format {
                Format::Quantized(layout) if const { C::BITS > 0 } => {
                    let (sums, weights) = (&mut tile.sums, panel.at(0, 0));
                    quantized::multiply::<I, ROWS, C>((self.isa, layout), sums, x, weights, groups, ahead)
                }
                _ if const { C::BITS > 0 } => {}
                Format::Int16(group) => {
                    int16::multiply((self.isa, group), &mut tile.sums, x, panel.cast(), groups, ahead)
                }
                Format::Floats(Precision::Bf16) => tile.multiply_pairs(x, panel.cast(), groups, ahead),
                Format::Floats(Precision::F16) => tile.multiply(x, panel.cast::<f16>(), 2 * groups, ahead),
                _ => tile.multiply(x, panel.cast::<f32>(), 2 * groups, ahead),
            }
        }
    }
}
