//! What requests need of a model once it has loaded.

use std::sync::Arc;

use super::defaults::SamplingDefaults;
use crate::chat::ChatFormat;
use crate::chat::tools::ToolFormat;
use crate::engine::Engine;
use crate::generate::error::{Error, Field, Result, require};
use crate::generate::metrics::Metrics;
use crate::generate::transfer::Connector;
use crate::grammar::Compiler;
use crate::text::{TokenId, Tokenizer};

pub struct LoadedModel {
    pub(super) name: String,
    /// A hash of the version, `config.json` and the model's digest. Replies report it, and two servers
    /// share KV blocks only if theirs are equal.
    pub fingerprint: String,
    pub engine: Engine,
    pub metrics: Metrics,
    pub tool_format: Option<&'static ToolFormat>,
    /// Absent unless the model's KV blocks are offered or pulled.
    pub connector: Option<Connector>,
    pub(in crate::generate) tokenizer: Arc<Tokenizer>,
    pub(in crate::generate) chat: ChatFormat,
    pub(in crate::generate) compiler: Compiler,
    pub(in crate::generate) eos: Vec<TokenId>,
    pub(in crate::generate) defaults: SamplingDefaults,
}

impl LoadedModel {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn context_len(&self) -> usize {
        self.engine.info().context_len
    }

    pub fn has_chat_template(&self) -> bool {
        self.chat.has_template()
    }

    /// The metrics as of now, in Prometheus's text format.
    pub fn report_metrics(&self) -> String {
        self.metrics.text(&self.engine)
    }

    /// A token's entry in the vocabulary, as the tokenizer's file spells it.
    pub fn token_entry(&self, token: TokenId) -> Option<String> {
        self.tokenizer.entry(token)
    }

    pub fn detokenize(&self, ids: impl IntoIterator<Item = impl Into<i64>>) -> Result<String> {
        self.tokenizer
            .decode(&self.token_ids("tokens", ids)?)
            .map_err(|error| Error::invalid("tokens", error))
    }

    /// The ids that both the tokenizer and the model have.
    pub(in crate::generate) fn vocab_size(&self) -> usize {
        self.tokenizer.vocab_size().min(self.engine.info().vocab_size)
    }

    /// Refuses an id that is not among those.
    pub(in crate::generate) fn token_ids(
        &self,
        field: impl Into<Field>,
        ids: impl IntoIterator<Item = impl Into<i64>>,
    ) -> Result<Vec<TokenId>> {
        let (field, size) = (field.into(), self.vocab_size() as i64);
        let check = |id: i64| {
            require!(
                (0..size).contains(&id),
                field.clone(),
                "token id {id} is outside the vocabulary of {size}"
            );
            Ok(id as TokenId)
        };
        ids.into_iter().map(|id| check(id.into())).collect()
    }
}
