//! Attention over the paged cache, with an online softmax.
//!
//! A *query* is one query head of one row. Queries that share a KV head go through the context together,
//! a *segment* of 256 tokens at a time. So do those of different sequences, as far as their blocks are
//! the same. Segments lie at fixed positions and a masked token weighs exactly zero, so a query's result
//! is the same whichever queries go with it, in prefill or in decode.
//!
//! The softmax starts afresh in each *split* of four segments, and the splits are joined in order. So
//! threads can share one long context, with the same result as one thread.

mod cache;
mod item;
mod lines;
mod page;
mod partial;
mod pieces;
mod reads;
mod rounding;
mod segment;
mod sharing;
mod softmax;
mod tile;
mod trunk;

use std::cell::RefCell;

pub use self::cache::Cache;
use self::item::{Scratch, WorkItem};
use self::partial::Partial;
use self::pieces::{Piece, pieces, shares};
use self::sharing::sorted_rows;
use super::isa::Isa;
use super::tile::Grid;
use crate::ops::{Attention, Run, Workers};
use crate::simd::vectorized;

/// The attention output of every row, or of `only` these, in rising order.
/// The rows' own keys and values must be in the cache.
pub fn attend<I: Isa>(
    isa: I,
    workers: &Workers,
    qkv: &[f32],
    cache: &Cache,
    layer: Attention,
    runs: &[Run],
    only: Option<&[u32]>,
) -> Vec<f32> {
    let (rows, all_rows) = (sorted_rows(runs, layer, only), runs.iter().map(|run| run.rows).sum::<usize>());
    let len = all_rows * cache.heads.query_width();
    let mut values = Vec::<f32>::with_capacity(len);
    if rows.len() < all_rows {
        values.resize(len, 0.0);
    }
    let mut pieces = pieces(cache, &layer, &rows, workers);

    let out = Grid::new(values.as_mut_ptr(), cache.heads.query_width());
    // SAFETY: the items cover each head of each row once, so they write disjoint ranges of the capacity.
    let write = |item: &WorkItem, whole: &Partial| vectorized!(isa, unsafe { item.write(whole, &out) });

    thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
    workers.for_each(shares(&mut pieces, workers), |share| {
        SCRATCH.with_borrow_mut(|scratch| {
            let groups = share.chunk_by_mut(Piece::streams_with);
            let mut groups = groups.map(|group| (Piece::merge(group), group)).peekable();
            let mut previous = None;
            while let Some((item, group)) = groups.next() {
                let next = groups.peek().map(|(next, _)| next);
                for (piece, attended) in
                    group.iter_mut().zip(item.attend(isa, qkv, [previous.as_ref(), next], scratch))
                {
                    match &mut piece.result {
                        Some(result) => *result = attended.copy(),
                        None => write(&piece.item, attended),
                    }
                }
                previous = Some(item);
            }
        })
    });

    pieces.retain(|piece| piece.result.is_some());
    // The sort is stable, so each item's splits stay in order.
    let owner = |piece: &Piece| (piece.item.rows[0].index, piece.item.heads.start);
    pieces.sort_by_key(owner);
    workers.for_each(pieces.chunk_by_mut(|a, b| owner(a) == owner(b)), |splits| {
        let [Piece { item, result: Some(joined) }, later @ ..] = splits else { return };
        for result in later.iter().flat_map(|split| &split.result) {
            vectorized!(isa, joined.join(result));
        }
        write(item, joined);
    });
    // SAFETY: every item has been written, and a row with no item is zeros.
    unsafe { values.set_len(len) };
    values
}
