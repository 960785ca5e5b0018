//! The paged KV cache. A block is contiguous, and holds one [slab](super::page) for each layer.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::page::{PageShape, Pair, SCALE_BYTES, STRIP_COLUMNS, TOKEN_PAIRS, with_pair};
use super::rounding::{Rounder, round_halves, value_scale};
use crate::ops::cache_line::{prefetch, prefetch_all};
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::memory::Buffer;
use crate::ops::{BLOCK_TOKENS, BlockId, CacheType, Heads, Run, Workers};
use crate::simd::{Vectors, vectorized};

/// Below this many heads, one thread writes them all.
const PARALLEL_HEADS: usize = 16;
/// Writes are handed out in this many shares for each thread.
const SHARES: usize = 4;

pub struct Cache {
    pub(in crate::ops::cpu) heads: Heads,
    pub(super) shape: PageShape,
    layers: usize,
    pages: Buffer,
}

impl Cache {
    pub fn new(heads: Heads, layers: usize, blocks: usize, cache_type: CacheType) -> Result<Self> {
        let block_bytes = Self::block_bytes(heads, layers, cache_type);
        let bytes = blocks.checked_mul(block_bytes).context("the KV cache is too large")?;
        Ok(Self { heads, shape: PageShape::new(heads, cache_type), layers, pages: Buffer::new(bytes)? })
    }

    pub fn block_bytes(heads: Heads, layers: usize, cache_type: CacheType) -> usize {
        layers * PageShape::new(heads, cache_type).slab_bytes
    }

    fn slab_start(&self, block: BlockId, layer: usize) -> usize {
        (block as usize * self.layers + layer) * self.shape.slab_bytes
    }

    pub(super) fn slab(&self, block: BlockId, layer: usize) -> &[u8] {
        &self.pages.as_slice()[self.slab_start(block, layer)..][..self.shape.slab_bytes]
    }

    fn extent(&self, block: BlockId) -> Range<usize> {
        self.slab_start(block, 0)..self.slab_start(block + 1, 0)
    }

    pub fn block(&self, block: BlockId) -> &[u8] {
        &self.pages.as_slice()[self.extent(block)]
    }

    pub fn import_block(&mut self, block: BlockId, bytes: &[u8]) -> Result<()> {
        let (extent, shape) = (self.extent(block), self.shape);
        ensure!(bytes.len() == extent.len(), "the KV block is of another size");
        let keys = (bytes.chunks_exact(shape.slab_bytes))
            .flat_map(|slab| slab[..shape.values_start].chunks_exact(shape.key_bytes + SCALE_BYTES));
        let mut scales = keys.flat_map(|keys| keys[shape.key_bytes..].as_chunks().0);
        ensure!(
            scales.all(|&scale| f32::from_ne_bytes(scale).is_finite()),
            "the KV block holds NaN or infinity"
        );
        self.pages.as_mut_slice()[extent].copy_from_slice(bytes);
        Ok(())
    }

    pub fn copy_block(&mut self, from: BlockId, to: BlockId) {
        let (source, target) = (self.extent(from), self.extent(to).start);
        self.pages.as_mut_slice::<u8>().copy_within(source, target);
    }

    /// Stores the keys and values of a batch's rows.
    pub fn write<I: Isa>(&mut self, isa: I, workers: &Workers, qkv: &[f32], layer: usize, runs: &[Run]) {
        let (heads, shape) = (self.heads, self.shape);
        // The rows that go to each block, in the order of the blocks, so that each can be split off.
        let mut blocks = Vec::new();
        let mut rows = qkv;
        for run in runs {
            let (mut position, end) = (run.start, run.positions().end);
            while position < end {
                let slot = position % BLOCK_TOKENS;
                let count = (BLOCK_TOKENS - slot).min(end - position);
                let start = self.slab_start(run.blocks[position / BLOCK_TOKENS], layer);
                let these;
                (these, rows) = rows.split_at(count * heads.row_width());
                blocks.push((start, slot, these));
                position += count;
            }
        }
        blocks.sort_unstable_by_key(|&(start, ..)| start);

        let (mut rest, mut rest_start) = (self.pages.as_mut_slice::<u8>(), 0);
        let mut writes = Vec::new();
        for (start, slot, rows) in blocks {
            let skipped = start.checked_sub(rest_start).expect("no two sequences write to one block");
            let slab;
            (slab, rest) = rest[skipped..].split_at_mut(shape.slab_bytes);
            rest_start = start + slab.len();
            let (keys, values) = slab.split_at_mut(shape.values_start);
            let pages = keys
                .chunks_exact_mut(shape.key_bytes + SCALE_BYTES)
                .zip(values.chunks_exact_mut(shape.value_bytes));
            writes.extend(pages.enumerate().map(|(head, (keys, values))| Write {
                head,
                keys,
                values,
                slot,
                rows,
            }));
        }
        thread_local!(static ROUNDER: RefCell<Rounder> = RefCell::default());
        let writes_alone = qkv.len() * heads.key_value < PARALLEL_HEADS * heads.row_width();
        let together = if writes_alone { writes.len() } else { writes.len() / (SHARES * workers.threads()) };
        workers.for_each(writes.chunks_mut(together.max(1)), |writes| {
            ROUNDER.with_borrow_mut(|rounder| {
                with_pair!(shape.cache_type, P => vectorized!(isa, write_all::<_, P>(isa.simd(), heads, shape, writes, rounder)))
            })
        });
    }
}

/// One key head of the rows that go to one page, from `slot` on.
struct Write<'a> {
    head: usize,
    /// With the scales.
    keys: &'a mut [u8],
    values: &'a mut [u8],
    slot: usize,
    rows: &'a [f32],
}

impl Write<'_> {
    /// A token is spread over many lines of its page, which are seldom in a cache.
    #[inline(always)]
    fn prefetch<P: Pair>(&self, shape: PageShape, slot: usize) {
        let line_bytes = STRIP_COLUMNS * size_of::<P>();
        let strip = &self.keys[slot / STRIP_COLUMNS * shape.key_pairs * line_bytes..];
        if slot == self.slot || slot.is_multiple_of(STRIP_COLUMNS) {
            prefetch_all(&strip[..shape.key_pairs * line_bytes]);
            prefetch_all(&self.keys[shape.key_bytes..]);
        }
        for strip in self.values.chunks_exact(TOKEN_PAIRS * line_bytes) {
            prefetch(&strip[slot % TOKEN_PAIRS * line_bytes], false);
        }
    }

    /// The key and the value in one of its rows.
    #[inline(always)]
    fn head<'a>(&self, heads: Heads, row: &'a [f32]) -> [&'a [f32]; 2] {
        let key = &row[heads.query_width() + self.head * heads.size..];
        [&key[..heads.size], &key[heads.key_width()..][..heads.size]]
    }
}

/// Writes token by token, and prefetches for each next one.
#[inline(always)]
fn write_all<S: Vectors, P: Pair>(
    simd: S,
    heads: Heads,
    shape: PageShape,
    mut writes: &mut [Write],
    rounder: &mut Rounder,
) {
    let mut rounded = vec![P::zeroed(); shape.key_pairs];
    while let Some(write) = writes.split_off_first_mut() {
        for (index, row) in write.rows.chunks_exact(heads.row_width()).enumerate() {
            let is_last = (index + 1) * row.len() == write.rows.len();
            let next =
                if is_last { writes.first().map(|next| (next, 0)) } else { Some((&*write, index + 1)) };
            if let Some((next, index)) = next {
                next.prefetch::<P>(shape, next.slot + index);
                next.head(heads, &next.rows[index * row.len()..]).into_iter().for_each(prefetch_all);
            }

            let (slot, [key, value]) = (write.slot + index, write.head(heads, row));
            let (keys, scales) = write.keys.split_at_mut(shape.key_bytes);
            let key_scale = rounder.key(simd, shape, key, &mut rounded);
            let (lines, _) = bytemuck::cast_slice_mut::<_, P>(keys).as_chunks_mut::<STRIP_COLUMNS>();
            for (line, &pair) in lines[slot / STRIP_COLUMNS * shape.key_pairs..].iter_mut().zip(&rounded) {
                line[slot % STRIP_COLUMNS] = pair;
            }

            let scale = value_scale(simd, shape.cache_type, value);
            let (lines, _) = bytemuck::cast_slice_mut::<_, P>(write.values).as_chunks_mut::<STRIP_COLUMNS>();
            let line = |strip: usize| strip * TOKEN_PAIRS + slot % TOKEN_PAIRS;
            let (whole, rest) = value.as_chunks::<STRIP_COLUMNS>();
            for (strip, &elements) in whole.iter().enumerate() {
                round_halves(&elements, scale, slot / TOKEN_PAIRS, &mut lines[line(strip)]);
            }
            if !rest.is_empty() {
                round_halves(rest, scale, slot / TOKEN_PAIRS, &mut lines[line(whole.len())]);
            }

            let scales = bytemuck::cast_slice_mut(scales);
            // Attention ignores a value's NaN, as it must in masked slots, but not a key's.
            scales[slot] = if scale.is_nan() { scale } else { key_scale };
            scales[BLOCK_TOKENS + slot] = scale;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_a_block_counts_its_scales_and_its_padding() {
        let heads = Heads { query: 4, key_value: 2, size: 68 };
        for (cache_type, bytes) in [(CacheType::Auto, 2), (CacheType::Int8, 1)] {
            let expected = 3 * 2 * BLOCK_TOKENS * ((72 + 80) * bytes + 8);
            assert_eq!(Cache::new(heads, 3, 2, cache_type).unwrap().block(1).len(), expected);
            assert_eq!(Cache::block_bytes(heads, 3, cache_type), expected);
        }
    }
}
