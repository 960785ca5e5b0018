//! What the replies to completions and chats have in common. `F` is a route's own fields of a choice.
//!
//! Fields are sent in the order of their declaration, and their comments go into `/openapi.json`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::logprobs::Ranked;
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::{Offer, PromptProgress};
use crate::text::TokenId;

/// A whole reply, or one chunk of a stream.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{F}Reply")]
pub struct Envelope<F> {
    pub id: String,
    pub object: Object,
    pub created: i64,
    pub model: String,
    pub choices: Vec<Choice<F>>,
    pub usage: Option<Usage>,
    pub service_tier: (),
    /// Changes with the version, the weights, their quantization and the kernels, as seeded replies may.
    pub system_fingerprint: String,
    /// The request's, or the one that the server chose. Send it back to get this reply again.
    pub seed: i64,
    pub kv_transfer_params: Option<Offer>,
    /// With return_progress, in the chunks that come while their choice's prompt is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_progress: Option<ProgressReport>,
    #[serde(flatten)]
    pub prompt: Option<PromptReport>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub enum Object {
    #[serde(rename = "text_completion")]
    Completion,
    #[serde(rename = "chat.completion")]
    Chat,
    #[serde(rename = "chat.completion.chunk")]
    ChatChunk,
}

/// One choice, or in a stream what is new of it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{F}Choice")]
pub struct Choice<F> {
    pub index: usize,
    #[serde(flatten)]
    pub fields: F,
    pub finish_reason: Option<FinishReason>,
    pub stop_reason: Option<StopReason>,
    pub token_ids: Option<Vec<TokenId>>,
    /// With return_withdrawn, if any text was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<Withdrawn>,
    #[serde(flatten)]
    pub prompt: Option<PromptReport>,
}

#[derive(PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

/// The request's stop token or stop string that ended a choice, or "loop".
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum StopReason {
    Token(TokenId),
    String(String),
}

#[derive(Serialize, JsonSchema)]
pub struct PromptReport {
    /// A completion has this in each choice, and a chat at the top.
    pub prompt_token_ids: Option<Vec<TokenId>>,
    /// Beside prompt_token_ids. For each token but the first, the alternatives by their ids.
    #[schemars(with = "Option<Vec<Option<BTreeMap<String, Ranked>>>>")]
    pub prompt_logprobs: Option<Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct ProgressReport {
    /// The prompt's tokens.
    total: usize,
    /// Those that came from the cache.
    cache: usize,
    /// Those that have been read, with the cached ones.
    processed: usize,
    /// Since the prompt left the queue.
    time_ms: u64,
}

impl From<PromptProgress> for ProgressReport {
    fn from(PromptProgress { len, cached_tokens, read_tokens, time, .. }: PromptProgress) -> Self {
        Self { total: len, cache: cached_tokens, processed: read_tokens, time_ms: time.as_millis() as u64 }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
    pub total_tokens: usize,
    pub prompt_tokens_details: PromptDetails,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct PromptDetails {
    pub cached_tokens: usize,
}

impl Usage {
    pub fn new(prompt_tokens: usize, cached_tokens: usize, completion_tokens: usize) -> Self {
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptDetails { cached_tokens },
        }
    }
}
