//! Cuts a batch's attention into pieces, and shares those among the threads. None of this changes a result.

use std::ops::Range;

use super::cache::Cache;
use super::item::{SPLIT_TOKENS, STREAMED_QUERIES, WorkItem};
use super::partial::Partial;
use super::sharing::{Row, covered, families};
use crate::ops::cpu::tile::split_evenly;
use crate::ops::{Attention, Workers};

/// With this many pieces each, threads finish at about the same time.
const EVEN_PIECES: usize = 4;
/// The most queries that share one read of the context.
const MOST_QUERIES: usize = 96;

/// A work item with one KV head.
pub struct Piece<'a> {
    pub item: WorkItem<'a>,
    /// If the item has only one split of its context: where it leaves that split's result.
    pub result: Option<Partial>,
}

impl<'a> Piece<'a> {
    /// Whether the piece after this one is the next head of the same stream.
    pub fn streams_with(&self, Piece { item: next, .. }: &Self) -> bool {
        let item = &self.item;
        item.streams()
            && std::ptr::eq(item.rows, next.rows)
            && (item.heads.end, &item.positions) == (next.heads.start, &next.positions)
    }

    /// One item for pieces that stream together.
    pub fn merge(pieces: &[Self]) -> WorkItem<'a> {
        let first = &pieces[0].item;
        WorkItem { heads: first.heads.start..first.heads.start + pieces.len(), ..first.clone() }
    }
}

fn cost(item: &WorkItem) -> usize {
    item.heads.len() * item.positions.len() * item.queries().max(STREAMED_QUERIES)
}

/// An item stays whole if it fits in one portion.
pub fn pieces<'a>(
    cache: &'a Cache,
    layer: &'a Attention,
    rows: &'a [Row],
    workers: &Workers,
) -> Vec<Piece<'a>> {
    let items = whole_items(cache, layer, rows, workers.threads());
    let mut left = items.iter().map(cost).sum::<usize>();
    let mut pieces = Vec::new();
    for item in items {
        let Range { start, end } = item.positions;
        let splits = start / SPLIT_TOKENS..end.div_ceil(SPLIT_TOKENS);
        let mut add = |positions: Range<usize>, is_split: bool| {
            pieces.extend(item.heads.clone().map(|head| Piece {
                item: WorkItem { heads: head..head + 1, positions: positions.clone(), ..item },
                result: is_split.then(Partial::default),
            }))
        };
        if cost(&item) <= workers.portion(left) || splits.len() == 1 {
            add(start..end, false);
        } else {
            splits.for_each(|split| {
                add(start.max(split * SPLIT_TOKENS)..end.min((split + 1) * SPLIT_TOKENS), true)
            });
        }
        left -= cost(&item);
    }
    pieces
}

/// Items that each have their rows' whole context.
fn whole_items<'a>(
    cache: &'a Cache,
    layer: &'a Attention,
    rows: &'a [Row],
    threads: usize,
) -> Vec<WorkItem<'a>> {
    let heads = cache.heads;
    // Fewer queries share a read where that keeps more threads busy.
    let splits: usize = rows.iter().map(|row| row.visible.len().div_ceil(SPLIT_TOKENS)).sum();
    let queries = (splits * heads.query / (EVEN_PIECES * threads)).clamp(2 * STREAMED_QUERIES, MOST_QUERIES);
    let item = |rows: &'a [Row], heads| {
        let positions = covered(rows.iter().map(|row| &row.visible), 0..usize::MAX);
        WorkItem { cache, layer, rows, heads, positions }
    };
    let mut items = Vec::new();
    for family in families(rows) {
        let whole = item(family, 0..heads.key_value);
        if whole.streams() {
            items.push(whole);
            continue;
        }
        for head in 0..heads.key_value {
            // A prompt's longest contexts come first, so that the job ends on short items.
            let groups = split_evenly(0..family.len(), (queries / heads.group()).max(1)).rev();
            items.extend(groups.map(|rows| item(&family[rows], head..head + 1)));
        }
    }
    items
}

/// Groups of pieces that each go to one thread, and cost about one [portion](Workers::portion).
pub fn shares<'a, 'b>(
    mut pieces: &'a mut [Piece<'b>],
    workers: &Workers,
) -> impl Iterator<Item = &'a mut [Piece<'b>]> {
    let mut left: usize = pieces.iter().map(|piece| cost(&piece.item)).sum();
    std::iter::from_fn(move || {
        let (mut count, end) = (0, left - workers.portion(left));
        let mut rest = left;
        // To the nearest piece, since one piece may be as large as a share.
        while count < pieces.len() && (count == 0 || rest > end + cost(&pieces[count].item) / 2) {
            rest -= cost(&pieces[count].item);
            count += 1;
        }
        // Where it can, a share ends with a stream's last head.
        let ends_stream =
            |&count: &usize| pieces.get(count).is_none_or(|next| !pieces[count - 1].streams_with(next));
        let share = pieces.split_off_mut(..(1..=count).rfind(ends_stream).unwrap_or(count))?;
        left -= share.iter().map(|piece| cost(&piece.item)).sum::<usize>();
        (!share.is_empty()).then_some(share)
    })
}
