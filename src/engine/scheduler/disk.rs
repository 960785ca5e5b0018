//! The scheduler's side of the disk cache: what to save, and where to put what comes back.
//!
//! A task that the prefix cache cannot wholly supply first joins the batch to be *restored*. It has a seat
//! and its blocks, so what arrives has room and stays, but it computes nothing. Then it goes back to the
//! queue, and is admitted like any task whose prefix is cached.

use super::blocks::BlockId;
use super::keys::{Key, Offer};
use super::plan::Rank;
use super::queues::Scheduler;
use super::task_state::DiskTurn;

impl Scheduler {
    /// What tasks have computed or used since the last call, in order.
    pub fn take_offers(&mut self) -> Vec<Offer> {
        std::mem::take(&mut self.offers)
    }

    /// Where the prefix cache has it, until the next plan. This does not count as a use.
    pub fn find(&self, key: Key) -> Option<BlockId> {
        self.pools.named(key.pool)?.cached(&[key.hash]).pop()
    }

    pub fn is_restoring(&self, task: Rank) -> bool {
        self.running.get(&task).is_some_and(|task| task.is_restoring())
    }

    /// Has `fill` write one of a restoring task's blocks or states, and caches it. Returns false if there
    /// is no room for it, or if `fill` does.
    pub fn restore(&mut self, task: Rank, key: Key, fill: impl FnOnce(BlockId) -> bool) -> bool {
        self.running.get_mut(&task).is_some_and(|task| task.sequences[0].restore(key, fill))
    }

    /// Ends a task's restore, in which the disk had `seen` of its blocks. Returns after how many
    /// blocks it can now go on.
    pub fn end_restore(&mut self, rank: Rank, seen: usize) -> usize {
        let Some(mut task) = self.running.remove(&rank) else { return 0 };
        let hit = self.pools.hit(task.reusable());
        task.sequences[0].want_checkpoint(seen);
        task.evict();
        task.disk_turn = DiskTurn::Over;
        self.waiting.insert(rank, task);
        hit.blocks
    }
}
