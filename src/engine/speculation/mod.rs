//! Guesses a sequence's next tokens, so that one step can check several.
//!
//! Each drafted position is sampled as usual, and a draft is kept only while it agrees with what
//! was sampled. So a guess changes the speed and never the output.

mod draft_model;
mod ngram;

use anyhow::Result;

use crate::model::{BlockId, Model, ModelInfo, Span, Store};
use crate::text::TokenId;

#[derive(Default)]
pub enum Speculation {
    Off,
    /// From the sequence's own text.
    #[default]
    Ngram,
    /// From a small model with the same tokenizer, and a cache that follows the large one's.
    DraftModel(Box<dyn Model>),
}

/// What there is to draft from, for one span of the batch.
pub struct DraftRequest<'a> {
    pub tokens: &'a [TokenId],
    /// How many drafts in a row were wrong.
    pub missed: usize,
    /// How many drafts the plan has room for.
    pub most: usize,
}

impl Speculation {
    /// The number of rows up to which drafts may fill a step.
    pub(super) fn free_rows(&self, info: &ModelInfo) -> usize {
        if matches!(self, Self::Off) { 0 } else { info.free_rows }
    }

    pub(super) fn model(&mut self) -> Option<&mut Box<dyn Model>> {
        if let Self::DraftModel(model) = self { Some(model) } else { None }
    }

    /// A draft model's cache follows the large model's.
    pub(super) fn copy(&mut self, store: Store, from: BlockId, to: BlockId) -> Result<()> {
        if let Self::DraftModel(model) = self { model.copy(store, from, to) } else { Ok(()) }
    }

    /// The drafts to follow each span of `batch`. Each has its request, and all are below `vocab_size`.
    pub(super) fn draft(
        &mut self,
        batch: &[Span],
        requests: &[DraftRequest],
        vocab_size: usize,
    ) -> Result<Vec<Vec<TokenId>>> {
        let from_text = |&DraftRequest { tokens, missed, most }: &DraftRequest| match most {
            0 => Vec::new(),
            _ => ngram::continuation(tokens, missed, most),
        };
        match self {
            Self::Off => Ok(vec![Vec::new(); batch.len()]),
            Self::Ngram => Ok(requests.iter().map(from_text).collect()),
            Self::DraftModel(model) => {
                let most = Vec::from_iter(requests.iter().map(|request| request.most));
                draft_model::draft(model.as_mut(), batch, &most, vocab_size)
            }
        }
    }
}
