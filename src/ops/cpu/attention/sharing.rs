//! Finds the rows of a batch that read the same blocks.

use std::ops::Range;

use crate::ops::{Attention, BLOCK_TOKENS, BlockId, Run};

pub const SEGMENT_BLOCKS: usize = 8;
pub const SEGMENT_TOKENS: usize = SEGMENT_BLOCKS * BLOCK_TOKENS;

pub struct Row<'a> {
    /// Its place in the batch.
    pub index: usize,
    /// The positions that it sees.
    pub visible: Range<usize>,
    pub context: Context<'a>,
}

/// The blocks that any row of one run sees.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    first: usize,
    blocks: &'a [BlockId],
}

impl<'a> Context<'a> {
    fn new(run: &Run<'a>, layer: Attention) -> Self {
        let first = layer.first_visible(run.start) / BLOCK_TOKENS;
        Self { first, blocks: &run.blocks[first..run.positions().end.div_ceil(BLOCK_TOKENS)] }
    }

    /// The sequence's block of this number.
    pub fn block(self, number: usize) -> BlockId {
        self.blocks[number - self.first]
    }

    /// Those of its blocks that lie in these segments, and the number of the first.
    fn within(self, segments: Range<usize>) -> (usize, &'a [BlockId]) {
        let index = |segment: usize| {
            segment.saturating_mul(SEGMENT_BLOCKS).saturating_sub(self.first).min(self.blocks.len())
        };
        (self.first + index(segments.start), &self.blocks[index(segments.start)..index(segments.end)])
    }

    /// Whether one read of a segment serves both.
    pub fn shares(self, other: Self, segment: usize) -> bool {
        let is_same_run = self.first == other.first && std::ptr::eq(self.blocks, other.blocks);
        is_same_run || self.within(segment..segment + 1) == other.within(segment..segment + 1)
    }

    /// The first segment that no window cuts into.
    fn first_segment(self) -> usize {
        self.first.div_ceil(SEGMENT_BLOCKS)
    }
}

/// The batch's rows, in an order that puts those with the longest common prefixes side by side.
pub fn sorted_rows<'a>(runs: &[Run<'a>], layer: Attention) -> Vec<Row<'a>> {
    let mut rows = 0;
    let mut placed = Vec::from_iter(runs.iter().map(|run| {
        rows += run.rows;
        (run, rows - run.rows, Context::new(run, layer))
    }));
    placed.sort_by_key(|(.., context)| context.within(context.first_segment()..usize::MAX));
    let mut rows = Vec::with_capacity(rows);
    for (run, first_row, context) in placed {
        rows.extend(run.positions().zip(first_row..).map(|(position, index)| {
            let end = layer.end_of_visible(position, run.positions().end);
            Row { index, visible: layer.first_visible(position)..end, context }
        }));
    }
    rows
}

/// Cuts sorted rows into the groups that have a segment in common.
pub fn families<'a, 'b>(rows: &'a [Row<'b>]) -> impl Iterator<Item = &'a [Row<'b>]> {
    rows.chunk_by(|a, b| a.context.shares(b.context, a.context.first_segment()))
}

/// The least range that covers whatever parts of `ranges` lie within `bounds`. It is empty if none does.
#[inline(always)]
pub fn covered<'a>(ranges: impl IntoIterator<Item = &'a Range<usize>>, bounds: Range<usize>) -> Range<usize> {
    let (mut first, mut last) = (bounds.end, bounds.start);
    for range in ranges {
        let (start, end) = (range.start.max(bounds.start), range.end.min(bounds.end));
        if start < end {
            (first, last) = (first.min(start), last.max(end));
        }
    }
    first..last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_with_a_segment_in_common_are_one_family_with_the_longest_prefixes_side_by_side() {
        let table = |shared: BlockId, own: BlockId| Vec::from_iter((0..shared).chain(own..own + 20 - shared));
        let tables = [table(16, 100), table(7, 200), table(8, 300), table(16, 400), table(0, 500)];
        let runs = Vec::from_iter(tables.iter().map(|blocks| Run { start: 630, rows: 1, blocks }));
        let rows = sorted_rows(&runs, Attention::new(0, 1.0, None));
        let indices = |family: &[Row]| Vec::from_iter(family.iter().map(|row| row.index));
        assert_eq!(Vec::from_iter(families(&rows).map(indices)), [vec![0, 3, 2], vec![1], vec![4]]);
        let shares =
            |a: usize, b: usize| [0, 1, 2].map(|segment| rows[a].context.shares(rows[b].context, segment));
        assert_eq!([shares(0, 1), shares(1, 2)], [[true, true, false], [true, false, false]]);
    }
}
