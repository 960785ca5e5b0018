//! Large, long-lived buffers on huge pages, which spare a streaming read most of its TLB misses.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

use crate::ops::Workers;
use crate::ops::cache_line::CACHE_LINE;

/// Address space that is reserved at once, so that small matrices share huge pages.
const RESERVED_BYTES: usize = 256 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// Bounds the memory that is touched beyond the last buffer.
const MOST_PAGES_AT_ONCE: usize = 8;

/// Zeroed bytes, aligned to a cache line, that take up memory only once they are touched.
pub struct Buffer {
    map: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let map = MmapOptions::new().len(len).no_reserve_swap().map_anon();
        let map = MmapRaw::from(map.with_context(|| format!("cannot reserve {len} bytes of memory"))?);
        // Only a hint: without huge pages everything still works.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map: Arc::new(map), offset: 0, len })
    }

    pub fn as_slice<T: Pod>(&self) -> &[T] {
        // SAFETY: the range lies in the live, initialised map, and no other `Buffer` overlaps it.
        bytemuck::cast_slice(unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(self.offset), self.len)
        })
    }

    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: as in `as_slice`, and `self` is borrowed exclusively.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.offset), self.len) };
        bytemuck::cast_slice_mut(bytes)
    }
}

/// Hands out consecutive buffers.
#[derive(Default)]
pub struct Arena {
    unused: Option<Buffer>,
    /// How much of that has been touched.
    touched: usize,
}

impl Arena {
    pub fn allocate(&mut self, len: usize, workers: &Workers) -> Result<Buffer> {
        let taken = len.next_multiple_of(CACHE_LINE);
        let (mut unused, mut touched) = match self.unused.take() {
            Some(unused) if unused.len >= taken => (unused, self.touched),
            _ => (Buffer::new(taken.max(RESERVED_BYTES))?, 0),
        };
        if touched < taken {
            // Threads that fill a buffer side by side would all wait for each new page, which a virtual machine's
            // host can take milliseconds to supply. Here each waits for another.
            let round = workers.threads().min(MOST_PAGES_AT_ONCE) * HUGE_PAGE;
            let end = unused.len.min(touched + (taken - touched).next_multiple_of(round));
            workers.for_each(unused.as_mut_slice::<u8>()[touched..end].chunks_mut(HUGE_PAGE), |page| {
                page[page.len() - 1] = 0;
            });
            touched = end;
        }
        let Buffer { map, offset, len: room } = unused;
        let rest = Buffer { map: Arc::clone(&map), offset: offset + taken, len: room - taken };
        *self = Self { unused: Some(rest), touched: touched - taken };
        Ok(Buffer { map, offset, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_zeroed_and_touching_ahead_spoils_none() {
        let (mut arena, workers) = (Arena::default(), Workers::new(3).unwrap());
        let lens = [0, 1, HUGE_PAGE - 64, 2 * HUGE_PAGE, 100, 3 * HUGE_PAGE + 1, HUGE_PAGE];
        let buffers = lens.map(|len| {
            let mut buffer = arena.allocate(len, &workers).unwrap();
            assert!(buffer.as_slice::<u8>() == vec![0; len]);
            buffer.as_mut_slice().fill(1u8);
            buffer
        });
        assert!(buffers.iter().zip(lens).all(|(buffer, len)| buffer.as_slice::<u8>() == vec![1; len]));
    }
}
