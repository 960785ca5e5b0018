//! Software prefetching, which keeps the memory busy while a tile computes.

use pulp::Simd;

use crate::ops::cache_line::{CACHE_LINE, prefetch, prefetch_once};
use crate::ops::cpu::isa::Isa;

/// How far ahead [`Lookahead::alone`] fetches.
const LEAD_BYTES: usize = 8192;

/// How far ahead of its weights a tile prefetches, and how fast.
#[derive(Clone, Copy)]
pub struct Lookahead {
    distance: usize,
    /// Bytes to move on for each cache line that the tile reads.
    stride: usize,
    /// Whether the lines are read only once, and so go past the larger caches.
    bypasses: bool,
}

impl Lookahead {
    /// Fetches one byte for every `slowdown` bytes that the tile reads.
    #[inline(always)]
    pub fn new(distance: usize, slowdown: usize) -> Self {
        Self { distance, stride: CACHE_LINE.div_ceil(slowdown), bypasses: false }
    }

    /// For a tile that alone reads its weights.
    #[inline(always)]
    pub fn alone(bypasses: bool) -> Self {
        Self { bypasses, ..Self::new(LEAD_BYTES, 1) }
    }

    #[inline(always)]
    pub fn of(self, weights: *const u8) -> Prefetch {
        Prefetch { next: weights.wrapping_add(self.distance), stride: self.stride, bypasses: self.bypasses }
    }
}

/// Memory that a later tile will read, fetched a little at a time while this one computes.
#[derive(Clone, Copy)]
pub struct Prefetch {
    next: *const u8,
    /// These two are as in [`Lookahead`].
    stride: usize,
    bypasses: bool,
}

impl Prefetch {
    /// Fetches from `start` on. `slowdown` is as for [`Lookahead::new`].
    #[inline(always)]
    pub fn new<T>(start: *const T, slowdown: usize) -> Self {
        Lookahead::new(0, slowdown).of(start.cast())
    }

    #[inline(always)]
    pub fn after_reading<I: Isa>(&mut self, bytes: usize) {
        self.advance::<I::Simd>(bytes, I::PREFETCHES_TO_L2);
    }

    /// With `to_l2`, prefetches into the L2 cache only. It takes more than one line to bypass the larger caches.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, bytes: usize, to_l2: bool) {
        let lines = bytes.div_ceil(CACHE_LINE);
        // One of many tiles has no time to spare, so its case comes first.
        if self.stride * lines <= CACHE_LINE {
            prefetch(self.next, to_l2);
        } else if self.bypasses {
            for line in 0..lines {
                let line = self.next.wrapping_add(line * CACHE_LINE);
                prefetch_once(line);
                // With wide vectors, a core has so many reads in flight that it may drop a hint, so each line
                // gets another halfway. Unpacking narrow ones spaces the reads out.
                if S::F32_LANES >= 16 {
                    prefetch_once(line.wrapping_sub(LEAD_BYTES / 2));
                }
            }
        } else {
            for line in 0..lines {
                prefetch(self.next.wrapping_add(line * self.stride), to_l2);
            }
        }
        self.next = self.next.wrapping_add(self.stride * bytes / CACHE_LINE);
    }
}
