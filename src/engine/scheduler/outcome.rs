//! What came of a step, as data.

use std::ops::Range;

use super::blocks::BlockHash;
use super::plan::Rank;

#[derive(Debug, Default)]
pub struct Outcome {
    /// Whether the model failed, so that no running sequence's blocks can be trusted.
    pub has_failed: bool,
    /// For each chunk, how many drafts followed it. That may be fewer than it had room for.
    pub drafts: Vec<usize>,
    /// One for each task that sampled.
    pub reports: Vec<Report>,
    /// The tasks that have their logits and wait for a grammar's mask. Each sits out until its report comes.
    pub awaiting_masks: Vec<Rank>,
    /// For each task in the plan's image work, the positions of the tiles that it still lacks.
    pub missing_tiles: Vec<(Rank, Vec<Range<usize>>)>,
}

/// What one task did with its logits.
#[derive(Debug)]
pub struct Report {
    pub task: Rank,
    /// The task's sequences from now on. With none, they stay as they were.
    pub sequences: Vec<Progress>,
    /// The forks that go on after their first token.
    pub forks: Vec<(Rank, Progress)>,
    pub has_ended: bool,
}

/// A sequence, as a change to one that the scheduler knows.
#[derive(Debug)]
pub struct Progress {
    /// Which of the task's sequences this one continues.
    pub parent: usize,
    /// How many tokens it now has. One that was rewound has no more than before, or only some of the new ones.
    pub known: usize,
    /// How many of the step's drafts were right, and so count as computed.
    pub kept_drafts: usize,
    /// For its last full blocks: at least those that its new tokens have filled.
    pub hashes: Vec<BlockHash>,
}
