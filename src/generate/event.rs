//! What a request gives back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::Field;
use super::transfer::Offer;
use crate::engine::Cause;
use crate::sampling::Scored;
use crate::text::{Stop, TextRules, TokenId};

/// What is known of a reply before its first event.
#[derive(Clone)]
pub struct Header {
    pub id: String,
    pub model: String,
    /// The model's.
    pub fingerprint: String,
    /// In Unix seconds.
    pub created: i64,
    /// The request's, or the one that was chosen for it.
    pub seed: i64,
    /// Over all prompts.
    pub choices: usize,
    /// The parts of the request that have no effect.
    pub ignored: Vec<Field>,
    /// For those who label tokens or echo a prompt.
    pub text: Arc<TextRules>,
    /// The tokens that the tokenizer put before each prompt, such as BOS.
    pub added_tokens: Vec<TokenId>,
    /// How many alternatives were asked for beside each generated token, and each prompt token.
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    /// The values in effect, which may be the model's defaults.
    pub temperature: f32,
    pub top_p: f32,
    pub timing: Timing,
}

/// What a request's time went to before it was prepared.
#[derive(Clone, Copy)]
pub struct Timing {
    pub arrived: Instant,
    /// How long it waited for its model to load.
    pub loading: Duration,
}

pub enum Event {
    /// The last for each prompt has all its tokens, and comes before its choices start.
    Progress(PromptProgress),
    /// `index` is the prompt's number times `n`, plus the choice's own.
    Choice { index: usize, delta: Delta },
    /// Where another replica can pull the prompts' KV blocks. It follows the last finish.
    Offer(Offer),
    /// The totals, as the last event of a request that did not fail.
    Usage(Usage),
}

/// How far a prompt has been read: as it leaves the queue, and then after each step.
#[derive(Clone, Copy)]
pub struct PromptProgress {
    /// The index of the prompt's first choice.
    pub choice: usize,
    pub len: usize,
    pub cached_tokens: usize,
    /// Those that will be added to the prefix cache.
    pub cache_write_tokens: usize,
    /// With the cached ones.
    pub read_tokens: usize,
    /// Since the prompt left the queue.
    pub time: Duration,
}

/// Something new in one choice.
pub enum Delta {
    /// The first of each choice.
    Start(Arc<ReadPrompt>),
    /// A generated token. It comes before the text that it makes certain, which may be none.
    Token {
        id: TokenId,
        score: Option<Scored>,
    },
    Reasoning(String),
    Text(String),
    CallStart {
        id: String,
        name: String,
    },
    /// More of the latest call's arguments, as JSON text.
    CallArguments(String),
    /// Only if the request asks for it.
    Withdrawn(Withdrawn),
    /// The last of each choice.
    Finish(Finish),
}

/// Text that a rewind took back. It is in no other event.
#[derive(Clone)]
pub struct Withdrawn {
    pub text: String,
    pub reason: Cause,
    /// Whether it stood in the reasoning, or else in the answer.
    pub is_reasoning: bool,
    /// How many characters of that came before it.
    pub offset: usize,
}

/// A prompt that the model has read.
pub struct ReadPrompt {
    /// Empty for a prompt of embeddings.
    pub tokens: Vec<TokenId>,
    pub len: usize,
    pub cached_tokens: usize,
    /// If asked for: one for each token but the first.
    pub scores: Vec<Scored>,
}

#[derive(Clone)]
pub enum Finish {
    Stop(Stop),
    /// It stopped, and has made calls, all of them complete.
    Calls(Stop),
    Length,
}

impl Finish {
    /// For a dialect that has no word of its own for a reply that ended in a loop.
    pub fn loop_reason(&self) -> Option<&'static str> {
        matches!(self, Self::Stop(Stop::Loop) | Self::Calls(Stop::Loop)).then_some("loop")
    }
}

/// Token counts, over all prompts and choices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// The prompt tokens that came from the prefix cache.
    pub cached_tokens: usize,
    /// The prompt tokens that were added to the prefix cache.
    pub cache_write_tokens: usize,
    /// The tokens that were generated.
    pub completion_tokens: usize,
    /// The generated tokens up to the end of the reasoning's text.
    pub reasoning_tokens: usize,
}
