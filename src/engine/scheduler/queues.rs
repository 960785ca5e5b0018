//! The running and the waiting tasks, and how the outcome of a step changes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blocks::Pool;
use super::config::Config;
use super::keys::Offer;
use super::outcome::{Outcome, Report};
use super::plan::{Plan, Rank};
use super::pools::Pools;
use super::task_state::{DiskTurn, NewTask, TaskState};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub running: usize,
    pub waiting: usize,
    pub blocks_held: usize,
    pub window_blocks_held: usize,
    pub slots_held: usize,
    pub preemptions: u64,
}

pub struct Scheduler {
    pub(super) config: Config,
    pub(super) pools: Arc<Pools>,
    pub(super) running: BTreeMap<Rank, TaskState>,
    /// Each has one sequence, and no blocks.
    pub(super) waiting: BTreeMap<Rank, TaskState>,
    /// For the disk cache, until they are taken.
    pub(super) offers: Vec<Offer>,
    preemptions: u64,
}

impl Scheduler {
    pub fn new(mut config: Config) -> Self {
        // Every running sequence must get its row in every step.
        config.limits.sequences = config.limits.sequences.min(config.limits.batch_tokens);
        let pools = Arc::new(Pools::new(config));
        Self {
            config,
            pools,
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            offers: Vec::new(),
            preemptions: 0,
        }
    }

    pub fn add(&mut self, task: NewTask) {
        self.waiting.insert(task.rank, TaskState::new(task, &self.pools));
    }

    /// Forgets a task, which frees its seats and its blocks.
    pub fn remove(&mut self, task: Rank) {
        self.running.remove(&task);
        self.waiting.remove(&task);
    }

    /// Records what came of `plan`, which must be the latest one.
    pub fn apply(&mut self, plan: &Plan, outcome: Outcome) {
        if outcome.has_failed {
            while let Some((rank, mut task)) = self.running.pop_first() {
                task.evict();
                // Each is tried alone at once, so none may wait for the disk.
                task.disk_turn = DiskTurn::Over;
                self.waiting.insert(rank, task);
            }
        }
        for (chunk, drafts) in plan.chunks.iter().zip(outcome.drafts) {
            if let Some(task) = self.running.get_mut(&chunk.task) {
                task.sequences[chunk.sequence].commit(chunk.positions.len(), drafts);
                task.offer_new(chunk.sequence, &mut self.offers);
            }
        }
        for (rank, tiles) in outcome.missing_tiles {
            if let Some(task) = self.task_mut(rank) {
                task.missing_tiles = tiles;
            }
        }
        for rank in outcome.awaiting_masks {
            if let Some(task) = self.task_mut(rank) {
                task.awaits_mask = true;
            }
        }
        self.record(outcome.reports);
    }

    /// Records what tasks made of their logits. Those that awaited a mask report between two steps.
    pub fn record(&mut self, reports: Vec<Report>) {
        let mut forks = Vec::new();
        for report in reports {
            let Some(task) = self.task_mut(report.task) else { continue };
            task.awaits_mask = false;
            forks.extend(report.forks.iter().map(|(rank, progress)| (*rank, task.fork(progress))));
            task.advance(&report.sequences);
            let has_lost_blocks = task.first().computed == 0;
            if report.has_ended {
                self.remove(report.task);
            } else if has_lost_blocks && let Some(mut task) = self.running.remove(&report.task) {
                // It was rewound. It keeps its rank, so it is admitted again before those that came later.
                task.evict();
                task.disk_turn = DiskTurn::Over;
                self.waiting.insert(report.task, task);
            }
        }
        for (rank, fork) in forks {
            if fork.first().computed > 0 && self.seats_taken() < self.config.limits.sequences {
                self.running.insert(rank, fork);
            } else {
                self.requeue(rank, fork);
            }
        }
    }

    /// How far a task has got, while it is running.
    pub fn computed(&self, task: Rank) -> Option<usize> {
        self.running.get(&task).map(|task| task.first().computed)
    }

    pub fn stats(&self) -> Stats {
        Stats {
            running: self.running.len(),
            waiting: self.waiting.len(),
            blocks_held: self.pools.full.held(),
            window_blocks_held: self.pools.window.as_ref().map_or(0, Pool::held),
            slots_held: self.pools.states.as_ref().map_or(0, Pool::held),
            preemptions: self.preemptions,
        }
    }

    pub(super) fn seats_taken(&self) -> usize {
        self.running.values().map(TaskState::seats).sum()
    }

    /// Sends the last running task in rank order back to the queue, to be computed again later.
    pub(super) fn preempt_last(&mut self) {
        let Some((rank, task)) = self.running.pop_last() else { return };
        tracing::debug!("preempting a sequence, for want of room in the cache or of a seat");
        self.preemptions += 1;
        self.requeue(rank, task);
    }

    pub(super) fn requeue(&mut self, rank: Rank, mut task: TaskState) {
        task.evict();
        self.waiting.insert(rank, task);
    }

    fn task_mut(&mut self, rank: Rank) -> Option<&mut TaskState> {
        self.running.get_mut(&rank).or_else(|| self.waiting.get_mut(&rank))
    }
}
