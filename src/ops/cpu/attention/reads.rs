//! Prefetches the pages of a work item, under the products of earlier ones.

use super::page::SCALE_BYTES;
use crate::ops::cache_line::{CACHE_LINE, prefetch};

/// An item's *reads*, each the keys or the values of one page.
pub struct Reads<'a> {
    /// Where each starts, in the order of the products.
    starts: &'a [*const u8],
    /// How many should be prefetched by now, and how many are.
    due: usize,
    fetched: usize,
}

impl<'a> Reads<'a> {
    /// The prefetching starts after the first `fetched` reads, at least one, and hurries until it is `lead` ahead.
    pub fn new(starts: &'a [*const u8], lead: usize, fetched: usize) -> Self {
        Self { starts, due: lead, fetched }
    }

    /// For the next product. It has so many `reads` of so many `bytes`, and `tiles` that each go through them all,
    /// `unit_bytes` at a time.
    pub fn ahead(&mut self, reads: usize, bytes: usize, tiles: usize, unit_bytes: usize) -> Ahead<'a> {
        // So many tiles prefetch one read between them. To hurry, half as many do.
        let sharers = if self.fetched < self.due { tiles.div_ceil(2) } else { tiles };
        self.due += reads;
        let first = self.fetched;
        self.fetched = self.due.min(first + reads * tiles / sharers);
        let [first, end] = [first, self.fetched].map(|read| read.min(self.starts.len()));
        let starts = &self.starts[first.saturating_sub(1)..end];
        Ahead { starts, bytes, offset: 0, step: unit_bytes.div_ceil(sharers) }
    }
}

/// The reads to prefetch under one product.
pub struct Ahead<'a> {
    /// The read before them, which gets its second hints, and then these.
    starts: &'a [*const u8],
    /// How much to prefetch of each, and how far it has got in the current one.
    bytes: usize,
    offset: usize,
    /// For each unit of a tile's depth: the bytes to move on.
    step: usize,
}

impl Ahead<'_> {
    /// For a tile of so many units: where to start, the same place in the read before, and the step.
    /// When no read is left, it stays at `idle`.
    #[inline(always)]
    pub fn take(&mut self, units: usize, idle: *const u8) -> ([*const u8; 2], usize) {
        let [before, first, ..] = self.starts else { return ([idle; 2], 0) };
        let places = [first.wrapping_add(self.offset), before.wrapping_add(self.offset)];
        self.offset += units * self.step;
        if self.offset >= self.bytes {
            // If those were keys, these are their scales.
            for offset in (0..SCALE_BYTES).step_by(CACHE_LINE) {
                prefetch(first.wrapping_add(self.bytes + offset), false);
            }
            (self.starts, self.offset) = (&self.starts[1..], 0);
        }
        (places, self.step)
    }
}
