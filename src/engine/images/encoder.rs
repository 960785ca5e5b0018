//! Runs the image encoder on the tiles that prompts wait for, a piece at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::tile::{ImageTile, tiles_at};
use crate::engine::failure::{Failure, contained};
use crate::engine::hashing::Scope;
use crate::engine::scheduler::{BlockHash, Rank};
use crate::model::ImageEncoder;

const REMEMBERED_BYTES: usize = 64 << 20;
/// Keeps the search among them short where tiles are small.
const REMEMBERED_TILES: usize = 512;

/// The tiles of one task's prompt.
pub struct TileQueue<'a> {
    pub task: Rank,
    pub scope: Scope,
    pub tiles: &'a [ImageTile],
    /// The task needs no rows before this.
    pub position: usize,
}

impl<'a> TileQueue<'a> {
    /// The first tile whose rows are needed and not yet made, and a key for its pixels and the salt.
    fn awaited(&self) -> Option<(BlockHash, &'a ImageTile)> {
        let needed = tiles_at(self.tiles, self.position..usize::MAX);
        let tile = needed.iter().find(|tile| tile.rows.get().is_none())?;
        Some((self.scope.hash(&tile.hash.to_le_bytes()), tile))
    }
}

#[derive(Default)]
pub struct TileEncoder {
    /// The key of the tile that is begun, and its next piece.
    current: Option<(BlockHash, usize)>,
    last_served: Option<Rank>,
    /// Oldest first. The prefix cache is not enough: a new question about an image changes the
    /// block in which its last tile ends.
    remembered: VecDeque<(BlockHash, Arc<[f32]>)>,
}

impl TileEncoder {
    /// Runs one piece, if any of `queues`, which are in order of rank, waits for a tile. A failure
    /// comes with the task whose tile it was.
    pub fn run_piece(
        &mut self,
        model: &mut dyn ImageEncoder,
        queues: &[TileQueue],
    ) -> Result<(), (Rank, Failure)> {
        self.recall(queues);
        let Some((task, (key, tile))) = self.next_tile(queues) else { return Ok(()) };
        let piece = self.current.take().filter(|&(current, _)| current == key).map_or(0, |(_, piece)| piece);
        self.last_served = Some(task);
        contained(|| {
            match model.encode(&tile.pixels, piece)? {
                None => self.current = Some((key, piece + 1)),
                Some(rows) => self.remember(key, tile.rows.get_or_init(|| rows.into())),
            }
            Ok(())
        })
        .map_err(|failure| (task, failure))
    }

    /// A tile that is begun is finished. Then tasks take turns, so that a
    /// small image does not wait for the whole of a large one.
    fn next_tile<'a>(&self, queues: &[TileQueue<'a>]) -> Option<(Rank, (BlockHash, &'a ImageTile))> {
        let waiting = || queues.iter().filter_map(|queue| Some((queue.task, queue.awaited()?)));
        let begun = waiting().find(|&(_, (key, _))| self.current.is_some_and(|(current, _)| current == key));
        begun
            .or_else(|| waiting().find(|&(task, _)| Some(task) > self.last_served))
            .or_else(|| waiting().next())
    }

    fn recall(&self, queues: &[TileQueue]) {
        for queue in queues {
            while let Some((key, tile)) = queue.awaited()
                && let Some((_, rows)) = self.remembered.iter().find(|(known, _)| *known == key)
            {
                tile.rows.get_or_init(|| Arc::clone(rows));
            }
        }
    }

    fn remember(&mut self, key: BlockHash, rows: &Arc<[f32]>) {
        if self.remembered.len() >= REMEMBERED_TILES.min(REMEMBERED_BYTES / size_of_val::<[f32]>(rows)) {
            self.remembered.pop_front();
        }
        self.remembered.push_back((key, Arc::clone(rows)));
    }
}
