//! Attention over the paged cache, with an online softmax.
//!
//! A *line* is one query head of one row. Lines that share a key head go through the context
//! together, a segment at a time. Segments lie at fixed positions and a hidden token weighs exactly
//! zero, so a line's result is the same whichever lines go with it, in prefill or in decode.
//!
//! The softmax starts afresh in each *span* of segments, and the spans are joined in order. So threads
//! can share one long context, with the same result as one thread.

mod partial;
mod segment;

use std::cell::RefCell;
use std::ops::Range;

use self::partial::Partial;
use self::segment::Pages;
use super::cache::{Cache, Page};
use super::isa::Isa;
use super::shorts;
use super::tile::{Grid, MAX_TILE_ROWS, Prefetch, even_pieces};
use crate::ops::{Attention, BLOCK_TOKENS, Run, Workers};
use crate::simd::vectorized;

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
            vectorized!(isa, item.read_queries(qkv, scratch));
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
    /// Rounded, a pair of elements to a word.
    queries: Vec<u32>,
    query_steps: Vec<f32>,
    /// Of the span in hand, and of those before it.
    partial: Partial,
    joined: Partial,
    /// One tile's scores for one segment, and then the weights of the values in steps.
    scores: Vec<f32>,
    weights: Vec<u32>,
    /// For each of its lines, the step of the weights, and what brings the earlier sums to their scale.
    factors: [[f32; 2]; MAX_TILE_ROWS],
}

impl<I: Isa> Item<'_, I> {
    /// # Safety
    /// This item's part of `out` must be valid for writing, and written by nobody else.
    unsafe fn run(&self, qkv: &[f32], scratch: &mut Scratch, out: &Grid<f32>) {
        vectorized!(self.isa, self.read_queries(qkv, scratch));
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

    #[inline(always)]
    fn read_queries(&self, qkv: &[f32], scratch: &mut Scratch) {
        let (heads, lines) = (self.cache.heads, self.lines().len());
        scratch.queries.clear();
        scratch.queries.resize(lines * heads.size.div_ceil(2), 0);
        scratch.query_steps.clear();
        for (line, rounded) in scratch.queries.chunks_exact_mut(heads.size.div_ceil(2)).enumerate() {
            let (row, column) = self.place(line);
            let query = &qkv[row * heads.row_width() + column..][..heads.size];
            let step = shorts::power_of_two(shorts::left_step(self.isa.simd(), query));
            shorts::round(query, step, bytemuck::cast_slice_mut(rounded));
            scratch.query_steps.push(step * self.layer.scale);
        }
    }

    /// A line's row of the batch, and its first column in the queries and in the output.
    #[inline(always)]
    fn place(&self, line: usize) -> (usize, usize) {
        let (group, size) = (self.cache.heads.group(), self.cache.heads.size);
        (self.first_row + line / group, (self.head * group + line % group) * size)
    }

    fn attend_span(&self, span: usize, scratch: &mut Scratch) {
        scratch.partial.reset(self.lines().len(), self.cache.value_width);
        scratch.scores.resize(MAX_TILE_ROWS * SEGMENT_TOKENS, 0.0);
        scratch.weights.resize(MAX_TILE_ROWS * SEGMENT_TOKENS / 2, 0);

        let context = self.visible(&self.lines());
        let (start, end) = (context.start.max(span * SPAN_TOKENS), context.end.min((span + 1) * SPAN_TOKENS));
        let all = blocks_of(&(start..end));
        let mut pages = [self.page(all.start); SPAN_TOKENS / BLOCK_TOKENS];
        pages.iter_mut().zip(all.clone()).for_each(|(page, block)| *page = self.page(block));
        let pages = &pages[..all.len()];
        self.fetch_keys(&pages[..pages.len().min(SEGMENT_TOKENS / BLOCK_TOKENS)]);
        for segment in start / SEGMENT_TOKENS..end.div_ceil(SEGMENT_TOKENS) {
            for lines in even_pieces(self.lines(), I::ROOMY_ROWS) {
                let visible = self.visible(&lines);
                let tokens = visible.start.max(segment * SEGMENT_TOKENS)
                    ..visible.end.min((segment + 1) * SEGMENT_TOKENS);
                if !tokens.is_empty() {
                    let blocks = blocks_of(&tokens);
                    let here = &pages[blocks.start - all.start..blocks.end - all.start];
                    let pages = Pages {
                        start: blocks.start * BLOCK_TOKENS,
                        here,
                        later: &pages[blocks.end - all.start..],
                    };
                    self.attend_segment(&lines, &pages, scratch);
                }
            }
        }
    }

    /// Starts reading keys that no earlier work could fetch. The memory is quickest with all pages at once.
    fn fetch_keys(&self, pages: &[Page]) {
        for row in 0..self.cache.heads.size.div_ceil(2) + 2 {
            for page in pages {
                Prefetch::new(page.keys.at(row, 0), 1).after_reading::<I>(4 * BLOCK_TOKENS);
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
            let (row, column) = self.place(line);
            // SAFETY: the caller's promise.
            unsafe { out.at(row, column).copy_from_nonoverlapping(sums.as_ptr(), heads.size) }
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
    fn page(&self, block: usize) -> Page {
        self.cache.page(self.run.blocks[block], self.layer.layer, self.head)
    }
}

#[inline(always)]
fn blocks_of(tokens: &Range<usize>) -> Range<usize> {
    tokens.start / BLOCK_TOKENS..tokens.end.div_ceil(BLOCK_TOKENS)
}
