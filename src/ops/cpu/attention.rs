//! Attention over the paged cache, with an online softmax.
//!
//! A *line* is one query head of one row. Lines that share a key head go through the context
//! together, a segment at a time. Segments lie at fixed positions and a hidden token weighs exactly
//! zero, so a line's result is the same whichever lines go with it, in prefill or in decode.
//!
//! The softmax starts afresh in each *span* of segments, and the spans are joined in order. So threads
//! can share one long context, with the same result as one thread.

use std::cell::RefCell;
use std::ops::Range;

use pulp::Simd;

use super::cache::Cache;
use super::isa::Isa;
use super::partial::{Partial, Softmax};
use super::tile::{Grid, MAX_TILE_ROWS, Prefetch, Tile, even_pieces, with_rows};
use crate::ops::{Attention, BLOCK_TOKENS, Run, Workers};
use crate::simd::{Vectors, vectorized};

const SEGMENT_TOKENS: usize = 8 * BLOCK_TOKENS;
const SPAN_TOKENS: usize = 4 * SEGMENT_TOKENS;
/// With fewer items than this for each thread, their spans are handed out singly.
const EVEN_ITEMS: usize = 4;
/// Lines that share one read of the context.
const ITEM_LINES: usize = 48;
pub const TILE_VECTORS: usize = 2;

/// The attention output of every row. The rows' own keys and values must be in the cache.
pub fn attend<I: Isa>(
    isa: I,
    workers: &Workers,
    qkv: &[f32],
    cache: &Cache,
    layer: Attention,
    runs: &[Run],
) -> Vec<f32> {
    let heads = cache.heads;
    let mut items = Vec::new();
    let mut first_row = 0;
    for run in runs {
        for head in 0..heads.key_value {
            // The longest contexts come first, so that the job ends on short items.
            for rows in even_pieces(0..run.rows, (ITEM_LINES / heads.group()).max(1)).rev() {
                let end = run.positions().end;
                let run = Run { start: run.start + rows.start, rows: rows.len(), blocks: run.blocks };
                items.push(Item { isa, cache, layer, head, run, end, first_row: first_row + rows.start });
            }
        }
        first_row += run.rows;
    }
    let len = first_row * heads.query_width();
    let mut values = Vec::<f32>::with_capacity(len);
    let out = Grid::new(values.as_mut_ptr(), heads.query_width());
    thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
    let is_shared = |item: &Item<I>| item.spans().len() > 1 && items.len() < EVEN_ITEMS * workers.threads();
    let (shared, whole): (Vec<_>, Vec<_>) = items.iter().partition(|item| is_shared(item));
    let spans =
        shared.iter().flat_map(|&item| item.spans().map(move |span| (item, span, Partial::default())));
    let mut spans = Vec::from_iter(spans);
    workers.for_each(&mut spans, |(item, span, partial)| {
        SCRATCH.with_borrow_mut(|scratch| {
            item.read_queries(qkv, scratch);
            item.attend_span(*span, scratch);
            *partial = std::mem::take(&mut scratch.partial);
        })
    });
    // SAFETY: the items cover each head of each row once, so they write disjoint parts of the
    // capacity and all of it.
    unsafe {
        for of_item in spans.chunk_by_mut(|a, b| std::ptr::eq(a.0, b.0)) {
            let [(item, _, joined), later @ ..] = of_item else { continue };
            later.iter().for_each(|(_, _, partial)| joined.join(partial));
            item.write(joined, &out);
        }
        workers.for_each(whole, |item| SCRATCH.with_borrow_mut(|scratch| item.run(qkv, scratch, &out)));
        values.set_len(len);
    }
    values
}

/// A few rows of one sequence, and one key head.
struct Item<'a, I> {
    isa: I,
    cache: &'a Cache,
    layer: Attention,
    head: usize,
    run: Run<'a>,
    /// Of the whole run that these rows are from.
    end: usize,
    first_row: usize,
}

#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    /// Of the span in hand, and of those before it.
    partial: Partial,
    joined: Partial,
    /// One tile's scores for one segment, and then their weights.
    scores: Vec<f32>,
}

impl<I: Isa> Item<'_, I> {
    /// # Safety
    /// This item's part of `out` must be valid for writing, and written by nobody else.
    unsafe fn run(&self, qkv: &[f32], scratch: &mut Scratch, out: &Grid<f32>) {
        self.read_queries(qkv, scratch);
        for span in self.spans() {
            self.attend_span(span, scratch);
            if span == self.spans().start {
                std::mem::swap(&mut scratch.joined, &mut scratch.partial);
            } else {
                scratch.joined.join(&scratch.partial);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.write(&mut scratch.joined, out) }
    }

    fn lines(&self) -> Range<usize> {
        0..self.run.rows * self.cache.heads.group()
    }

    fn spans(&self) -> Range<usize> {
        let context = self.visible(&self.lines());
        context.start / SPAN_TOKENS..context.end.div_ceil(SPAN_TOKENS)
    }

    fn read_queries(&self, qkv: &[f32], scratch: &mut Scratch) {
        let heads = self.cache.heads;
        let group_width = heads.group() * heads.size;
        scratch.queries.clear();
        for row in qkv.chunks_exact(heads.row_width()).skip(self.first_row).take(self.run.rows) {
            let queries = &row[self.head * group_width..][..group_width];
            scratch.queries.extend(queries.iter().map(|query| query * self.layer.scale));
        }
    }

    fn attend_span(&self, span: usize, scratch: &mut Scratch) {
        scratch.partial.reset(self.lines().len(), self.cache.value_width);
        scratch.scores.resize(MAX_TILE_ROWS * SEGMENT_TOKENS, 0.0);

        let context = self.visible(&self.lines());
        let (start, end) = (context.start.max(span * SPAN_TOKENS), context.end.min((span + 1) * SPAN_TOKENS));
        for segment in start / SEGMENT_TOKENS..end.div_ceil(SEGMENT_TOKENS) {
            for lines in even_pieces(self.lines(), I::ROOMY_ROWS) {
                let visible = self.visible(&lines);
                let tokens = visible.start.max(segment * SEGMENT_TOKENS)
                    ..visible.end.min((segment + 1) * SEGMENT_TOKENS);
                if !tokens.is_empty() {
                    with_rows!(lines.len(), ROWS => vectorized!(self.isa, self.score::<ROWS>(&lines, &tokens, scratch)));
                    vectorized!(self.isa, self.weigh(&lines, &tokens, scratch));
                    with_rows!(lines.len(), ROWS => vectorized!(self.isa, self.add_values::<ROWS>(&lines, &tokens, scratch)));
                }
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn write(&self, joined: &mut Partial, out: &Grid<f32>) {
        let heads = self.cache.heads;
        for (line, (sums, softmax)) in joined.lines().enumerate() {
            let scale = softmax.total.recip();
            sums.iter_mut().for_each(|sum| *sum *= scale);
            let column = (self.head * heads.group() + line % heads.group()) * heads.size;
            // SAFETY: the caller's promise.
            unsafe {
                out.at(self.first_row + line / heads.group(), column)
                    .copy_from_nonoverlapping(sums.as_ptr(), heads.size)
            }
        }
    }

    /// The positions that any of `lines` sees.
    #[inline(always)]
    fn visible(&self, lines: &Range<usize>) -> Range<usize> {
        let position = |line| self.run.start + line / self.cache.heads.group();
        self.layer.first_visible(position(lines.start))
            ..self.layer.end_of_visible(position(lines.end - 1), self.end)
    }

    #[inline(always)]
    fn page(&self, block: usize) -> (Grid<half::f16>, Grid<half::f16>) {
        self.cache.page(self.run.blocks[block], self.layer.layer, self.head)
    }

    /// Scores whole blocks. Those of unwritten slots are garbage, which `weigh` overwrites.
    #[inline(always)]
    fn score<const ROWS: usize>(&self, lines: &Range<usize>, tokens: &Range<usize>, scratch: &mut Scratch) {
        let size = self.cache.heads.size;
        let queries = Grid::new(scratch.queries[lines.start * size..lines.end * size].as_ptr(), size);
        let scores = Grid::new(scratch.scores.as_mut_ptr(), SEGMENT_TOKENS);
        let (blocks, tile_width) = (blocks_of(tokens), TILE_VECTORS * I::LANES);
        for block in blocks.clone() {
            let keys = self.page(block).0;
            let next =
                if block + 1 < blocks.end { self.page(block + 1).0 } else { self.page(blocks.start).1 };
            for slot in (0..BLOCK_TOKENS).step_by(tile_width) {
                let ahead = &mut Prefetch::new(next.at(0, 0).wrapping_add(slot * size), 1);
                let mut tile = Tile::<I, ROWS>::zero(self.isa, TILE_VECTORS);
                // SAFETY: a block is a whole number of tiles, and a segment a whole number of blocks.
                unsafe {
                    tile.multiply(queries, keys.from(0, slot), size, ahead);
                    tile.store(scores.from(0, block * BLOCK_TOKENS % SEGMENT_TOKENS + slot));
                }
            }
        }
    }

    /// Turns scores into weights, and brings the earlier sums to the same scale.
    #[inline(always)]
    fn weigh(&self, lines: &Range<usize>, tokens: &Range<usize>, scratch: &mut Scratch) {
        let simd = self.isa.simd();
        let blocks = blocks_of(tokens);
        let (first, len) = (blocks.start * BLOCK_TOKENS, blocks.len() * BLOCK_TOKENS);
        for (line, scores) in lines.clone().zip(scratch.scores.chunks_exact_mut(SEGMENT_TOKENS)) {
            let scores = &mut scores[first % SEGMENT_TOKENS..][..len];
            let visible = self.visible(&(line..line + 1));
            scores[..visible.start.saturating_sub(first).min(len)].fill(f32::NEG_INFINITY);
            scores[visible.end.saturating_sub(first).min(len)..].fill(f32::NEG_INFINITY);
            let (scores, _) = I::Simd::as_mut_simd_f32s(scores);

            let softmax = &mut scratch.partial.softmaxes[line];
            let mut highest = simd.splat_f32s(softmax.highest);
            for &score in &*scores {
                highest = simd.max_f32s(highest, score);
            }
            let highest = simd.reduce_max_f32s(highest);
            if highest > softmax.highest {
                let factor = simd.reduce_max_f32s(simd.exp(simd.splat_f32s(softmax.highest - highest)));
                for sum in
                    &mut scratch.partial.sums[line * self.cache.value_width..][..self.cache.value_width]
                {
                    *sum *= factor;
                }
                *softmax = Softmax { highest, total: softmax.total * factor };
            }
            let mut total = simd.splat_f32s(0.0);
            for score in scores {
                *score = simd.exp(simd.sub_f32s(*score, simd.splat_f32s(highest)));
                total = simd.add_f32s(total, *score);
            }
            softmax.total += simd.reduce_sum_f32s(total);
        }
    }

    /// Reads only slots that this sequence has written: what others left there may be anything.
    #[inline(always)]
    fn add_values<const ROWS: usize>(
        &self,
        lines: &Range<usize>,
        tokens: &Range<usize>,
        scratch: &mut Scratch,
    ) {
        let width = self.cache.value_width;
        let weights = Grid::new(scratch.scores.as_ptr(), SEGMENT_TOKENS);
        let sums =
            Grid::new(scratch.partial.sums[lines.start * width..lines.end * width].as_mut_ptr(), width);
        let blocks = blocks_of(tokens);
        let last_block =
            (self.layer.end_of_visible(self.run.positions().end - 1, self.end) - 1) / BLOCK_TOKENS;
        for block in blocks.clone() {
            let values = self.page(block).1;
            let next = if block + 1 < blocks.end {
                self.page(block + 1).1
            } else {
                self.page(last_block.min(block + 1)).0
            };
            let tokens = tokens.start.max(block * BLOCK_TOKENS)..tokens.end.min((block + 1) * BLOCK_TOKENS);
            let weights = weights.from(0, tokens.start % SEGMENT_TOKENS);
            for column in (0..width).step_by(TILE_VECTORS * I::LANES) {
                let ahead = &mut Prefetch::new(next.at(0, 0).wrapping_add(column * BLOCK_TOKENS), 1);
                let mut tile = Tile::<I, ROWS>::zero(self.isa, TILE_VECTORS);
                // SAFETY: `tokens` lies within one block, and the width is a whole number of tiles.
                unsafe {
                    tile.load(sums.from(0, column));
                    tile.multiply(
                        weights,
                        values.from(tokens.start % BLOCK_TOKENS, column),
                        tokens.len(),
                        ahead,
                    );
                    tile.store(sums.from(0, column));
                }
            }
        }
    }
}

#[inline(always)]
fn blocks_of(tokens: &Range<usize>) -> Range<usize> {
    tokens.start / BLOCK_TOKENS..tokens.end.div_ceil(BLOCK_TOKENS)
}
