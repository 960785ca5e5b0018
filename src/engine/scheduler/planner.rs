//! Makes the plan of one step: decoding sequences first, then prompts, then drafts.

use std::collections::BTreeMap;

use super::budget::Budget;
use super::plan::{Chunk, Plan, Rank};
use super::prompts::plan_prompts;
use super::queues::Scheduler;
use super::step::{Pace, Step};

impl Scheduler {
    /// Plans the next step, and takes the blocks that it needs. A step with fewer than `free_rows`
    /// rows is filled up to that many with drafts.
    pub fn schedule(&mut self, free_rows: usize, pace: impl Fn(Rank) -> Pace) -> Plan {
        let stalled = self.running.extract_if(.., |&rank, _| pace(rank) == Pace::Stalled);
        for (rank, task) in Vec::from_iter(stalled) {
            self.requeue(rank, task);
        }
        let rows = self.config.limits.batch_tokens;
        let mut step = Step {
            budget: Budget { rows, work: rows, attention_parity: self.config.attention_parity },
            scheduler: self,
            pace: &pace,
            plan: Plan::default(),
            rows: BTreeMap::new(),
            fillers: Vec::new(),
            is_full: false,
            spared_states: Vec::new(),
        };
        grow_running(&mut step);
        plan_decodes(&mut step);
        plan_prompts(&mut step);
        finish(step, free_rows.min(rows))
    }
}

/// Finds blocks for every running sequence, at the cost of the last in rank order.
fn grow_running(step: &mut Step) {
    for rank in Vec::from_iter(step.scheduler.running.keys().copied()) {
        while let Some(task) = step.scheduler.running.get_mut(&rank)
            && !task.is_restoring()
            && !task.sequences.iter_mut().all(|sequence| sequence.reserve(&mut step.plan.copies))
        {
            step.preempt_last();
        }
    }
}

fn plan_decodes(step: &mut Step) {
    let mut spare_rows = step.budget.rows.saturating_sub(step.scheduler.seats_taken());
    for (&rank, task) in &step.scheduler.running {
        // One that sits out may be back at any moment, so it keeps the step short too.
        if task.awaits_mask || task.is_restoring() || task.is_decoding() {
            step.budget.work = step.scheduler.config.work_beside_decodes;
        }
        if task.is_decoding() {
            // Tokens that a grammar forced share the step with the sampled one.
            let rows = task.first().room().min(1 + spare_rows);
            spare_rows -= rows - 1;
            step.rows.insert(rank, rows);
            step.budget.rows = step.budget.rows.saturating_sub(rows * task.sequences.len());
        }
    }
}

/// Writes out the chunks, and shares the rows that the step has for free among their drafts.
fn finish(mut step: Step, free_rows: usize) -> Plan {
    let seats = step.scheduler.seats_taken();
    let running = &mut step.scheduler.running;
    let batch_rows: usize = step.rows.iter().map(|(rank, rows)| rows * running[rank].sequences.len()).sum();
    let mut spare_rows = free_rows.saturating_sub(batch_rows);
    for (tasks_left, (&rank, task)) in (1..=running.len()).rev().zip(running) {
        let Some(&rows) = step.rows.get(&rank) else { continue };
        let samples = rows == task.first().gap();
        task.sequences[0].reserve_checkpoints(rows);
        let wanted = if samples { spare_rows.div_ceil(tasks_left).min(task.room_for_drafts()) } else { 0 };
        let drafts = task.sequences[0].reserve_drafts(wanted, seats);
        spare_rows -= drafts;
        step.plan.chunks.extend(task.sequences.iter().enumerate().map(|(index, sequence)| Chunk {
            task: rank,
            sequence: index,
            positions: sequence.computed..sequence.computed + rows,
            samples,
            drafts,
            forks: if samples { task.other_choices() } else { 0 },
            tables: sequence.tables(),
        }));
    }
    step.plan
}
