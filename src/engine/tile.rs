//! A square of an image, and its place in a prompt.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::blocks::BlockHash;
use super::pages::hash_of;
use crate::picture::Pixels;

pub struct Tile {
    /// Where the tower's rows take the place of the prompt's tokens.
    pub(super) positions: Range<usize>,
    pub(super) pixels: Pixels,
    pub(super) hash: BlockHash,
    /// Once the tower has made them. They outlast a preemption, and forks share them.
    pub(super) rows: OnceLock<Arc<[f32]>>,
}

impl Tile {
    pub fn new(positions: Range<usize>, pixels: Pixels) -> Self {
        Self { positions, hash: hash_of(&pixels), pixels, rows: OnceLock::new() }
    }

    pub(super) fn row(&self, position: usize) -> Option<&[f32]> {
        let rows = self.rows.get()?;
        rows.chunks_exact(rows.len() / self.positions.len()).nth(position - self.positions.start)
    }
}

/// Those of a prompt's tiles that have a row among `positions`.
pub fn among(tiles: &[Tile], positions: Range<usize>) -> &[Tile] {
    let tiles = &tiles[tiles.partition_point(|tile| tile.positions.end <= positions.start)..];
    &tiles[..tiles.partition_point(|tile| tile.positions.start < positions.end)]
}
