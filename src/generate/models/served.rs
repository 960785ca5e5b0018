//! A loaded model of any kind.

use std::sync::Arc;

use crate::generate::blocking::block_on;
use crate::generate::error::Result;
use crate::generate::loaded::LoadedModel;
use crate::generate::retrieval::RetrievalModel;
use crate::generate::task::ModelTask;
use crate::text::TokenId;

#[derive(Clone)]
pub enum Served {
    Generating(Arc<LoadedModel>),
    Retrieval(Arc<RetrievalModel>),
}

impl Served {
    /// Refuses a model of another kind.
    pub fn generating(&self) -> Result<&Arc<LoadedModel>> {
        match self {
            Self::Generating(model) => Ok(model),
            Self::Retrieval(model) => Err(model.task.refusal(model.name(), ModelTask::Generate)),
        }
    }

    /// Refuses a model for another task.
    pub(in crate::generate) fn retrieving(&self, task: ModelTask) -> Result<&Arc<RetrievalModel>> {
        match self {
            Self::Retrieval(model) if model.task == task => Ok(model),
            _ => Err(self.task().refusal(self.name(), task)),
        }
    }

    pub fn task(&self) -> ModelTask {
        match self {
            Self::Generating(_) => ModelTask::Generate,
            Self::Retrieval(model) => model.task,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Generating(model) => model.name(),
            Self::Retrieval(model) => model.name(),
        }
    }

    pub fn fingerprint(&self) -> &str {
        match self {
            Self::Generating(model) => &model.fingerprint,
            Self::Retrieval(model) => &model.fingerprint,
        }
    }

    pub fn context_len(&self) -> usize {
        match self {
            Self::Generating(model) => model.context_len(),
            Self::Retrieval(model) => model.context_len(),
        }
    }

    /// A token's entry in the vocabulary, as the tokenizer's file spells it.
    pub fn token_entry(&self, token: TokenId) -> Option<String> {
        match self {
            Self::Generating(model) => model.token_entry(token),
            Self::Retrieval(model) => model.token_entry(token),
        }
    }

    pub fn detokenize(&self, ids: Vec<i64>) -> Result<String> {
        match self {
            Self::Generating(model) => model.detokenize(ids),
            Self::Retrieval(model) => model.detokenize(ids),
        }
    }

    /// With its cache, where its weights were expected to take `weight_bytes`.
    pub(super) fn bytes(&self, weight_bytes: u64) -> u64 {
        match self {
            Self::Generating(model) => weight_bytes.saturating_add(model.engine.info().cache.bytes()),
            Self::Retrieval(model) => weight_bytes.max(model.info.bytes),
        }
    }

    pub(super) fn report_metrics(&self) -> String {
        match self {
            Self::Generating(model) => model.report_metrics(),
            Self::Retrieval(model) => model.report_metrics(),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        match self {
            Self::Generating(model) => model.engine.is_alive(),
            Self::Retrieval(model) => model.is_alive(),
        }
    }

    pub(super) fn halt(&self) {
        match self {
            Self::Generating(model) => model.engine.halt(),
            Self::Retrieval(model) => model.halt(),
        }
    }

    /// Blocks while its disk cache, if it has one, saves what is left.
    pub(super) fn flush(&self) {
        if let Ok(model) = self.generating() {
            block_on(model.engine.flush_disk());
        }
    }
}
