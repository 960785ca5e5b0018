//! Shares a step's budget among the prompts that are to be read.
//!
//! A priority gets only what the higher ones leave. Within one, prompts are read oldest first, so
//! that long ones finish one after another. Up to half of the budget lets short ones overtake.

use std::collections::BTreeSet;

use super::admission::{admit, candidates};
use super::plan::{ImageWork, Rank};
use super::step::Step;

/// A prompt overtakes an older one that has at least this many times as much left to read. With
/// less, sharing the budget between the two would make their mean wait longer.
const OVERTAKING_RATIO: usize = 2;

pub fn plan_prompts(step: &mut Step) {
    let ranks = step.scheduler.running.keys().chain(step.scheduler.waiting.keys());
    for priority in BTreeSet::from_iter(ranks.map(|rank| rank.priority)) {
        if step.budget.work > 0 {
            plan_priority(step, priority);
        }
    }
}

fn plan_priority(step: &mut Step, priority: i64) {
    // Each prompt with the number of its tokens that can be computed now.
    let mut prompts = Vec::new();
    for (&rank, task) in step.scheduler.running.range(Rank::all_of(priority)) {
        step.fillers.extend(task.first().has_blocks_to_fill().then_some(rank));
        if !task.awaits_mask && !task.is_restoring() && !task.is_decoding() {
            prompts.push((rank, task.ready()));
        }
    }
    prompts.extend(candidates(step, priority));
    prompts.sort_unstable();

    // Images and text each get half, and images also what the text leaves.
    let for_images = if awaiting_tiles(step, priority).is_empty() { 0 } else { step.budget.work / 2 };
    step.budget.work -= for_images;

    let (work, for_oldest) = (step.budget.work, step.budget.set_half_aside());
    let has_ended_one = read(step, overtakers(&prompts));
    step.budget.put_back(for_oldest);
    if has_ended_one {
        keep_step_short(step, work);
    }
    if read(step, prompts.into_iter().map(|(rank, _)| rank)) {
        keep_step_short(step, work);
    }

    let tasks = awaiting_tiles(step, priority);
    if !tasks.is_empty() {
        step.plan.images = ImageWork { work: for_images + std::mem::take(&mut step.budget.work), tasks };
    }
}

/// Those of `prompts`, which are oldest first, that are much shorter than an older one. Shortest first.
fn overtakers(prompts: &[(Rank, usize)]) -> impl Iterator<Item = Rank> + use<> {
    let (mut longest, mut overtakers) = (0, BTreeSet::new());
    for &(rank, tokens) in prompts {
        if OVERTAKING_RATIO * tokens <= longest {
            overtakers.insert((tokens, rank));
        }
        longest = longest.max(tokens);
    }
    overtakers.into_iter().map(|(_, rank)| rank)
}

/// Spends the budget on these tasks in turn. Returns whether any reaches the end of its prompt.
fn read(step: &mut Step, ranks: impl Iterator<Item = Rank>) -> bool {
    let mut has_ended_one = false;
    for rank in ranks {
        if step.budget.work == 0 {
            break;
        }
        if step.scheduler.running.contains_key(&rank) || admit(step, rank) {
            // One that is being restored may have all but ended by the next step.
            has_ended_one |= step.scheduler.running[&rank].is_restoring() || step.give_chunk(rank);
        }
    }
    has_ended_one
}

/// A first token comes only when its step ends. So the prompts that follow get no more than they
/// would beside a stream, or else as much as was spent since the budget stood at `work`.
fn keep_step_short(step: &mut Step, work: usize) {
    let spent = work - step.budget.work;
    step.budget.work = step.budget.work.min(spent.max(step.scheduler.config.work_beside_decodes));
}

/// As in [`ImageWork::tasks`].
fn awaiting_tiles(step: &Step, priority: i64) -> Vec<(Rank, usize)> {
    let running = step.scheduler.running.range(Rank::all_of(priority));
    let awaiting = running.filter(|(_, task)| !task.is_restoring() && task.awaited_tile().is_some());
    awaiting.map(|(&rank, task)| (rank, task.first().computed)).collect()
}
