//! What the tasks of one prompt have in common.

use std::sync::{Arc, Mutex, PoisonError};

use crate::engine::channel::Outlet;
use crate::engine::hashing::Scope;
use crate::engine::images::tiles_at;
use crate::engine::request::{Prompt, PromptInput, Search};
use crate::model::Input;
use crate::sampling::Pipeline;
use crate::text::{TextRules, TokenId};

/// The part of a request that all its prompts share.
pub struct Shared {
    pub outlet: Outlet,
    /// Copied for a sequence only when it is about to sample, so that a queued prompt costs little.
    pub pipeline: Mutex<Pipeline>,
    /// See [`Pipeline::plain_greedy`].
    pub plain_greedy: Option<usize>,
    /// Whether a grammar constrains the output, so that sampling may take any length of time.
    pub is_constrained: bool,
    pub text: Arc<TextRules>,
    pub search: Search,
    pub prompt_logprobs: Option<usize>,
    /// The model's, with the request's salt.
    pub scope: Scope,
    pub appends_forced: bool,
}

impl Shared {
    pub fn copy_pipeline(&self) -> Pipeline {
        self.pipeline.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Assignment {
    pub request: Arc<Shared>,
    /// The prompt's number within the request.
    pub number: usize,
    pub prompt: Prompt,
}

impl Assignment {
    /// The model's input at `position`, in a sequence of these tokens that starts with the prompt.
    pub fn input(&self, tokens: &[TokenId], position: usize) -> Input<'_> {
        match (&self.prompt.input, tiles_at(self.prompt.input.tiles(), position..position + 1)) {
            (PromptInput::Embeddings { rows, values }, _) if position < *rows => {
                let width = values.len() / rows;
                Input::Embedding(&values[position * width..][..width])
            }
            (_, [tile]) => Input::Embedding(tile.row(position).expect("only ready rows are scheduled")),
            _ => Input::Token(tokens[position]),
        }
    }
}
