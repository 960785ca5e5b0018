//! Which waiting tasks may join the batch, and who makes way for them.

use super::blocks::{BlockHash, BlockId, Pool};
use super::plan::{Admission, Rank, Restore};
use super::pools::Hit;
use super::queues::Scheduler;
use super::step::{Pace, Step};
use super::task_state::{DiskTurn, TaskState};

/// What some tasks take together.
#[derive(Clone, Copy)]
struct Load {
    seats: usize,
    blocks: usize,
    window_blocks: usize,
    slots: usize,
}

/// The waiting tasks of one priority that would fit, all together, if every lower priority made way.
/// Any of them may be admitted, in any order, without taking the room of one that came before it.
/// Each comes with the number of tokens that it would have to compute.
pub fn candidates(step: &mut Step, priority: i64) -> Vec<(Rank, usize)> {
    let scheduler = &*step.scheduler;
    let mut waiting = scheduler.waiting.range(Rank::all_of(priority)).peekable();
    if step.is_full || waiting.peek().is_none() {
        return Vec::new();
    }
    let config = &scheduler.config;
    let kept = || scheduler.running.range(..=*Rank::all_of(priority).end()).map(|(_, task)| task);
    let sequences = || kept().flat_map(|task| &task.sequences);
    let full = BlockSet::new(config.blocks, sequences().flat_map(|sequence| sequence.blocks()));
    let window =
        BlockSet::new(config.window_blocks, sequences().flat_map(|sequence| sequence.window_blocks()));
    let seats = kept().map(TaskState::seats).sum();
    let mut load = Load { seats, blocks: full.len, window_blocks: window.len, slots: seats };
    let mut forks: usize = kept().map(TaskState::other_choices).sum();

    let (mut candidates, mut awaited) = (Vec::new(), Vec::new());
    for (&rank, task) in waiting {
        // Each fork copies its sampler, so prompts do not fork further ahead than the seats can take.
        let has_too_many_forks =
            task.other_choices() > 0 && forks > 0 && load.seats + forks >= config.limits.sequences;
        if task.awaits_mask || has_too_many_forks || (step.pace)(rank) != Pace::KeepingUp {
            continue;
        }
        let hit = scheduler.pools.hit(task.reusable());
        if let Some(prefix) = awaited_prefix(step, task, hit) {
            awaited.push(prefix);
            continue;
        }
        let [blocks, window_blocks] = cached_blocks(scheduler, task, hit);
        let shared = [full.count_among(&blocks), window.count_among(&window_blocks)];
        let Some(with_task) = load.with(scheduler, task, hit, shared) else {
            step.is_full = true;
            break;
        };
        (load, forks) = (with_task, forks + task.other_choices());
        candidates.push((rank, task.first().known - hit.blocks * config.block_tokens));
    }
    awaited.into_iter().for_each(|prefix| ask_for_checkpoint(step, prefix));
    candidates
}

/// Admits one of the [`candidates`], at the cost of as many tasks of lower priority as it takes.
/// Returns false if it is not its turn after all.
pub fn admit(step: &mut Step, rank: Rank) -> bool {
    let task = &step.scheduler.waiting[&rank];
    let hit = step.scheduler.pools.hit(task.reusable());
    if let Some(prefix) = awaited_prefix(step, task, hit) {
        ask_for_checkpoint(step, prefix);
        return false;
    }
    // Rows may yet come from a task that is preempted for its seat.
    if step.budget.rows == 0 && fits_now(step.scheduler, task, hit) {
        return false;
    }
    while !fits_now(step.scheduler, &step.scheduler.waiting[&rank], hit) {
        if step.scheduler.running.last_key_value().is_none_or(|(last, _)| last.priority <= rank.priority) {
            return false;
        }
        step.preempt_last();
    }
    let Some(mut task) = step.scheduler.waiting.remove(&rank) else { return false };
    if task.wants_restore(hit.blocks) {
        assert!(task.sequences[0].begin_restore(hit), "the blocks were counted");
        task.disk_turn = DiskTurn::Restoring;
        let (config, hashes) = (step.scheduler.config, task.reusable().to_vec());
        step.plan.restores.push(Restore { task: rank, config, hashes, usable: hit.blocks, held: hit.seen });
    } else {
        let sequence = &mut task.sequences[0];
        sequence.adopt(hit);
        assert!(sequence.reserve(&mut step.plan.copies), "the blocks were counted");
        step.plan.admissions.push(Admission { task: rank, cached_tokens: sequence.computed });
        task.offer_used(&mut step.scheduler.offers);
        spare_state(step, &task.reusable()[..hit.blocks]);
    }
    step.fillers.extend(task.first().has_blocks_to_fill().then_some(rank));
    step.scheduler.running.insert(rank, task);
    true
}

/// Keeps the state after these blocks through the step, if a waiting task has them too. Otherwise the first
/// of many prompts with one prefix would take its slot, and the rest would compute that prefix again.
fn spare_state(step: &mut Step, hashes: &[BlockHash]) {
    let (Some(pool), Some(last)) = (&step.scheduler.pools.states, hashes.last()) else { return };
    if step.scheduler.waiting.values().any(|task| task.reusable().get(hashes.len() - 1) == Some(last)) {
        let mut table = pool.table();
        table.adopt(&[*last]);
        step.spared_states.push(table);
    }
}

/// A running task that is computing or restoring more of this one's prefix than the cache has, and how many
/// blocks the two share.
fn awaited_prefix(step: &Step, task: &TaskState, hit: Hit) -> Option<(Rank, usize)> {
    let prefixes = step.fillers.iter().filter_map(|&rank| {
        let filler = step.scheduler.running.get(&rank)?;
        let shared = filler.first().shared_with(task.reusable());
        let next = if filler.is_restoring() { hit.blocks } else { filler.first().computed_blocks() };
        (hit.blocks..shared).contains(&next).then_some((rank, shared))
    });
    prefixes.max_by_key(|&(_, shared)| shared)
}

fn ask_for_checkpoint(step: &mut Step, (filler, blocks): (Rank, usize)) {
    if let Some(task) = step.scheduler.running.get_mut(&filler) {
        task.sequences[0].want_checkpoint(blocks);
    }
}

/// The full blocks and the window blocks that a task would start from.
fn cached_blocks(scheduler: &Scheduler, task: &TaskState, hit: Hit) -> [Vec<BlockId>; 2] {
    let (pools, hashes) = (&scheduler.pools, &task.reusable()[..hit.blocks]);
    let in_window = |pool: &Pool| pool.cached(&hashes[scheduler.config.window_before(hit.blocks)]);
    [pools.full.cached(hashes), pools.window.as_ref().map_or(Vec::new(), in_window)]
}

fn fits_now(scheduler: &Scheduler, task: &TaskState, hit: Hit) -> bool {
    let (pools, held) = (&scheduler.pools, scheduler.stats());
    let [blocks, window_blocks] = cached_blocks(scheduler, task, hit);
    let in_window = pools.window.as_ref().map_or(0, |pool| pool.held_among(&window_blocks));
    let load = Load {
        seats: scheduler.seats_taken(),
        blocks: held.blocks_held,
        window_blocks: held.window_blocks_held,
        slots: held.slots_held,
    };
    load.with(scheduler, task, hit, [pools.full.held_among(&blocks), in_window]).is_some()
}

impl Load {
    /// With one more task, if that fits. `shared` of its full blocks and window blocks are counted already.
    fn with(self, scheduler: &Scheduler, task: &TaskState, hit: Hit, shared: [usize; 2]) -> Option<Self> {
        let (config, sequence) = (&scheduler.config, task.first());
        let load = Self {
            seats: self.seats + task.seats(),
            blocks: self.blocks + sequence.blocks_needed() - shared[0],
            window_blocks: self.window_blocks + sequence.window_needed(hit.blocks).len() - shared[1],
            slots: self.slots + task.seats(),
        };
        // A task that is alone always has a seat, even a search that is wider than the limit.
        let seats = if self.seats == 0 { 0 } else { load.seats };
        // Leave each sequence a block to grow into, or it would soon preempt this one. A state does not grow.
        let fits = seats <= config.limits.sequences
            && load.blocks + seats <= config.blocks
            && (config.window_blocks == 0 || load.window_blocks + seats <= config.window_blocks)
            && (config.slots == 0 || load.slots <= config.slots);
        fits.then_some(load)
    }
}

/// Some blocks of one pool.
struct BlockSet {
    has: Vec<bool>,
    len: usize,
}

impl BlockSet {
    fn new<'a>(capacity: usize, blocks: impl Iterator<Item = &'a BlockId>) -> Self {
        let mut has = vec![false; capacity];
        let len = blocks.filter(|&&block| !std::mem::replace(&mut has[block as usize], true)).count();
        Self { has, len }
    }

    fn count_among(&self, blocks: &[BlockId]) -> usize {
        blocks.iter().filter(|&&block| self.has[block as usize]).count()
    }
}
