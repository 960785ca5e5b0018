//! A square of an image, and its place in a prompt.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::engine::hashing::shortened;
use crate::engine::scheduler::BlockHash;
use crate::picture::Pixels;

pub struct ImageTile {
    /// Where the tower's rows take the place of the prompt's tokens.
    pub(super) positions: Range<usize>,
    pub(super) pixels: Pixels,
    pub(super) hash: BlockHash,
    /// Once the tower has made them. They outlast a preemption, and forks share them.
    pub(super) rows: OnceLock<Arc<[f32]>>,
}

impl ImageTile {
    pub fn new(positions: Range<usize>, pixels: Pixels) -> Self {
        Self { positions, hash: shortened(blake3::hash(&pixels)), pixels, rows: OnceLock::new() }
    }

    pub(in crate::engine) fn row(&self, position: usize) -> Option<&[f32]> {
        let rows = self.rows.get()?;
        rows.chunks_exact(rows.len() / self.positions.len()).nth(position - self.positions.start)
    }
}

/// Those of a prompt's tiles that have a row among `positions`.
pub fn tiles_at(tiles: &[ImageTile], positions: Range<usize>) -> &[ImageTile] {
    let tiles = &tiles[tiles.partition_point(|tile| tile.positions.end <= positions.start)..];
    &tiles[..tiles.partition_point(|tile| tile.positions.start < positions.end)]
}

/// What the tiles add to the hash of a block at some positions.
pub fn hashes_at(tiles: &[ImageTile]) -> impl Fn(Range<usize>) -> Vec<(usize, BlockHash)> {
    |positions| tiles_at(tiles, positions).iter().map(|tile| (tile.positions.start, tile.hash)).collect()
}

/// The positions of the tiles that have no rows yet.
pub fn missing(tiles: &[ImageTile]) -> Vec<Range<usize>> {
    tiles.iter().filter(|tile| tile.rows.get().is_none()).map(|tile| tile.positions.clone()).collect()
}
