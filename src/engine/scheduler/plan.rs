//! One step, as data.

use std::ops::{Range, RangeInclusive};

use super::blocks::{BlockHash, BlockId};
use super::config::Config;

/// Names a task, and orders it. The first in this order is admitted first and preempted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: i64,
    /// The number of the task's request.
    pub arrival: u64,
    /// The number of the task's first choice within its request.
    pub choice: usize,
}

impl Rank {
    /// Every rank that has this priority.
    pub fn all_of(priority: i64) -> RangeInclusive<Self> {
        Self { priority, arrival: 0, choice: 0 }..=Self { priority, arrival: u64::MAX, choice: usize::MAX }
    }

    /// The rank of its request's first choice, which names the request.
    pub fn request(self) -> Self {
        Self { choice: 0, ..self }
    }

    /// The rank of the choice that comes `offset` after this one.
    pub fn sibling(self, offset: usize) -> Self {
        Self { choice: self.choice + offset, ..self }
    }
}

/// What a step does, in this order.
#[derive(Debug, Default)]
pub struct Plan {
    pub admissions: Vec<Admission>,
    pub restores: Vec<Restore>,
    pub copies: Copies,
    /// The batch, by rank and then by sequence.
    pub chunks: Vec<Chunk>,
    pub images: ImageWork,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.admissions.is_empty()
            && self.restores.is_empty()
            && self.copies == Copies::default()
            && self.chunks.is_empty()
            && self.images.tasks.is_empty()
    }
}

/// What is shared and about to be written to, each with the place for the writer's own copy.
#[derive(Debug, Default, PartialEq)]
pub struct Copies {
    pub blocks: Vec<(BlockId, BlockId)>,
    pub window_blocks: Vec<(BlockId, BlockId)>,
    pub states: Vec<(BlockId, BlockId)>,
}

/// A task that joins the batch, for the first time or after losing its blocks. A beam search then
/// starts over from its prompt.
#[derive(Debug)]
pub struct Admission {
    pub task: Rank,
    /// Tokens that the prefix cache supplies.
    pub cached_tokens: usize,
}

/// A task that waits in the batch for whatever the disk has of its prefix.
#[derive(Clone, Debug)]
pub struct Restore {
    pub task: Rank,
    pub config: Config,
    /// The blocks that a cache may supply.
    pub hashes: Vec<BlockHash>,
    /// After how many of them it could go on without the disk.
    pub usable: usize,
    /// How many of them it has full blocks for.
    pub held: usize,
}

/// Consecutive rows of one sequence.
#[derive(Debug)]
pub struct Chunk {
    pub task: Rank,
    /// Which of the task's sequences. Only a beam search has more than one.
    pub sequence: usize,
    /// The known tokens to compute.
    pub positions: Range<usize>,
    /// Whether they reach the last known token, so that the next one is sampled.
    pub samples: bool,
    /// How many drafts may follow them.
    pub drafts: usize,
    /// How many more choices draw their first token from the last row, and go on as tasks of their own.
    pub forks: usize,
    pub tables: Tables,
}

/// Where a sequence is in the cache, with room for its drafts.
#[derive(Debug)]
pub struct Tables {
    /// From position 0.
    pub blocks: Vec<BlockId>,
    /// Likewise, but those that have left the window mean nothing.
    pub window_blocks: Vec<BlockId>,
    /// The slot of its state, if the model has states.
    pub slot: BlockId,
    /// Positions in order, each with the slot that gets the state once it has read that many tokens.
    pub snapshots: Vec<(usize, BlockId)>,
}

/// The image encoder's share of a step.
#[derive(Debug, Default)]
pub struct ImageWork {
    /// In tokens at position 0.
    pub work: usize,
    /// The tasks that wait for a tile, each with the position from which it needs rows. They are of
    /// one priority, and in order of rank.
    pub tasks: Vec<(Rank, usize)>,
}
