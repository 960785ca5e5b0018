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
    /// Segments in which one read serves both it and the row before it.
    pub shared: Range<usize>,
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

    /// The segments in which the two have the same blocks, up to the first block that differs or that one lacks.
    /// A segment that a window cuts into counts only if both start in the same block.
    fn shared_with(self, other: Self) -> Range<usize> {
        let first = self.first.max(other.first);
        let [own, others] =
            [self, other].map(|context| context.blocks.get(first - context.first..).unwrap_or_default());
        let alike = own.iter().zip(others).take_while(|(own, other)| own == other).count();
        let start =
            if self.first == other.first { first / SEGMENT_BLOCKS } else { first.div_ceil(SEGMENT_BLOCKS) };
        start..(first + alike) / SEGMENT_BLOCKS
    }

    /// The first segment that no window cuts into.
    fn first_segment(self) -> usize {
        self.first.div_ceil(SEGMENT_BLOCKS)
    }
}

/// The batch's rows, or `only` these, in an order that puts those with the longest common prefixes side by side.
pub fn sorted_rows<'a>(runs: &[Run<'a>], layer: Attention, only: Option<&[u32]>) -> Vec<Row<'a>> {
    let mut rows = 0;
    let mut placed = Vec::from_iter(runs.iter().map(|run| {
        rows += run.rows;
        (run, rows - run.rows, Context::new(run, layer))
    }));
    placed.sort_by_key(|(.., context)| context.within(context.first_segment()..usize::MAX));
    let mut rows = Vec::<Row>::with_capacity(rows);
    for (run, first_row, context) in placed {
        let mut shared = rows.last().map_or(0..0, |before| context.shared_with(before.context));
        for (position, index) in run.positions().zip(first_row..) {
            if only.is_none_or(|only| only.binary_search(&(index as u32)).is_ok()) {
                let visible =
                    layer.first_visible(position)..layer.end_of_visible(position, run.positions().end);
                rows.push(Row { index, visible, context, shared });
                // The rows of one run share everything.
                shared = 0..usize::MAX;
            }
        }
    }
    rows
}

/// Cuts sorted rows into the groups that have a segment in common.
pub fn families<'a, 'b>(rows: &'a [Row<'b>]) -> impl Iterator<Item = &'a [Row<'b>]> {
    rows.chunk_by(|a, b| b.shared.contains(&a.context.first_segment()))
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
        let rows = sorted_rows(&runs, Attention::new(0, 1.0, None), None);
        let indices = |family: &[Row]| Vec::from_iter(family.iter().map(|row| row.index));
        assert_eq!(Vec::from_iter(families(&rows).map(indices)), [vec![0, 3, 2], vec![1], vec![4]]);
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.shared.clone())), [0..0, 0..2, 0..1, 0..0, 0..0]);
    }

    #[test]
    fn a_segment_that_windows_cut_into_is_shared_only_if_they_start_in_the_same_block() {
        let tables = [100, 200].map(|own| Vec::from_iter((0..24).chain(own..own + 4)));
        let shared = |starts: [usize; 2]| {
            let runs = [0, 1].map(|run| Run { start: starts[run], rows: 1, blocks: &tables[run] });
            sorted_rows(&runs, Attention::new(0, 1.0, Some(700)), None)[1].shared.clone()
        };
        assert_eq!([shared([800, 810]), shared([800, 850])], [0..3, 1..3]);
    }
}
