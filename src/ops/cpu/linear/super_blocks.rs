//! The product with weights in super-blocks.
//!
//! A panel is taken a super-block at a time, through all the rows, so that it is unpacked only once.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::ops::cache_line::{Aligned, prefers_prefetching_once};
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::tile::codes::{Codes, NonLinear, Plain};
use crate::ops::cpu::tile::super_block::{Rounded, Unpacked, layout};
use crate::ops::cpu::tile::{Grid, Lookahead, MAX_PANEL_WIDTH, Prefetch, split_evenly, with_rows};
use crate::ops::cpu::weights::layout::SUPER_BLOCK;
use crate::ops::cpu::weights::packed::Panels;
use crate::simd::vectorized;

/// The most rows that share one unpacking. Their sums are on the stack.
const BLOCK_ROWS: usize = 256;
/// The rows of a tile on unpacked weights. The sums of more would not stay in registers.
const UNPACKED_ROWS: usize = 3;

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
    let run = match bits {
        4 if has_codebook => RowBlock::run::<I, NonLinear>,
        4 => RowBlock::run::<I, Plain<4>>,
        5 => RowBlock::run::<I, Plain<5>>,
        _ => RowBlock::run::<I, Plain<6>>,
    };
    for rows in split_evenly(0..rows, BLOCK_ROWS) {
        let (x, out) = (x.from(0, rows.start), out.from(rows.start, 0));
        // SAFETY: the caller's promise.
        unsafe { run(&RowBlock { x, rows: rows.len(), weights, panels: panels.clone(), out }, isa) }
    }
}

/// At most `BLOCK_ROWS` rows, times some panels.
///
/// # Safety
/// For every method, as for `multiply`. `C` must be that of the weights.
struct RowBlock<'a> {
    x: Grid<Rounded>,
    rows: usize,
    weights: &'a Panels,
    panels: Range<usize>,
    out: Grid<f32>,
}

impl RowBlock<'_> {
    unsafe fn run<I: Isa, C: Codes>(&self, isa: I) {
        // All the loops are in one vectorized function, since a call for each tile costs up to a tenth of the time.
        macro_rules! by_super_block {
            ($take:expr) => {
                vectorized!(
                    isa,
                    self.for_each_super_block::<I, C>(
                        isa,
                        #[inline(always)]
                        $take
                    )
                )
            };
        }
        // SAFETY: see `RowBlock`.
        unsafe {
            if self.rows <= I::QUANTIZED_ROWS {
                let bypasses = prefers_prefetching_once();
                with_rows!(self.rows, ROWS => by_super_block!(|block| block.in_one_tile::<C, ROWS>(bypasses)), 1, 2, 3, 4)
            } else {
                let tiles = split_evenly(0..self.rows, UNPACKED_ROWS);
                by_super_block!(|block| block.in_tiles::<C>(tiles.clone()))
            }
        }
    }

    /// `take` must write all the rows of each super-block's sums.
    #[inline(always)]
    unsafe fn for_each_super_block<I: Isa, C: Codes>(&self, isa: I, take: impl Fn(SuperBlock<I>)) {
        let Self { x, rows, weights, out, .. } = *self;
        let (groups, group_bytes) =
            (weights.inputs / SUPER_BLOCK, const { layout::<C>().bytes() } * I::PANEL_WIDTH);
        let (unpacked, mut sums) =
            (&mut Unpacked::new(isa), Aligned([MaybeUninit::<f32>::uninit(); BLOCK_ROWS * MAX_PANEL_WIDTH]));
        let sums = Grid::new(sums.0.as_mut_ptr().cast::<f32>(), I::PANEL_WIDTH);
        let mut stored = weights.panels(self.panels.clone()).as_ptr();
        for panel in self.panels.clone() {
            let (out, columns) =
                (out.from(0, panel * I::PANEL_WIDTH), weights.outputs - panel * I::PANEL_WIDTH);
            for group in 0..groups {
                let before = if group == 0 { Grid::new(ZEROS.as_ptr(), 0) } else { sums };
                // A panel that would overhang the last output stays in the sums.
                let is_final = group + 1 == groups && columns >= I::PANEL_WIDTH;
                let after = if is_final { out } else { sums };
                take(SuperBlock {
                    isa,
                    unpacked,
                    stored,
                    x: x.from(group, 0),
                    sums: [before, after],
                    is_final,
                });
                stored = stored.wrapping_add(group_bytes);
            }
            if columns < I::PANEL_WIDTH {
                for row in 0..rows {
                    // SAFETY: the last super-block wrote these sums, and the output has these columns.
                    unsafe { out.at(row, 0).copy_from_nonoverlapping(sums.at(row, 0), columns) }
                }
            }
        }
    }
}

/// One super-block of one panel, times all the rows.
///
/// # Safety
/// For every method, `C` must be that of the weights, and the rows must exist in `x` and in the sums.
struct SuperBlock<'a, I: Isa> {
    isa: I,
    unpacked: &'a mut Unpacked<I>,
    stored: *const u8,
    x: Grid<Rounded>,
    /// Before it, and after it.
    sums: [Grid<f32>; 2],
    /// Whether those after it are the product's output.
    is_final: bool,
}

impl<I: Isa> SuperBlock<'_, I> {
    /// Multiplies by the codes as they are stored. `bypasses` is as for [`Lookahead::alone`].
    #[inline(always)]
    unsafe fn in_one_tile<C: Codes, const ROWS: usize>(self, bypasses: bool) {
        let Self { isa, unpacked, stored, x, sums, .. } = self;
        let mut ahead = Lookahead::alone(bypasses).of(stored);
        // SAFETY: see `SuperBlock`; panels are padded to their full width.
        unsafe {
            unpacked.read_header::<C>(isa, stored, &mut ahead);
            unpacked.multiply::<ROWS, C, false>(isa, x.at(0, 0), sums, &mut ahead);
        }
    }

    /// Unpacks the codes, and multiplies each tile's rows by them.
    #[inline(always)]
    unsafe fn in_tiles<C: Codes>(self, tiles: impl ExactSizeIterator<Item = Range<usize>>) {
        let Self { isa, unpacked, stored, x, sums: [before, after], is_final } = self;
        // Unpacking takes about as long as a tile, and each fetches its share of what lies ahead.
        let mut ahead = Prefetch::new(stored.wrapping_add(2 * I::SUB_BYTE_LOOKAHEAD_BYTES), tiles.len() + 1);
        // SAFETY: as in `in_one_tile`.
        unsafe {
            unpacked.read_header::<C>(isa, stored, &mut Prefetch::new(stored, 64));
            unpacked.read_codes::<C>(isa, &mut ahead);
            for rows in tiles {
                let (x, sums) =
                    (x.at(0, rows.start), [before.from(rows.start, 0), after.from(rows.start, 0)]);
                with_rows!(rows.len(), ROWS => {
                    // The stores at the end would otherwise wait for these lines, and hold up the next tile.
                    if is_final {
                        for row in 0..ROWS {
                            Prefetch::new(sums[1].at(row, 0), 1).after_reading::<I>(4 * I::PANEL_WIDTH);
                        }
                    }
                    unpacked.multiply::<ROWS, C, true>(isa, x, sums, &mut ahead)
                }, 2, 3);
            }
        }
    }
}
