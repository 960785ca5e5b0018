//! What goes into the engine, and what comes out.

use std::sync::Arc;
use std::time::Instant;

use super::failure::Failure;
use super::images::ImageTile;
use crate::sampling::{Pipeline, Scored};
use crate::text::{Stop, TextRules, TokenId};

/// A checked request: every prompt is non-empty and fits the context with its `max_tokens`.
pub struct Request {
    pub prompts: Vec<Prompt>,
    /// Each sequence starts from a copy.
    pub pipeline: Pipeline,
    pub text: Arc<TextRules>,
    pub search: Search,
    /// Whether to score the prompts' tokens, and with how many alternatives.
    pub prompt_logprobs: Option<usize>,
    /// Lower is admitted first and preempted last.
    pub priority: i64,
    pub cache_salt: Option<String>,
}

pub struct Prompt {
    pub input: PromptInput,
    pub max_tokens: usize,
    /// Positions at which a later prompt is likely to part from this one, which are worth a checkpoint.
    pub likely_partings: Vec<usize>,
    /// The tokens that token healing took out of `input`. The model goes on with their text.
    pub healed: Vec<TokenId>,
}

#[derive(Clone)]
pub enum PromptInput {
    Tokens(Arc<[TokenId]>),
    /// Tokens, some of which stand in for the rows of these tiles, which are in order.
    Pictured {
        tokens: Arc<[TokenId]>,
        tiles: Arc<[ImageTile]>,
    },
    /// This many rows of the model's hidden size.
    Embeddings {
        rows: usize,
        values: Arc<[f32]>,
    },
}

impl PromptInput {
    pub fn rows(&self) -> usize {
        match self {
            Self::Tokens(tokens) | Self::Pictured { tokens, .. } => tokens.len(),
            Self::Embeddings { rows, .. } => *rows,
        }
    }

    /// The memory that it takes, but for tiles, which are counted as they are cut.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Tokens(tokens) | Self::Pictured { tokens, .. } => size_of_val(&**tokens),
            Self::Embeddings { values, .. } => size_of_val(&**values),
        }
    }

    pub fn tokens(&self) -> &[TokenId] {
        match self {
            Self::Tokens(tokens) | Self::Pictured { tokens, .. } => tokens,
            Self::Embeddings { .. } => &[],
        }
    }

    pub(super) fn tiles(&self) -> &[ImageTile] {
        if let Self::Pictured { tiles, .. } = self { tiles } else { &[] }
    }
}

#[derive(Clone, Copy)]
pub enum Search {
    /// Each choice has a seed of its own, which follows from this one.
    Sample { choices: usize, seed: i64 },
    /// Needs a greedy pipeline that takes logprobs. A search that `is_open_ended` has no real limit
    /// on its length, and stops once no live beam scores better than the ended ones.
    Beam { width: usize, length_penalty: f32, is_open_ended: bool },
}

impl Search {
    /// Choices for each prompt.
    pub fn choices(self) -> usize {
        match self {
            Self::Sample { choices, .. } | Self::Beam { width: choices, .. } => choices,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// A prompt has joined the batch, or a step has read more of it and not reached its end.
    Progress {
        prompt: usize,
        /// When it first left the queue.
        admitted: Instant,
        cached_tokens: usize,
        /// With the cached ones. It may fall if the prompt is preempted.
        read_tokens: usize,
    },
    /// A prompt has been read. This comes before any output of its choices.
    PromptRead {
        prompt: usize,
        /// When it first left the queue.
        admitted: Instant,
        cached_tokens: usize,
        /// If asked for: one for each token but the first.
        scores: Vec<Scored>,
    },
    /// `choice` is the prompt's number times the choices for each, plus the choice's own.
    Output { choice: usize, output: Output },
    /// The last event of a request that failed.
    Failed(Failure),
}

/// One step of a choice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// What stood in this token's place before, oldest first.
    pub withdrawn: Vec<Withdrawal>,
    /// Absent only when a choice ends without generating anything.
    pub token: Option<TokenId>,
    pub score: Option<Scored>,
    /// The text that became certain, which may lag behind the tokens.
    pub text: String,
    pub finish: Option<Finish>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finish {
    Stop(Stop),
    Length,
}

/// Text that a rewind took back before it was sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Withdrawal {
    pub text: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Loop,
    Processor,
    BannedString,
}
