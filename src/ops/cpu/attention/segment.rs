//! One KV head's queries over one segment: their scores, the softmax's weights, and the weighted values.
//! Each product keeps a few strips in the L1 cache while all the queries pass them.

use std::ops::Range;

use pulp::Simd;

use super::lines::Lines;
use super::page::{PageShape, Pair, STRIP_COLUMNS, TOKEN_PAIRS, column_start};
use super::partial::Partial;
use super::reads::Ahead;
use super::rounding::{largest_value, round_pairs};
use super::sharing::{SEGMENT_BLOCKS, SEGMENT_TOKENS, covered};
use super::softmax::{raise_maximum, weigh};
use super::tile::{TILE_VECTORS, Tile, with_tile_rows};
use crate::ops::BLOCK_TOKENS;
use crate::ops::cpu::isa::{Floats, Isa, Words};
use crate::ops::cpu::tile::float::Element;
use crate::ops::cpu::tile::{Grid, split_evenly};
use crate::simd::{Vectors, WIDEST};

/// The padding keeps the rows of a tile out of each other's sets of the L1 cache.
const SCORE_STRIDE: usize = SEGMENT_TOKENS + WIDEST;

/// Rounded queries are cut into *parts* of this many pairs, so that the rows of a tile lie a constant way apart.
pub const QUERY_PAIRS: usize = 64;

/// The slabs of one segment that some queries share, as far as any of those sees them.
pub struct Segment {
    pub queries: Range<usize>,
    /// The position of the first slab's first token.
    pub start: usize,
    pub slabs: [*const u8; SEGMENT_BLOCKS],
    pub len: usize,
    /// How many of the first slabs are left to a [trunk](super::trunk).
    pub in_trunk: usize,
    pub is_trunk: bool,
}

impl Segment {
    /// The slabs that it multiplies by.
    pub fn own(&self) -> Range<usize> {
        self.in_trunk..self.len
    }

    /// Its queries in bands of at most `rows`. `visible` is the positions that each query sees.
    pub fn bands(&self, visible: &[Range<usize>], rows: usize) -> impl Iterator<Item = Band> {
        // A trunk's bands reach past it, so that their sums are kept for the branches to finish.
        let bounds = self.start..self.start + (self.len + usize::from(self.is_trunk)) * BLOCK_TOKENS;
        split_evenly(self.queries.clone(), rows).filter_map(move |queries| {
            let seen = covered(&visible[queries.clone()], bounds.clone());
            (!seen.is_empty()).then(|| {
                let (start, end) = (seen.start - self.start, seen.end - self.start);
                Band { queries, pages: start / BLOCK_TOKENS..end.div_ceil(BLOCK_TOKENS) }
            })
        })
    }
}

/// The queries that are the rows of one tile, and the segment's pages that any of them sees.
pub struct Band {
    pub queries: Range<usize>,
    pub pages: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub shape: &'a PageShape,
    pub segment: &'a Segment,
    pub bands: &'a [Band],
}

/// One KV head's queries, and their attention so far.
///
/// # Safety
/// The unsafe methods need a segment of a live cache that has this head, and whose shape the queries were
/// rounded and then reset for. The bands must lie within the queries and the segment.
#[derive(Default)]
pub struct Queries {
    pub head: usize,
    /// For each part, each query's pairs of integers.
    pub rounded: Lines,
    /// Of each query's scores.
    pub scales: Vec<f32>,
    /// The result of the current split, and that of the splits before it.
    pub partial: Partial,
    pub joined: Partial,
    /// For the current segment: each query's scores; for each page, each query's rounded weights; and
    /// each query's integer sums over the pages that are done.
    scores: Lines,
    weights: Lines,
    dots: Lines,
    /// For each query: its weights' scale, and the correction of its earlier sums for a new maximum.
    factors: Vec<[f32; 2]>,
}

impl Queries {
    /// Starts the softmax afresh.
    pub fn reset(&mut self, shape: &PageShape) {
        let (count, width) = (self.scales.len(), shape.value_columns.next_multiple_of(TILE_VECTORS * WIDEST));
        self.partial.reset(count, width);
        self.scores.at_least::<f32>(count * SCORE_STRIDE);
        self.weights.at_least::<u32>(SEGMENT_BLOCKS * count * TOKEN_PAIRS);
        self.dots.at_least::<u32>(count * width);
        self.factors.resize(count, [0.0; 2]);
    }

    /// Scores the whole page of this `index`. Unwritten slots get garbage, which `weigh` overwrites.
    #[inline(always)]
    pub unsafe fn score<I: Isa, P: Pair>(&mut self, isa: I, work: Work, index: usize, ahead: &mut Ahead) {
        let (simd, Work { shape, segment, bands }) = (isa.simd(), work);
        let (page, depth) = (shape.page(segment.slabs[index], self.head), shape.key_pairs);
        let rounded = Grid::new(self.rounded.as_slice::<u32>().as_ptr(), QUERY_PAIRS);
        let scores = Grid::new(self.scores.as_mut_slice::<f32>().as_mut_ptr(), SCORE_STRIDE);
        for slot in (0..BLOCK_TOKENS).step_by(TILE_VECTORS * I::LANES) {
            let keys = |slot| page.keys.cast::<P>().wrapping_add(column_start(slot, depth));
            for band in bands {
                if !band.pages.contains(&index) {
                    continue;
                }
                let first = band.queries.start;
                let scores = scores.from(first, index * BLOCK_TOKENS + slot);
                // SAFETY: a page is a whole number of tiles, and `reset` made room for a segment.
                with_tile_rows!(band.queries.len(), ROWS => unsafe {
                    let mut tile = Tile::<I, ROWS>::zero(isa);
                    for part in 0..depth.div_ceil(QUERY_PAIRS) {
                        let (rows, done) = (rounded.at(part * self.scales.len() + first, 0), part * QUERY_PAIRS);
                        let keys = |slot| keys(slot).add(done * STRIP_COLUMNS);
                        let depth = QUERY_PAIRS.min(depth - done);
                        tile.add::<P, QUERY_PAIRS>(rows, [keys(slot), keys(slot + I::LANES)], depth, ahead);
                    }
                    let query_scales = &self.scales[first..][..ROWS];
                    for vector in 0..TILE_VECTORS {
                        let key_scales = f32::load(isa, page.key_scales.add(slot + vector * I::LANES));
                        for (row, &query_scale) in query_scales.iter().enumerate() {
                            let scales = simd.mul_f32s(key_scales, simd.splat_f32s(query_scale));
                            let target = scores.at(row, vector * I::LANES).cast::<Floats<I>>();
                            target.write_unaligned(simd.mul_f32s(tile.get(row, vector), scales));
                        }
                    }
                })
            }
        }
    }

    /// `visible` is the positions that each query sees.
    /// Each loop ends in a slow reduction, which the next query's turn of that loop hides.
    #[inline(always)]
    pub unsafe fn weigh<S: Vectors>(&mut self, simd: S, work: Work, visible: &[Range<usize>]) {
        let Work { shape, segment, bands } = work;
        let value_scales = segment.slabs.map(|slab| shape.page(slab, self.head).value_scales);
        let (scores, _) = self.scores.as_mut_slice::<f32>().as_chunks_mut::<SCORE_STRIDE>();
        let (weights, _) = self.weights.as_mut_slice::<u32>().as_chunks_mut::<TOKEN_PAIRS>();
        let (softmaxes, largest_value) = (&mut self.partial.softmaxes, largest_value(shape.cache_type));
        for Band { queries, pages } in bands {
            let slots = pages.start * BLOCK_TOKENS..pages.end * BLOCK_TOKENS;
            let index =
                |position: usize| position.saturating_sub(segment.start + slots.start).min(slots.len());
            for query in queries.clone() {
                let visible = index(visible[query].start)..index(visible[query].end);
                let scores = &mut scores[query][slots.clone()];
                self.factors[query][1] = raise_maximum(simd, scores, visible, &mut softmaxes[query]);
            }
            for query in queries.clone() {
                let (scores, scales) = (&mut scores[query][slots.clone()], &value_scales[pages.clone()]);
                // SAFETY: the caller's promise.
                self.factors[query][0] =
                    unsafe { weigh(simd, scores, scales, largest_value, &mut softmaxes[query]) };
            }
            for query in queries.clone() {
                let (scores, _) = scores[query][slots.clone()].as_chunks::<BLOCK_TOKENS>();
                let [scale, _] = self.factors[query];
                for (page, &scores) in pages.clone().zip(scores) {
                    let (low, high) = scores.split_at(TOKEN_PAIRS);
                    round_pairs(low, high, scale, &mut weights[page * softmaxes.len() + query]);
                }
            }
        }
    }

    /// Adds the weighted values of these `pages`. The calls must take the segment's pages in order.
    #[inline(always)]
    pub unsafe fn add_values<I: Isa, P: Pair>(
        &mut self,
        isa: I,
        work: Work,
        pages: Range<usize>,
        ahead: &mut Ahead,
    ) {
        let (simd, Work { shape, segment, bands }) = (isa.simd(), work);
        let (count, width) = (self.scales.len(), self.partial.width);
        let weights = Grid::new(self.weights.as_slice::<u32>().as_ptr(), TOKEN_PAIRS);
        let dots = Grid::new(self.dots.as_mut_slice::<u32>().as_mut_ptr(), width);
        let sums = Grid::new(self.partial.sums.as_mut_slice::<f32>().as_mut_ptr(), width);
        for column in (0..shape.value_columns).step_by(TILE_VECTORS * I::LANES) {
            // A tile that overhangs the values reads its first vector again, and adds it to padding.
            let columns = [column, (column + I::LANES).min(shape.value_columns - I::LANES)];
            let [low, high] = columns.map(|column| column_start(column, TOKEN_PAIRS));
            for band in bands {
                let (first, pages) =
                    (band.queries.start, pages.start.max(band.pages.start)..pages.end.min(band.pages.end));
                if pages.is_empty() {
                    continue;
                }
                let (dots, sums) = (dots.from(first, column), sums.from(first, column));
                let dots = |row| dots.at(row, 0).cast::<[Words<I>; TILE_VECTORS]>();
                // SAFETY: `reset` made room for a segment's weights, and for whole tiles of sums.
                with_tile_rows!(band.queries.len(), ROWS => unsafe {
                    let mut tile = Tile::<I, ROWS>::zero(isa);
                    if pages.start > band.pages.start {
                        for row in 0..ROWS {
                            tile.sums[row] = dots(row).read_unaligned();
                        }
                    }
                    for index in pages.clone() {
                        let rows = weights.at(index * count + first, 0);
                        let values = shape.page(segment.slabs[index], self.head).values.cast::<P>();
                        tile.add::<P, TOKEN_PAIRS>(rows, [values.add(low), values.add(high)], TOKEN_PAIRS, ahead);
                    }
                    if pages.end < band.pages.end {
                        for row in 0..ROWS {
                            dots(row).write_unaligned(tile.sums[row]);
                        }
                        continue;
                    }
                    for (row, &[scale, factor]) in self.factors[first..][..ROWS].iter().enumerate() {
                        for vector in 0..TILE_VECTORS {
                            let sum = sums.at(row, vector * I::LANES).cast::<Floats<I>>();
                            let added = simd.mul_f32s(tile.get(row, vector), simd.splat_f32s(scale));
                            sum.write_unaligned(simd.mad(sum.read_unaligned(), simd.splat_f32s(factor), added));
                        }
                    }
                })
            }
        }
    }
}
