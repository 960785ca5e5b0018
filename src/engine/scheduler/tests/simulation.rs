//! Runs plans on a cache of plain numbers, and checks every one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::cache::{BLOCK, Cache};
use crate::engine::scheduler::{
    BlockHash, Chunk, Config, Kind, Limits, NewTask, Outcome, Pace, Plan, Progress, Rank, Report, Scheduler,
};

const FREE_ROWS: usize = 6;
/// No sequence has this token.
const WRONG_DRAFT: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub struct Job {
    pub prompt: Vec<u64>,
    pub max_tokens: usize,
    pub kind: Kind,
    pub priority: i64,
    pub scores_prompt: bool,
    pub likely_partings: Vec<usize>,
    pub tiles: Vec<Range<usize>>,
    /// How many steps each of its masks is late by.
    pub mask_delay: u64,
}

impl Job {
    /// One choice, with a prompt that shares nothing with those of another `first` token.
    pub fn new(prompt_len: usize, first: u64, max_tokens: usize) -> Self {
        let (prompt, kind) = ((first..).take(prompt_len).collect(), Kind::Sample { choices: 1 });
        Self {
            prompt,
            max_tokens,
            kind,
            priority: 0,
            scores_prompt: false,
            likely_partings: Vec::new(),
            tiles: Vec::new(),
            mask_delay: 0,
        }
    }
}

pub struct Simulated {
    pub job: Job,
    pub sequences: Vec<Vec<u64>>,
}

pub struct Simulation {
    pub scheduler: Scheduler,
    pub tasks: BTreeMap<Rank, Simulated>,
    /// The choices that have written all their tokens.
    pub ended: BTreeSet<Rank>,
    /// The requests whose readers have stalled.
    pub stalled: BTreeSet<u64>,
    /// Reports that wait for a mask, each with the step after which it comes.
    late: Vec<(u64, Report)>,
    pub cache: Cache,
    pub has_disk: bool,
    /// How many drafts have been right, and how many wrong.
    pub drafts: [usize; 2],
    arrivals: u64,
    steps: u64,
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// For the blocks that `tokens` has filled since it was `old_len` long.
fn hashes(tokens: &[u64], old_len: usize) -> Vec<BlockHash> {
    (old_len / BLOCK..tokens.len() / BLOCK)
        .map(|block| hash_of(&tokens[..(block + 1) * BLOCK]).into())
        .collect()
}

fn progress(parent: usize, tokens: &[u64], old_len: usize, kept_drafts: usize) -> Progress {
    Progress { parent, known: tokens.len(), kept_drafts, hashes: hashes(tokens, old_len) }
}

/// For a model with full attention alone.
pub fn config(blocks: usize, limits: Limits) -> Config {
    Config {
        limits,
        blocks,
        block_tokens: BLOCK,
        window_blocks: 0,
        window_reach: 0,
        slots: 0,
        checkpoint_interval: 1000,
        attention_parity: 3000,
        work_beside_decodes: 96,
    }
}

impl Simulation {
    pub fn new(blocks: usize, limits: Limits) -> Self {
        Self::with(config(blocks, limits))
    }

    pub fn with(config: Config) -> Self {
        Self {
            scheduler: Scheduler::new(config),
            tasks: BTreeMap::new(),
            ended: BTreeSet::new(),
            stalled: BTreeSet::new(),
            late: Vec::new(),
            cache: Cache::new(config),
            has_disk: false,
            drafts: [0; 2],
            arrivals: 0,
            steps: 0,
        }
    }

    pub fn submit(&mut self, job: Job) -> Rank {
        self.arrivals += 1;
        let rank = Rank { priority: job.priority, arrival: self.arrivals, choice: 0 };
        self.add(rank, job);
        rank
    }

    fn add(&mut self, rank: Rank, job: Job) {
        self.scheduler.add(NewTask {
            rank,
            kind: job.kind,
            prompt_len: job.prompt.len(),
            max_tokens: job.max_tokens,
            hashes: hashes(&job.prompt, 0),
            likely_partings: job.likely_partings.clone(),
            missing_tiles: job.tiles.clone(),
            scores_prompt: job.scores_prompt,
            disk_stamp: self.has_disk.then_some(rank.arrival),
        });
        self.tasks.insert(rank, Simulated { sequences: vec![job.prompt.clone()], job });
    }

    pub fn cancel(&mut self, request: Rank) {
        for (rank, _) in self.tasks.extract_if(.., |rank, _| rank.arrival == request.arrival) {
            self.scheduler.remove(rank);
        }
        // A late report of a cancelled task still comes, and must be ignored.
        for (_, report) in self.late.iter().filter(|(_, report)| report.task.arrival == request.arrival) {
            self.scheduler.remove(report.task);
        }
    }

    pub fn step(&mut self) -> Plan {
        let plan = self.schedule();
        self.run(&plan, false);
        plan
    }

    /// Steps until nothing is left to do.
    pub fn finish(&mut self) {
        assert!((0..10_000).any(|_| self.late.is_empty() & self.step().is_empty()), "the work never ends");
    }

    pub fn schedule(&mut self) -> Plan {
        let due = self.late.extract_if(.., |(step, _)| *step <= self.steps);
        self.scheduler.record(due.map(|(_, report)| report).collect());
        let is_stalled = |rank: Rank| self.stalled.contains(&rank.arrival);
        let plan = (self.scheduler)
            .schedule(FREE_ROWS, |rank| if is_stalled(rank) { Pace::Stalled } else { Pace::KeepingUp });
        assert!(plan.chunks.iter().all(|chunk| !is_stalled(chunk.task) && !chunk.positions.is_empty()));
        for (_, report) in &self.late {
            assert!(plan.chunks.iter().all(|chunk| chunk.task != report.task), "a task without its mask");
        }
        // Only a search that is wider than the limits may pass them, and it runs alone.
        let limits = self.scheduler.config.limits;
        let rows: usize = plan.chunks.iter().map(|chunk| chunk.positions.len() + chunk.drafts).sum();
        let is_lone_search = self.scheduler.running.len() == 1 && plan.chunks.len() == rows;
        assert!(self.scheduler.running.len() == 1 || self.scheduler.seats_taken() <= limits.sequences);
        assert!(is_lone_search || rows <= limits.batch_tokens);
        plan
    }

    /// Executes and applies a plan. A model that `fails` spoils what it was to write.
    pub fn run(&mut self, plan: &Plan, fails: bool) {
        self.steps += 1;
        for admission in &plan.admissions {
            let task = self.tasks.get_mut(&admission.task).unwrap();
            if let Kind::Beams { .. } = task.job.kind {
                task.sequences = vec![task.job.prompt.clone()];
            }
            assert!(!task.job.scores_prompt || admission.cached_tokens == 0);
        }
        let mut outcome = Outcome { has_failed: fails, ..Outcome::default() };
        if fails {
            self.cache.spoil(plan);
        } else {
            let drafts = BTreeMap::from_iter(plan.chunks.iter().map(|chunk| (chunk.task, self.draft(chunk))));
            outcome.drafts = plan.chunks.iter().map(|chunk| drafts[&chunk.task].len()).collect();
            self.forward(plan, &drafts);
            for chunks in plan.chunks.chunk_by(|a, b| a.task == b.task).filter(|chunks| chunks[0].samples) {
                let delay = self.tasks[&chunks[0].task].job.mask_delay;
                let report = self.sample(&chunks[0], &drafts[&chunks[0].task]);
                if delay == 0 {
                    outcome.reports.push(report);
                } else {
                    outcome.awaiting_masks.push(report.task);
                    self.late.push((self.steps + delay, report));
                }
            }
        }
        // One tile in each step.
        if let Some(&(rank, position)) = plan.images.tasks.first() {
            let tiles = &mut self.tasks.get_mut(&rank).unwrap().job.tiles;
            tiles.remove(tiles.iter().position(|tile| tile.end > position).unwrap());
            outcome.missing_tiles.push((rank, tiles.clone()));
        }
        self.scheduler.apply(plan, outcome);
    }

    /// Up to as many drafts as there is room for, of which the first few are right.
    fn draft(&self, chunk: &Chunk) -> Vec<u64> {
        let count = roll(self.steps, chunk.task, ("drafts", 0), 2 * chunk.drafts + 1).min(chunk.drafts);
        let right = (chunk.positions.end..).map(|position| token(self.steps, chunk.task, position, 0));
        let right = right.take(roll(self.steps, chunk.task, ("kept", 0), count + 1));
        right.chain(std::iter::repeat(WRONG_DRAFT)).take(count).collect()
    }

    fn forward(&mut self, plan: &Plan, drafts: &BTreeMap<Rank, Vec<u64>>) {
        let sequences = plan.chunks.iter().map(|chunk| {
            let Simulated { job, sequences } = &self.tasks[&chunk.task];
            let (tokens, Range { start, end }) = (&sequences[chunk.sequence], chunk.positions.clone());
            assert_eq!(chunk.samples, end == tokens.len());
            assert!(job.tiles.iter().all(|tile| tile.end <= start || end <= tile.start), "a tile is missing");
            [&tokens[..end], &drafts[&chunk.task]].concat()
        });
        self.cache.forward(plan, &Vec::from_iter(sequences));
    }

    /// Grows a task's sequences in an irregular way: some drafts are right, and some tokens forced.
    fn sample(&mut self, chunk: &Chunk, drafts: &[u64]) -> Report {
        let (rank, steps) = (chunk.task, self.steps);
        let roll = |what, sides| roll(steps, rank, what, sides);
        let Simulated { mut job, sequences: old } = self.tasks.remove(&rank).unwrap();
        let (len, most) = (old[0].len(), job.prompt.len() + job.max_tokens);
        let grown = |parent: usize, by: usize, salt: usize| {
            let new = (len..most.min(len + by)).map(|position| token(steps, rank, position, salt));
            Vec::from_iter(old[parent].iter().copied().chain(new))
        };
        job.scores_prompt = false;
        let mut report = Report { task: rank, sequences: Vec::new(), forks: Vec::new(), has_ended: false };
        let mut sequences = Vec::new();
        if let Kind::Beams { width } = job.kind {
            for beam in 0..=roll(("beams", 0), width) {
                let parent = roll(("parent", beam), old.len());
                sequences.push(grown(parent, 1, beam));
                report.sequences.push(progress(parent, &sequences[beam], len, 0));
            }
        } else {
            assert!(len + chunk.drafts < most, "a draft that can be of no use");
            let kept = drafts.iter().take_while(|&&draft| draft != WRONG_DRAFT).count();
            self.drafts = [self.drafts[0] + kept, self.drafts[1] + drafts.len() - kept];
            sequences.push(grown(0, 1 + kept + roll(("forced", 0), 6).saturating_sub(3), 0));
            report.sequences.push(progress(0, &sequences[0], len, kept));
        }
        for offset in 1..=chunk.forks {
            let (fork, tokens) = (rank.sibling(offset), grown(0, 1, offset));
            let fork_progress = progress(0, &tokens, len, 0);
            if self.go_on(fork, Simulated { job: job.clone(), sequences: vec![tokens] }) {
                report.forks.push((fork, fork_progress));
            }
        }
        report.has_ended = !self.go_on(rank, Simulated { job, sequences });
        report
    }

    /// Keeps a task, unless it has all its tokens.
    fn go_on(&mut self, rank: Rank, task: Simulated) -> bool {
        let goes_on = task.sequences[0].len() < task.job.prompt.len() + task.job.max_tokens;
        assert!(if goes_on { self.tasks.insert(rank, task).is_none() } else { self.ended.insert(rank) });
        goes_on
    }
}

fn roll(step: u64, rank: Rank, what: (&str, usize), sides: usize) -> usize {
    hash_of((step, rank.arrival, rank.choice, what)) as usize % sides
}

fn token(step: u64, rank: Rank, position: usize, salt: usize) -> u64 {
    roll(step, rank, ("token", 100 * position + salt), 2) as u64
}
