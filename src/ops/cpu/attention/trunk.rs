//! Sequences usually part in the middle of a segment. The blocks before that place are a *trunk*, which all
//! their queries multiply by together. Each *branch* then adds its own blocks, and has its own softmax.
//! The products are exact, so this changes no result.

use std::ops::Range;

use super::segment::Segment;
use crate::ops::BLOCK_TOKENS;

/// Puts each trunk that `segments` have before its branches. `visible` is the positions that each query sees.
pub fn add_trunks(segments: &mut Vec<Segment>, visible: &[Range<usize>]) {
    let mut first = 0;
    while let Some(branches) = segments[first..].chunk_by_mut(begin_alike).next() {
        let (count, len) = (branches.len(), trunk_len(branches, visible));
        if len > 0 {
            let queries = branches[0].queries.start..branches[count - 1].queries.end;
            let trunk = Segment { queries, len, is_trunk: true, ..branches[0] };
            branches.iter_mut().for_each(|branch| branch.in_trunk = len);
            segments.insert(first, trunk);
            first += 1;
        }
        first += count;
    }
}

/// Each trunk with its branches, and each other segment alone.
pub fn trees(segments: &[Segment]) -> impl Iterator<Item = &[Segment]> {
    segments.chunk_by(|_, next| next.in_trunk > 0)
}

fn begin_alike(a: &Segment, b: &Segment) -> bool {
    (a.start, a.slabs[0], a.queries.end) == (b.start, b.slabs[0], b.queries.start)
}

/// Every query must see into the trunk's first block, and past its last.
fn trunk_len(branches: &[Segment], visible: &[Range<usize>]) -> usize {
    let [first, .., last] = branches else { return 0 };
    let in_common =
        |other: &Segment| first.slabs.iter().zip(other.slabs).take_while(|&(&a, b)| a == b).count();
    let passed = |seen: &Range<usize>| match seen.start < first.start + BLOCK_TOKENS {
        true => seen.end.saturating_sub(first.start + 1) / BLOCK_TOKENS,
        false => 0,
    };
    let seen = visible[first.queries.start..last.queries.end].iter().map(passed);
    branches.iter().map(|branch| in_common(branch).min(branch.len - 1)).chain(seen).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::super::sharing::SEGMENT_BLOCKS;
    use super::*;

    /// The slabs that each segment multiplies by, for one query each with these blocks and this view.
    fn own_slabs(sequences: &[(&[usize], Range<usize>)]) -> Vec<Range<usize>> {
        let mut segments = Vec::from_iter(sequences.iter().enumerate().map(|(query, (blocks, _))| {
            let mut slabs = [std::ptr::null(); SEGMENT_BLOCKS];
            slabs
                .iter_mut()
                .zip(*blocks)
                .for_each(|(slab, &block)| *slab = std::ptr::without_provenance(block));
            Segment {
                queries: query..query + 1,
                start: 0,
                slabs,
                len: blocks.len(),
                in_trunk: 0,
                is_trunk: false,
            }
        }));
        add_trunks(&mut segments, &Vec::from_iter(sequences.iter().map(|(_, seen)| seen.clone())));
        segments.iter().map(Segment::own).collect()
    }

    #[test]
    fn a_trunk_is_the_blocks_that_all_its_branches_have_and_see_past() {
        let (a, b, other) = (&[1, 2, 3][..], &[1, 2, 4, 5][..], &[6, 7][..]);
        assert_eq!(own_slabs(&[(a, 0..70), (b, 0..100), (other, 0..40)]), [0..2, 2..3, 2..4, 0..2]);
        assert_eq!(own_slabs(&[(a, 0..64), (b, 0..100)]), [0..1, 1..3, 1..4]);
        assert_eq!(own_slabs(&[(a, 32..70), (b, 0..100)]), [0..3, 0..4]);
    }
}
