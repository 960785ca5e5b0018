//! A task as the scheduler sees it. A task is one choice, or all the beams of one prompt.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::BlockHash;
use super::keys::Offer;
use super::outcome::Progress;
use super::paged::PagedSequence;
use super::plan::Rank;
use super::pools::Pools;

/// A sequence with at most this many tokens to compute counts as decoding.
pub const DECODE_GAP: usize = 32;

/// A task that has yet to read its prompt.
#[derive(Clone, Debug)]
pub struct NewTask {
    pub rank: Rank,
    pub kind: Kind,
    pub prompt_len: usize,
    pub max_tokens: usize,
    /// One for each full block of the prompt, or none to stay out of the prefix cache.
    pub hashes: Vec<BlockHash>,
    /// Positions at which a later prompt is likely to part from this one.
    pub likely_partings: Vec<usize>,
    /// The positions of the image tiles that have not been encoded, in order.
    pub missing_tiles: Vec<Range<usize>>,
    /// Scoring needs the logits of every row, so the cache cannot supply any.
    pub scores_prompt: bool,
    /// With a disk cache: when the task arrived, which becomes the age of all that it saves or uses.
    pub disk_stamp: Option<u64>,
}

/// A task is restored from the disk once, and again after it loses its blocks.
#[derive(Clone, Copy, PartialEq)]
pub enum DiskTurn {
    Due,
    Restoring,
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The other choices fork from this task once its prompt is read.
    Sample {
        choices: usize,
    },
    Beams {
        width: usize,
    },
}

pub struct TaskState {
    kind: Kind,
    prompt_len: usize,
    max_tokens: usize,
    scores_prompt: bool,
    pub missing_tiles: Vec<Range<usize>>,
    /// Whether it has had its logits, and has yet to report what it made of them.
    pub awaits_mask: bool,
    disk_stamp: Option<u64>,
    pub disk_turn: DiskTurn,
    /// One, or the live beams, which are all of one length.
    pub sequences: Vec<PagedSequence>,
}

impl TaskState {
    pub fn new(task: NewTask, pools: &Arc<Pools>) -> Self {
        let NewTask {
            rank: _,
            kind,
            prompt_len,
            max_tokens,
            hashes,
            likely_partings,
            missing_tiles,
            scores_prompt,
            disk_stamp,
        } = task;
        let mut sequence = PagedSequence::new(prompt_len, hashes, pools);
        // The same prompt again can use all but its last token.
        for position in likely_partings.into_iter().chain([prompt_len - 1]) {
            sequence.want_checkpoint(position / pools.config.block_tokens);
        }
        let sequences = vec![sequence];
        Self {
            kind,
            prompt_len,
            max_tokens,
            scores_prompt,
            missing_tiles,
            awaits_mask: false,
            disk_stamp,
            disk_turn: DiskTurn::Due,
            sequences,
        }
    }

    pub fn first(&self) -> &PagedSequence {
        &self.sequences[0]
    }

    /// How many sequences the task may come to have.
    pub fn seats(&self) -> usize {
        match self.kind {
            Kind::Sample { .. } => 1,
            Kind::Beams { width } => width,
        }
    }

    /// The choices that wait for this task to read their prompt.
    pub fn other_choices(&self) -> usize {
        match self.kind {
            Kind::Sample { choices } => choices - 1,
            Kind::Beams { .. } => 0,
        }
    }

    fn generated(&self) -> usize {
        self.first().known - self.prompt_len
    }

    /// The blocks that the prefix cache may supply.
    pub fn reusable(&self) -> &[BlockHash] {
        if self.scores_prompt { &[] } else { self.first().reusable() }
    }

    /// Whether to ask the disk for more than this many cached blocks.
    pub fn wants_restore(&self, cached: usize) -> bool {
        self.disk_stamp.is_some() && self.disk_turn == DiskTurn::Due && cached < self.reusable().len()
    }

    pub fn is_restoring(&self) -> bool {
        self.disk_turn == DiskTurn::Restoring
    }

    /// Tells the disk of what the task starts from.
    pub fn offer_used(&self, offers: &mut Vec<Offer>) {
        let Some(stamp) = self.disk_stamp else { return };
        offers.extend(self.first().used_keys().map(|key| Offer { key, stamp, is_new: false }));
    }

    /// Likewise, of what one of its sequences has computed.
    pub fn offer_new(&mut self, sequence: usize, offers: &mut Vec<Offer>) {
        let Some(stamp) = self.disk_stamp else { return };
        let keys = self.sequences[sequence].take_new_keys();
        offers.extend(keys.into_iter().map(|key| Offer { key, stamp, is_new: true }));
    }

    /// Where the first tile starts whose rows are needed and not yet made.
    pub fn awaited_tile(&self) -> Option<usize> {
        self.missing_tiles.iter().find(|tile| tile.end > self.first().computed).map(|tile| tile.start)
    }

    /// How many rows can be computed before the image encoder has done more.
    pub fn ready(&self) -> usize {
        self.awaited_tile().unwrap_or(self.first().known).saturating_sub(self.first().computed)
    }

    pub fn is_decoding(&self) -> bool {
        !self.awaits_mask
            && !self.is_restoring()
            && self.generated() > 0
            && self.first().gap() <= DECODE_GAP
            && self.awaited_tile().is_none()
    }

    /// How many tokens could usefully be drafted after the next one.
    pub fn room_for_drafts(&self) -> usize {
        match self.kind {
            Kind::Sample { .. } if self.is_decoding() => self.max_tokens - self.generated() - 1,
            _ => 0,
        }
    }

    /// Another choice, which shares this task's blocks. Call it before [`Self::advance`].
    pub fn fork(&self, progress: &Progress) -> Self {
        let mut fork =
            Self { missing_tiles: self.missing_tiles.clone(), sequences: self.sequences.clone(), ..*self };
        fork.advance(std::slice::from_ref(progress));
        fork
    }

    pub fn advance(&mut self, sequences: &[Progress]) {
        if sequences.is_empty() {
            return;
        }
        self.scores_prompt = false;
        if let Kind::Sample { choices } = &mut self.kind {
            // The others have forked, also if this one is rewound to its prompt.
            *choices = 1;
        }
        // A search that has lost its blocks starts over.
        if matches!(self.kind, Kind::Beams { .. }) && self.first().computed == 0 {
            return;
        }
        if self.sequences.len() > 1 || sequences.len() > 1 {
            self.sequences = sequences.iter().map(|next| self.sequences[next.parent].clone()).collect();
        }
        self.sequences.iter_mut().zip(sequences).for_each(|(sequence, progress)| sequence.advance(progress));
    }

    /// Gives up all blocks. A search starts over, since its beams could not be recomputed one by
    /// one and still share their blocks; it has sent nothing yet, and will take the same course.
    pub fn evict(&mut self) {
        let known = if let Kind::Beams { .. } = self.kind { self.prompt_len } else { self.first().known };
        self.sequences.truncate(1);
        self.sequences[0].evict(known);
        self.disk_turn = DiskTurn::Due;
    }
}
