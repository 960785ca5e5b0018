//! The product with weights in super-blocks.
//!
//! A panel is taken a super-block at a time, through all the rows, so that it is unpacked only once.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::ops::cache_line::{Aligned, prefers_prefetching_once};
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::tile::codes::{Codes, NonLinear, Plain};
use crate::ops::cpu::tile::super_block::{Rounded, Unpacked, layout};
use crate::ops::cpu::tile::{Grid, MAX_PANEL_WIDTH, Prefetch, split_evenly, with_rows};
use crate::ops::cpu::weights::layout::SUPER_BLOCK;
use crate::ops::cpu::weights::packed::Panels;
use crate::simd::vectorized;

/// The most rows that share one unpacking. Their sums are on the stack.
const BLOCK_ROWS: usize = 256;
/// The rows of a tile on unpacked weights. The sums of more would not stay in registers.
const UNPACKED_ROWS: usize = 3;
/// Stands for the rows of a block that needs more than one tile.
const SEVERAL_TILES: usize = 0;

static ZEROS: [f32; MAX_PANEL_WIDTH] = [0.0; _];

/// Computes these panels for `rows` rows. `x` has a line of all the rows for each super-block.
///
/// # Safety
/// The rows and panels must exist in `x` and `out`, and no other thread may be working on these panels.
pub unsafe fn multiply<I: Isa>(
    isa: I,
    (x, rows): (Grid<Rounded>, usize),
    (weights, bits, has_codebook): (&Panels, usize, bool),
    panels: Range<usize>,
    out: Grid<f32>,
) {
    let block = match bits {
        4 if has_codebook => block::<I, NonLinear>,
        4 => block::<I, Plain<4>>,
        5 => block::<I, Plain<5>>,
        _ => block::<I, Plain<6>>,
    };
    for rows in split_evenly(0..rows, BLOCK_ROWS) {
        let (x, out) = (x.from(0, rows.start), out.from(rows.start, 0));
        // SAFETY: the caller's promise.
        unsafe { block(isa, Block { x, rows: rows.len(), weights, panels: panels.clone(), out }) }
    }
}

/// # Safety
/// As for `multiply`, with at most `BLOCK_ROWS` rows. `C` must be that of the weights.
unsafe fn block<I: Isa, C: Codes>(isa: I, block: Block) {
    // All the loops are in one vectorized function, since a call for each tile costs up to a tenth of the time.
    // SAFETY: the caller's promise.
    unsafe {
        if block.rows <= I::QUANTIZED_ROWS {
            let bypasses = prefers_prefetching_once();
            with_rows!(block.rows, ROWS => vectorized!(isa, block.run::<I, C, ROWS>(isa, bypasses)), 1, 2, 3, 4)
        } else {
            vectorized!(isa, block.run::<I, C, SEVERAL_TILES>(isa, false))
        }
    }
}

/// Some rows and panels of a product.
struct Block<'a> {
    x: Grid<Rounded>,
    rows: usize,
    weights: &'a Panels,
    panels: Range<usize>,
    out: Grid<f32>,
}

impl Block<'_> {
    /// `ROWS` is its rows if one tile covers them, and `bypasses` is then as for [`Prefetch::alone`].
    ///
    /// # Safety
    /// As for `block`.
    #[inline(always)]
    unsafe fn run<I: Isa, C: Codes, const ROWS: usize>(&self, isa: I, bypasses: bool) {
        let Self { x, rows, weights, out, .. } = *self;
        let (groups, group_bytes) =
            (weights.inputs / SUPER_BLOCK, const { layout::<C>().bytes() } * I::PANEL_WIDTH);
        let (mut unpacked, mut sums) =
            (Unpacked::new(isa), Aligned([MaybeUninit::<f32>::uninit(); BLOCK_ROWS * MAX_PANEL_WIDTH]));
        let sums = Grid::new(sums.0.as_mut_ptr().cast::<f32>(), I::PANEL_WIDTH);
        let tiles = split_evenly(0..rows, UNPACKED_ROWS);
        for panel in self.panels.clone() {
            let mut stored = weights.panel(panel).as_ptr();
            let (out, columns) =
                (out.from(0, panel * I::PANEL_WIDTH), weights.outputs - panel * I::PANEL_WIDTH);
            for group in 0..groups {
                let before = if group == 0 { Grid::new(ZEROS.as_ptr(), 0) } else { sums };
                // A panel that would overhang the last output stays in the sums.
                let is_final = group + 1 == groups && columns >= I::PANEL_WIDTH;
                let (x, grids) = (x.from(group, 0), [before, if is_final { out } else { sums }]);
                // SAFETY: the caller's promise; panels are padded to their full width.
                unsafe {
                    if const { ROWS == SEVERAL_TILES } {
                        in_tiles::<I, C>(isa, (&mut unpacked, stored), (x, tiles.clone()), grids, is_final);
                    } else {
                        let mut ahead = Prefetch::alone(stored, bypasses);
                        unpacked.read_header::<C>(isa, stored, &mut ahead);
                        unpacked.multiply::<ROWS, C, false>(isa, x.at(0, 0), grids, &mut ahead);
                    }
                }
                stored = stored.wrapping_add(group_bytes);
            }
            if columns < I::PANEL_WIDTH {
                for row in 0..rows {
                    // SAFETY: the last group wrote these sums, and the output has these columns.
                    unsafe { out.at(row, 0).copy_from_nonoverlapping(sums.at(row, 0), columns) }
                }
            }
        }
    }
}

/// Unpacks the super-block at `stored`, and multiplies each tile's rows by it.
///
/// # Safety
/// As for [`Unpacked::read_header`], and for [`Unpacked::multiply`] in each tile.
#[inline(always)]
unsafe fn in_tiles<I: Isa, C: Codes>(
    isa: I,
    (unpacked, stored): (&mut Unpacked<I>, *const u8),
    (x, tiles): (Grid<Rounded>, impl ExactSizeIterator<Item = Range<usize>>),
    [before, after]: [Grid<f32>; 2],
    is_final: bool,
) {
    // Unpacking takes about as long as a tile, and each fetches its share of what lies ahead.
    let mut ahead = Prefetch::new(stored.wrapping_add(2 * I::SUB_BYTE_LOOKAHEAD_BYTES), tiles.len() + 1);
    // SAFETY: the caller's promise.
    unsafe {
        unpacked.read_header::<C>(isa, stored, &mut Prefetch::new(stored, 64));
        unpacked.read_codes::<C>(isa, &mut ahead);
        for rows in tiles {
            let (x, grids) = (x.at(0, rows.start), [before.from(rows.start, 0), after.from(rows.start, 0)]);
            with_rows!(rows.len(), ROWS => {
                // The stores at the end would otherwise wait for these lines, and hold up the next tile.
                if is_final {
                    for row in 0..ROWS {
                        Prefetch::new(grids[1].at(row, 0), 1).after_reading::<I>(4 * I::PANEL_WIDTH);
                    }
                }
                unpacked.multiply::<ROWS, C, true>(isa, x, grids, &mut ahead)
            }, 2, 3);
        }
    }
}
