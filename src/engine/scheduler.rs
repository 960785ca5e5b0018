//! Decides which rows each step computes. This is integer bookkeeping: it sees no tensor or logit.

use std::collections::{BTreeMap, HashSet};

use super::blocks::{BlockHash, Pool};
use super::pages::Pages;
use super::task::{Rank, Task};
use crate::model::{BlockId, ModelInfo};

/// Fewer rows than this would not pay for reading the weights.
const SMALLEST_CHUNK: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub sequences: usize,
    /// Rows in one step.
    pub batch_tokens: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { sequences: 256, batch_tokens: 512 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub running: usize,
    pub waiting: usize,
    pub blocks_held: usize,
    pub preemptions: u64,
}

pub struct Scheduler {
    limits: Limits,
    info: ModelInfo,
    pub pool: Pool,
    /// Best rank first.
    pub running: Vec<Task>,
    waiting: BTreeMap<Rank, Task>,
    preemptions: u64,
    /// The planned step's share for the vision tower, in tokens.
    pub tower_work: usize,
}

/// What is left of one step.
struct Budget {
    rows: usize,
    work: usize,
    attention_parity: usize,
    /// Blocks that this step fills. Whoever needs one waits for it rather than computing it too.
    filling: HashSet<BlockHash>,
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.rows == 0 || self.work == 0
    }

    fn give_chunk(&mut self, pages: &mut Pages) {
        if self.is_spent() {
            return;
        }
        let (parity, cost) = (self.attention_parity, self.attention_parity + pages.computed);
        let ready = pages.ready();
        pages.scheduled = ready.min(self.rows).min((self.work * parity / cost).max(SMALLEST_CHUNK));
        self.rows -= pages.scheduled;
        let is_cut = pages.scheduled < ready;
        self.work = if is_cut { 0 } else { self.work.saturating_sub(pages.scheduled * cost / parity) };
        self.filling.extend(pages.filling());
    }
}

impl Scheduler {
    pub fn new(limits: Limits, info: ModelInfo) -> Self {
        // Every running sequence must get its row in every step.
        let limits = Limits { sequences: limits.sequences.min(limits.batch_tokens), ..limits };
        Self {
            limits,
            pool: Pool::new(info.blocks),
            info,
            running: Vec::new(),
            waiting: BTreeMap::new(),
            preemptions: 0,
            tower_work: 0,
        }
    }

    pub fn enqueue(&mut self, mut task: Task) {
        task.evict();
        self.waiting.insert(task.rank, task);
    }

    /// Takes a task that already shares a running one's blocks.
    pub fn add_fork(&mut self, task: Task) {
        if self.has_seat_for(&task) { self.seat(task) } else { self.enqueue(task) }
    }

    /// Empties the batch and the queue. The tasks hold no blocks.
    pub fn take_all(&mut self) -> Vec<Task> {
        self.running.iter_mut().for_each(Task::evict);
        self.running.drain(..).chain(std::mem::take(&mut self.waiting).into_values()).collect()
    }

    pub fn remove_ended(&mut self) {
        self.running.retain(|task| !task.is_over());
        self.waiting.retain(|_, task| !task.is_over());
    }

    /// Sets `scheduled` on the running sequences, and returns the blocks to copy first, in order.
    pub fn plan(&mut self) -> Vec<(BlockId, BlockId)> {
        // A request whose reader lags keeps neither blocks nor a seat from the others.
        for task in self.running.extract_if(.., |task| task.outlet().must_pause()).collect::<Vec<_>>() {
            self.enqueue(task);
        }
        let mut copies = Vec::new();
        self.grow_running(&mut copies);

        let rows = self.limits.batch_tokens;
        let mut budget = Budget {
            rows,
            work: rows,
            attention_parity: self.info.attention_parity,
            filling: HashSet::new(),
        };
        let mut spare_rows = rows.saturating_sub(self.sequences());
        for pages in self.running.iter_mut().filter(|task| task.is_decoding()).flat_map(Task::pages) {
            // Tokens that a grammar forced share the step with the sampled one.
            pages.scheduled = pages.gap().min(1 + spare_rows);
            spare_rows -= pages.scheduled - 1;
            budget.rows = budget.rows.saturating_sub(pages.scheduled);
            budget.work = self.info.work_beside_decodes;
        }
        // Images and text each get half, and the tower also what the text leaves.
        let is_encoding = self.running.iter().any(|task| task.awaited_tile().is_some());
        let for_tower = if is_encoding { budget.work / 2 } else { 0 };
        budget.work -= for_tower;
        for pages in self.running.iter_mut().flat_map(Task::pages).filter(|pages| pages.scheduled == 0) {
            budget.give_chunk(pages);
        }
        self.admit(&mut budget, &mut copies);
        self.tower_work = for_tower + budget.work;
        copies
    }

    /// Finds blocks for every running sequence, at the cost of the lowest ranked.
    fn grow_running(&mut self, copies: &mut Vec<(BlockId, BlockId)>) {
        let mut index = 0;
        while let Some(task) = self.running.get_mut(index) {
            if task.pages().all(|pages| pages.reserve(copies)) {
                index += 1;
            } else if let Some(victim) = self.running.pop() {
                tracing::debug!("the KV cache is full: preempting a sequence");
                self.preemptions += 1;
                self.enqueue(victim);
            }
        }
    }

    fn admit(&mut self, budget: &mut Budget, copies: &mut Vec<(BlockId, BlockId)>) {
        let mut passed_over = Vec::new();
        while !budget.is_spent()
            && let Some((_, mut task)) = self.waiting.pop_first()
        {
            match self.consider(&mut task, budget) {
                Verdict::Admit { cached_blocks } => {
                    task.admitted(cached_blocks * self.info.block_tokens);
                    for pages in task.pages() {
                        pages.adopt(cached_blocks);
                        assert!(pages.reserve(copies), "the blocks were counted");
                        budget.give_chunk(pages);
                    }
                    self.seat(task);
                }
                Verdict::Later => passed_over.push(task),
                // Nobody overtakes it, or a long prompt might never find room.
                Verdict::NoRoom => {
                    passed_over.push(task);
                    break;
                }
            }
        }
        self.waiting.extend(passed_over.into_iter().map(|task| (task.rank, task)));
    }

    /// A waiting task has one sequence.
    fn consider(&self, task: &mut Task, budget: &Budget) -> Verdict {
        if !self.has_seat_for(task) {
            return Verdict::NoRoom;
        }
        let (may_start, reads_cache) = (task.outlet().may_start(), task.reads_cache());
        // Leave each sequence a block to grow into, or it would soon preempt this one.
        let headroom = if self.running.is_empty() { 0 } else { self.sequences() + task.width() };
        let Some(pages) = task.pages().next().filter(|_| may_start) else { return Verdict::Later };
        let needed = pages.blocks_needed();
        let hashes = if reads_cache { pages.reusable() } else { &[] };
        let (cached_blocks, idle) = self.pool.find(hashes);
        if hashes.get(cached_blocks).is_some_and(|next| budget.filling.contains(next)) {
            Verdict::Later
        } else if needed - cached_blocks + idle + headroom > self.pool.available() {
            Verdict::NoRoom
        } else {
            Verdict::Admit { cached_blocks }
        }
    }

    pub fn batch_tokens(&self) -> usize {
        self.limits.batch_tokens
    }

    /// Whether a block could be taken that no sequence is about to need.
    pub fn has_spare_blocks(&self) -> bool {
        self.pool.available() > self.sequences()
    }

    fn sequences(&self) -> usize {
        self.running.iter().map(Task::width).sum()
    }

    /// A search that is wider than the limit runs alone.
    fn has_seat_for(&self, task: &Task) -> bool {
        self.running.is_empty() || self.sequences() + task.width() <= self.limits.sequences
    }

    fn seat(&mut self, task: Task) {
        self.running.insert(self.running.partition_point(|other| other.rank < task.rank), task);
    }

    pub fn stats(&self) -> Stats {
        Stats {
            running: self.running.len(),
            waiting: self.waiting.len(),
            blocks_held: self.info.blocks - self.pool.available(),
            preemptions: self.preemptions,
        }
    }
}

enum Verdict {
    Admit { cached_blocks: usize },
    Later,
    NoRoom,
}
