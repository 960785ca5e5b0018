//! Runs the vision tower on the tiles that prompts wait for, a few pieces in each step.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Failure;
use super::blocks::BlockHash;
use super::stepper::contained;
use super::task::{Rank, Task};
use crate::model::Model;

const REMEMBERED_BYTES: usize = 64 << 20;
/// Keeps the search among them short where tiles are small.
const REMEMBERED_TILES: usize = 512;

#[derive(Default)]
pub struct Encoder {
    /// The key of the tile in the tower, and its next piece.
    current: Option<(BlockHash, usize)>,
    last_served: Option<Rank>,
    /// Oldest first. The prefix cache is not enough: a new question about an image changes the
    /// block in which its last tile ends.
    remembered: VecDeque<(BlockHash, Arc<[f32]>)>,
}

impl Encoder {
    /// Spends about `work`, in tokens, and always makes progress. `tasks` are in order of rank.
    pub fn run(&mut self, model: &mut dyn Model, tasks: &[Task], work: usize) {
        let Some(piece_work) = model.info().vision.as_ref().map(|vision| vision.piece_work) else { return };
        for _ in 0..(work / piece_work).max(1) {
            self.recall(tasks);
            let Some(task) = self.next_task(tasks) else { return };
            if let Err(failure) = contained(|| self.run_piece(model, task)) {
                failure.log();
                task.outlet().fail(failure);
            }
        }
    }

    fn recall(&mut self, tasks: &[Task]) {
        for task in tasks {
            while let Some((key, tile)) = task.awaited_tile()
                && let Some((_, rows)) = self.remembered.iter().find(|(known, _)| *known == key)
            {
                tile.rows.get_or_init(|| Arc::clone(rows));
            }
        }
    }

    /// A tile that is begun is finished. Then tasks of the best priority take turns, so that a
    /// small image does not wait for the whole of a large one.
    fn next_task<'a>(&self, tasks: &'a [Task]) -> Option<&'a Task> {
        let waiting = || {
            tasks
                .iter()
                .filter(|task| !task.is_over())
                .filter_map(|task| Some((task, task.awaited_tile()?.0)))
        };
        let (first, _) = waiting().next()?;
        let begun = waiting().find(|&(_, key)| self.current.is_some_and(|(current, _)| current == key));
        let has_turn =
            |task: &Task| task.rank.priority == first.rank.priority && Some(task.rank) > self.last_served;
        Some(begun.or_else(|| waiting().find(|(task, _)| has_turn(task))).map_or(first, |(task, _)| task))
    }

    fn run_piece(&mut self, model: &mut dyn Model, task: &Task) -> Result<(), Failure> {
        let Some((key, tile)) = task.awaited_tile() else { return Ok(()) };
        let piece = self.current.take().filter(|&(current, _)| current == key).map_or(0, |(_, piece)| piece);
        self.last_served = Some(task.rank);
        match model.encode(&tile.pixels, piece).map_err(|error| Failure::Fault(format!("{error:#}")))? {
            None => self.current = Some((key, piece + 1)),
            Some(rows) => {
                let rows = tile.rows.get_or_init(|| rows.into());
                if self.remembered.len()
                    >= REMEMBERED_TILES.min(REMEMBERED_BYTES / size_of_val::<[f32]>(rows))
                {
                    self.remembered.pop_front();
                }
                self.remembered.push_back((key, Arc::clone(rows)));
            }
        }
        Ok(())
    }
}
