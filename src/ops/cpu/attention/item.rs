//! A *work item*: a few rows and KV heads, whose queries go through the context together.
//!
//! With many queries, arithmetic takes the time. The item then has one head, and each product prefetches
//! for the next. With few, memory does, and it is fastest in long pieces. The item then *streams*: it takes
//! several heads through each slab in order, and prefetches a short way ahead.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::cache::Cache;
use super::page::{DEPTH_UNIT, Page, Pair, with_pair};
use super::partial::Partial;
use super::reads::Reads;
use super::rounding::Rounder;
use super::segment::{Band, QUERY_PAIRS, Queries, Segment, Work};
use super::sharing::{Row, SEGMENT_BLOCKS, SEGMENT_TOKENS, covered};
use super::tile::{TILE_VECTORS, most_rows};
use super::trunk::{add_trunks, trees};
use crate::ops::cache_line::prefetch_all;
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::tile::Grid;
use crate::ops::{Attention, BLOCK_TOKENS};
use crate::simd::vectorized;

pub const SPLIT_TOKENS: usize = 4 * SEGMENT_TOKENS;
/// Reading a token from memory takes about as long as the arithmetic of this many queries.
pub const STREAMED_QUERIES: usize = 12;
const STREAM_LEAD_BYTES: usize = 8192;

#[derive(Clone)]
pub struct WorkItem<'a> {
    pub cache: &'a Cache,
    pub layer: &'a Attention<'a>,
    pub rows: &'a [Row<'a>],
    pub heads: Range<usize>,
    /// Of the context. It is all that the rows see, or one split of that.
    pub positions: Range<usize>,
}

#[derive(Default)]
pub struct Scratch {
    rounder: Rounder,
    /// The query that was last rounded.
    pairs: Vec<u32>,
    /// For each KV head.
    queries: Vec<Queries>,
    /// The positions that each of a head's queries sees.
    visible: Vec<Range<usize>>,
    /// For each segment of a tree.
    bands: Vec<Vec<Band>>,
    /// See [`WorkItem::list_reads`].
    starts: Vec<*const u8>,
}

impl WorkItem<'_> {
    /// Of each KV head.
    pub fn queries(&self) -> usize {
        self.rows.len() * self.cache.heads.group()
    }

    pub fn streams(&self) -> bool {
        self.queries() <= STREAMED_QUERIES
    }

    /// Each of its segments, once for every group of rows that have that segment's blocks in common.
    fn segments(&self) -> impl Iterator<Item = Segment> {
        let Range { start, end } = self.positions;
        (start / SEGMENT_TOKENS..end.div_ceil(SEGMENT_TOKENS)).flat_map(move |segment| {
            let mut queries = 0..0;
            self.rows.chunk_by(move |_, row| row.shared.contains(&segment)).filter_map(move |rows| {
                queries = queries.end..queries.end + rows.len() * self.cache.heads.group();
                let bounds = segment * SEGMENT_TOKENS..(segment + 1) * SEGMENT_TOKENS;
                let seen = covered(rows.iter().map(|row| &row.visible), bounds);
                (!seen.is_empty()).then(|| self.segment(&rows[0], queries.clone(), seen))
            })
        })
    }

    fn segment(&self, row: &Row, queries: Range<usize>, seen: Range<usize>) -> Segment {
        let blocks = seen.start / BLOCK_TOKENS..seen.end.div_ceil(BLOCK_TOKENS);
        let mut slabs = [std::ptr::null(); SEGMENT_BLOCKS];
        for (slab, block) in slabs.iter_mut().zip(blocks.clone()) {
            *slab = self.cache.slab(row.context.block(block), self.layer.layer).as_ptr();
        }
        Segment {
            queries,
            start: blocks.start * BLOCK_TOKENS,
            slabs,
            len: blocks.len(),
            in_trunk: 0,
            is_trunk: false,
        }
    }

    /// Returns each head's result. `previous` is what `scratch` has just served, and `next` what it will serve.
    pub fn attend<'a, I: Isa>(
        &self,
        isa: I,
        qkv: &[f32],
        [previous, next]: [Option<&WorkItem>; 2],
        scratch: &'a mut Scratch,
    ) -> impl Iterator<Item = &'a Partial> + use<'a, I> {
        let (shape, heads) = (&self.cache.shape, self.heads.len());
        self.prepare(isa, qkv, previous, scratch);
        let mut segments = Vec::from_iter(self.segments());
        add_trunks(&mut segments, &scratch.visible);
        // With a lead of one, a tile's second hints (see `Tile::add`) would be for the read that is under way.
        let stream_lead = STREAM_LEAD_BYTES.div_ceil(shape.key_bytes).max(2);
        let lead = if self.streams() { stream_lead } else { SEGMENT_BLOCKS };
        let mut starts = std::mem::take(&mut scratch.starts);
        self.list_reads(&segments, (next, lead), &mut starts);
        let mut reads = match segments.first() {
            _ if self.streams() => Reads::new(&starts, lead, lead),
            // The item before it has prefetched the first segment's keys.
            Some(first) if previous.is_some() => Reads::new(&starts, lead, first.len),
            // The first read comes too soon to prefetch.
            _ => Reads::new(&starts, lead, 1),
        };

        let mut trees = trees(&segments).peekable();
        while let Some(tree) = trees.next() {
            let later = trees.peek().map(|tree| &tree[0]);
            with_pair!(shape.cache_type, P => self.attend_tree::<I, P>(isa, tree, &mut reads, scratch));

            if later.is_none_or(|later| later.start / SPLIT_TOKENS > tree[0].start / SPLIT_TOKENS) {
                for queries in &mut scratch.queries[..heads] {
                    vectorized!(isa, queries.joined.join(&queries.partial));
                    later.inspect(|_| queries.reset(shape));
                }
            }
        }
        scratch.starts = starts;
        scratch.queries[..heads].iter().map(|queries| &queries.joined)
    }

    /// Puts its queries in `scratch`, with nothing attended to yet.
    fn prepare<I: Isa>(&self, isa: I, qkv: &[f32], previous: Option<&WorkItem>, scratch: &mut Scratch) {
        // The splits of one context have the same queries.
        let is_alike = |other: &WorkItem| std::ptr::eq(other.rows, self.rows) && other.heads == self.heads;
        if !previous.is_some_and(is_alike) {
            vectorized!(isa, self.read_queries(isa, qkv, scratch));
        }
        for queries in &mut scratch.queries[..self.heads.len()] {
            queries.reset(&self.cache.shape);
            queries.joined.reset(self.queries(), queries.partial.width);
        }
    }

    /// Where the keys and the values of its pages start, in the order of reading, and then `lead` keys of `next`.
    fn list_reads(
        &self,
        segments: &[Segment],
        (next, lead): (Option<&WorkItem>, usize),
        starts: &mut Vec<*const u8>,
    ) {
        starts.clear();
        for tree in trees(segments) {
            self.pages(tree).for_each(|page| starts.push(page.keys));
            self.pages(tree).for_each(|page| starts.push(page.values));
        }
        if let Some(next) = next {
            let first = next.segments().next();
            starts.extend(next.pages(first.as_slice()).take(lead).map(|page| page.keys));
        }
    }

    fn pages(&self, tree: &[Segment]) -> impl Iterator<Item = Page> {
        let slabs = tree.iter().flat_map(|segment| &segment.slabs[segment.own()]);
        slabs.flat_map(move |&slab| self.heads.clone().map(move |head| self.cache.shape.page(slab, head)))
    }

    fn attend_tree<I: Isa, P: Pair>(
        &self,
        isa: I,
        tree: &[Segment],
        reads: &mut Reads,
        scratch: &mut Scratch,
    ) {
        let Scratch { queries, visible, bands, .. } = scratch;
        let (shape, heads) = (&self.cache.shape, &mut queries[..self.heads.len()]);
        bands.resize_with(bands.len().max(tree.len()), Vec::new);
        for (segment, bands) in tree.iter().zip(&mut *bands) {
            bands.clear();
            bands.extend(segment.bands(visible, most_rows::<I>()));
        }
        let works = || tree.iter().zip(&*bands).map(|(segment, bands)| Work { shape, segment, bands });
        // How many pages' values are summed at once.
        let together = if self.streams() { 1 } else { SEGMENT_BLOCKS };
        let unit_bytes = DEPTH_UNIT * TILE_VECTORS * I::LANES * size_of::<P>();
        let mut ahead = |Work { segment, bands, .. }, bytes| {
            reads.ahead(segment.own().len() * self.heads.len(), bytes, bands.len(), unit_bytes)
        };
        // SAFETY: the segments and the bands are this item's, as are the queries.
        unsafe {
            for work in works() {
                let ahead = &mut ahead(work, shape.key_bytes);
                vectorized!(isa, {
                    for index in work.segment.own() {
                        for queries in heads.iter_mut() {
                            queries.score::<I, P>(isa, work, index, ahead);
                        }
                    }
                });
            }
            for work in works().filter(|work| !work.segment.is_trunk) {
                heads.iter_mut().for_each(|queries| Self::weigh(isa, queries, work, visible));
            }
            for work in works() {
                let ahead = &mut ahead(work, shape.value_bytes);
                vectorized!(isa, {
                    for first in work.segment.own().step_by(together) {
                        let pages = first..work.segment.len.min(first + together);
                        for queries in heads.iter_mut() {
                            queries.add_values::<I, P>(isa, work, pages.clone(), ahead);
                        }
                    }
                });
            }
        }
    }

    /// Apart, so that it is compiled once for both types of cache.
    unsafe fn weigh<I: Isa>(isa: I, queries: &mut Queries, work: Work, visible: &[Range<usize>]) {
        // SAFETY: the caller's promise.
        vectorized!(isa, unsafe { queries.weigh(isa.simd(), work, visible) })
    }

    #[inline(always)]
    fn read_queries<I: Isa>(&self, isa: I, qkv: &[f32], scratch: &mut Scratch) {
        let (heads, shape) = (self.cache.heads, self.cache.shape);
        let (width, row_width) = (heads.group() * heads.size, self.layer.row_width(heads));
        if scratch.queries.len() < self.heads.len() {
            scratch.queries.resize_with(self.heads.len(), Queries::default);
        }
        scratch.pairs.resize(shape.key_pairs, 0);
        scratch.visible.clear();
        scratch
            .visible
            .extend(self.rows.iter().flat_map(|row| std::iter::repeat_n(row.visible.clone(), heads.group())));
        for (head, queries) in self.heads.clone().zip(&mut scratch.queries) {
            let floats = |row: &Row| &qkv[row.index * row_width + head * width..][..width];
            let rounded = queries
                .rounded
                .at_least::<u32>(self.queries() * shape.key_pairs.next_multiple_of(QUERY_PAIRS));
            queries.scales.clear();
            for (index, row) in self.rows.iter().enumerate() {
                self.rows.get(index + 2).inspect(|later| prefetch_all(floats(later)));
                for query in floats(row).chunks_exact(heads.size) {
                    let scale = scratch.rounder.query(isa.simd(), shape, query, &mut scratch.pairs);
                    for (part, pairs) in scratch.pairs.chunks(QUERY_PAIRS).enumerate() {
                        let place = (part * self.queries() + queries.scales.len()) * QUERY_PAIRS;
                        rounded[place..][..pairs.len()].copy_from_slice(pairs);
                    }
                    queries.scales.push(scale * (self.layer.scale * LOG2_E));
                }
            }
            queries.head = head;
        }
    }

    /// Writes the output of an item with one head, given the result of its whole context.
    ///
    /// # Safety
    /// This item's part of `out` must be valid for writing, and written by nobody else.
    #[inline(always)]
    pub unsafe fn write(&self, whole: &Partial, out: &Grid<f32>) {
        let (size, group) = (self.cache.heads.size, self.cache.heads.group());
        let heads = self.heads.start * group..self.heads.end * group;
        let places = self.rows.iter().flat_map(|row| heads.clone().map(move |head| (row, head)));
        for ((row, head), (sums, softmax)) in places.zip(whole.queries()) {
            let sink = self.layer.sinks.get(head).map(|sink| libm::exp2f(sink * LOG2_E - softmax.max_score));
            let (scale, target) =
                ((softmax.total + sink.unwrap_or(0.0)).recip(), out.at(row.index, head * size));
            for (index, sum) in sums[..size].iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { target.add(index).write(sum * scale) }
            }
        }
    }
}
