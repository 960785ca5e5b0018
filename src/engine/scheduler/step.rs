//! A plan in the making.

use std::collections::BTreeMap;

use super::blocks::BlockTable;
use super::budget::Budget;
use super::plan::{Plan, Rank};
use super::queues::Scheduler;

/// How well a task's client keeps up with its output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    KeepingUp,
    /// The task may go on running, but not start.
    Behind,
    /// The task gives up its seats and its blocks.
    Stalled,
}

pub struct Step<'a> {
    pub scheduler: &'a mut Scheduler,
    pub pace: &'a dyn Fn(Rank) -> Pace,
    pub plan: Plan,
    pub budget: Budget,
    /// For each task in the batch, the rows of each of its sequences.
    pub rows: BTreeMap<Rank, usize>,
    /// The running tasks that have blocks to fill. Whoever needs those waits rather than computing them too.
    pub fillers: Vec<Rank>,
    /// Whether a waiting task has found no room. Nobody passes it, or a long prompt might never start.
    pub is_full: bool,
    /// Cached states that waiting tasks will start from. They are held, so that this step takes other slots.
    pub spared_states: Vec<BlockTable>,
}

impl Step<'_> {
    /// Gives a running task as much more of its prompt as the budget pays for. Returns whether the
    /// step now reaches that prompt's end.
    pub fn give_chunk(&mut self, rank: Rank) -> bool {
        let (task, given) = (&self.scheduler.running[&rank], self.rows.get(&rank).copied().unwrap_or(0));
        let wanted = task.ready().min(task.first().room()) - given;
        let rows = given + self.budget.take(task.first().computed + given, wanted);
        if rows > 0 {
            self.rows.insert(rank, rows);
        }
        rows == task.first().gap()
    }

    /// Preempts the last running task in rank order, and takes its rows out of the step.
    pub fn preempt_last(&mut self) {
        if let Some((rank, task)) = self.scheduler.running.last_key_value() {
            self.budget.rows += self.rows.remove(rank).unwrap_or(0) * task.sequences.len();
            self.budget.rows = self.budget.rows.min(self.scheduler.config.limits.batch_tokens);
        }
        self.scheduler.preempt_last();
    }
}
