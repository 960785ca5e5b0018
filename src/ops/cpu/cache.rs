//! The paged KV cache, in f16.
//!
//! A block is contiguous, and holds one page for each layer and key head. A page has the keys as
//! (element, token) and then the values as (token, element): each is the right side of a product.

use std::ops::Range;

use anyhow::{Context, Result};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::memory::Buffer;
use super::tile::Grid;
use crate::ops::{BLOCK_TOKENS, BlockId, Heads, Run, Workers};

/// Below this many rows, one thread writes them all.
const PARALLEL_ROWS: usize = 16;

pub struct Cache {
    pub(super) heads: Heads,
    /// The head size, rounded up to whole tiles.
    pub(super) value_width: usize,
    layers: usize,
    pages: Buffer,
}

impl Cache {
    pub(super) fn new(heads: Heads, layers: usize, blocks: usize, tile_width: usize) -> Result<Self> {
        let value_width = heads.size.next_multiple_of(tile_width);
        let block_bytes = Self::block_bytes(heads, layers, tile_width);
        let bytes = blocks.checked_mul(block_bytes).context("the KV cache is too large")?;
        Ok(Self { heads, value_width, layers, pages: Buffer::new(bytes)? })
    }

    pub(super) fn block_bytes(heads: Heads, layers: usize, tile_width: usize) -> usize {
        let token_width = heads.size + heads.size.next_multiple_of(tile_width);
        layers * heads.key_value * BLOCK_TOKENS * token_width * size_of::<f16>()
    }

    fn page_len(&self) -> usize {
        BLOCK_TOKENS * (self.heads.size + self.value_width)
    }

    fn page_start(&self, block: BlockId, layer: usize, head: usize) -> usize {
        ((block as usize * self.layers + layer) * self.heads.key_value + head) * self.page_len()
    }

    /// The keys and the values of one page.
    #[inline(always)]
    pub(super) fn page(&self, block: BlockId, layer: usize, head: usize) -> (Grid<f16>, Grid<f16>) {
        let page = &self.pages.as_slice::<f16>()[self.page_start(block, layer, head)..][..self.page_len()];
        let (keys, values) = page.split_at(BLOCK_TOKENS * self.heads.size);
        (Grid::new(keys.as_ptr(), BLOCK_TOKENS), Grid::new(values.as_ptr(), self.value_width))
    }

    fn extent(&self, block: BlockId) -> Range<usize> {
        self.page_start(block, 0, 0)..self.page_start(block + 1, 0, 0)
    }

    pub(super) fn block(&self, block: BlockId) -> &[f16] {
        &self.pages.as_slice()[self.extent(block)]
    }

    pub(super) fn block_mut(&mut self, block: BlockId) -> &mut [f16] {
        let extent = self.extent(block);
        &mut self.pages.as_mut_slice()[extent]
    }

    pub(super) fn copy_block(&mut self, from: BlockId, to: BlockId) {
        let (source, target) = (self.extent(from), self.extent(to).start);
        self.pages.as_mut_slice::<f16>().copy_within(source, target);
    }

    /// Stores the keys and values of a batch's rows.
    pub(super) fn write(&mut self, workers: &Workers, qkv: &[f32], layer: usize, runs: &[Run]) {
        let (heads, value_width, page_len) = (self.heads, self.value_width, self.page_len());
        // The rows that go to each block, in the order of the blocks, so that each can be split off.
        let mut writes = Vec::new();
        let mut rows = qkv;
        for run in runs {
            let (mut position, end) = (run.start, run.positions().end);
            while position < end {
                let slot = position % BLOCK_TOKENS;
                let count = (BLOCK_TOKENS - slot).min(end - position);
                let start = self.page_start(run.blocks[position / BLOCK_TOKENS], layer, 0);
                let these;
                (these, rows) = rows.split_at(count * heads.row_width());
                writes.push((start, slot, these));
                position += count;
            }
        }
        writes.sort_unstable_by_key(|&(start, ..)| start);

        let (mut rest, mut rest_start) = (self.pages.as_mut_slice::<f16>(), 0);
        let writes = writes.into_iter().map(|(start, slot, rows)| {
            let skipped = start.checked_sub(rest_start).expect("no two sequences write to one block");
            let pages;
            (pages, rest) = std::mem::take(&mut rest)[skipped..].split_at_mut(heads.key_value * page_len);
            rest_start = start + pages.len();
            (pages, slot, rows)
        });
        let write = |(pages, first_slot, rows): (&mut [f16], usize, &[f32])| {
            let mut halves = vec![f16::ZERO; 2 * heads.key_width()];
            for (row, slot) in rows.chunks_exact(heads.row_width()).zip(first_slot..) {
                narrow(&row[heads.query_width()..], &mut halves);
                let (keys, values) = halves.split_at(heads.key_width());
                let by_head = keys.chunks_exact(heads.size).zip(values.chunks_exact(heads.size));
                for (page, (key, value)) in pages.chunks_exact_mut(page_len).zip(by_head) {
                    let (keys, values) = page.split_at_mut(BLOCK_TOKENS * heads.size);
                    keys.chunks_exact_mut(BLOCK_TOKENS)
                        .zip(key)
                        .for_each(|(line, &element)| line[slot] = element);
                    values[slot * value_width..][..heads.size].copy_from_slice(value);
                }
            }
        };
        if qkv.len() < PARALLEL_ROWS * heads.row_width() {
            writes.for_each(write)
        } else {
            workers.for_each(writes, write)
        }
    }
}

/// Rounds to f16, saturating: attention multiplies some written values by zero, so all must be finite.
fn narrow(values: &[f32], halves: &mut [f16]) {
    halves.convert_from_f32_slice(values);
    for half in halves {
        let bits = half.to_bits();
        *half = f16::from_bits(bits & 0x8000 | (bits & 0x7FFF).min(f16::MAX.to_bits()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_a_block_counts_the_padding_of_its_values() {
        let heads = Heads { query: 4, key_value: 2, size: 80 };
        let cache = Cache::new(heads, 3, 2, 32).unwrap();
        assert_eq!(size_of_val(cache.block(1)), Cache::block_bytes(heads, 3, 32));
        assert_eq!(Cache::block_bytes(heads, 3, 32), heads.block_bytes(3) * (80 + 96) / (80 + 80));
    }
}
