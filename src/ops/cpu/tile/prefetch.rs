//! Software prefetching, which keeps the memory busy while a tile computes.

use crate::ops::cache_line::{CACHE_LINE, prefetch, prefetch_once};
use crate::ops::cpu::isa::Isa;

/// Memory that a later tile will read, fetched a little at a time while this one computes.
#[derive(Clone, Copy)]
pub struct Prefetch {
    next: *const u8,
    /// Bytes to move on for each cache line that the tile reads.
    stride: usize,
}

impl Prefetch {
    /// Fetches from `start` on, one byte for every `slowdown` bytes that the tile reads.
    #[inline(always)]
    pub fn new<T>(start: *const T, slowdown: usize) -> Self {
        Self { next: start.cast(), stride: CACHE_LINE.div_ceil(slowdown) }
    }

    #[inline(always)]
    pub fn after_reading<I: Isa>(&mut self, bytes: usize) {
        self.advance(bytes, I::PREFETCHES_TO_L2);
    }

    /// For a tile that alone reads these bytes. With `once`, they bypass the larger caches.
    #[inline(always)]
    pub fn stream(&mut self, bytes: usize, once: bool) {
        for offset in (0..bytes).step_by(CACHE_LINE) {
            let line = self.next.wrapping_add(offset);
            if once { prefetch_once(line) } else { prefetch(line, false) }
        }
        self.next = self.next.wrapping_add(bytes);
    }

    /// With `to_l2`, prefetches into the L2 cache only.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize, to_l2: bool) {
        let lines = bytes.div_ceil(CACHE_LINE);
        prefetch(self.next, to_l2);
        if self.stride * lines > CACHE_LINE {
            for line in 1..lines {
                prefetch(self.next.wrapping_add(line * self.stride), to_l2);
            }
        }
        self.next = self.next.wrapping_add(self.stride * bytes / CACHE_LINE);
    }
}
