//! The shape of a generated reply. A whole reply is like a stream's last line, with all the text in it.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::dialects::route::to_json;
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::Offer;

/// Where a route's replies have their text.
pub trait Said: Serialize + 'static {
    fn new(news: News) -> Self;
}

#[derive(Default)]
pub struct News {
    pub text: String,
    pub thinking: String,
    pub calls: Vec<Call>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Ollama{S}Reply")]
pub struct Line<S> {
    model: String,
    /// In RFC 3339.
    created_at: String,
    #[serde(flatten)]
    said: S,
    done: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    done_reason: Option<DoneReason>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) logprobs: Vec<Logprob>,
    /// With return_withdrawn, if any text was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) withdrawn: Vec<Withdrawn>,
    #[serde(flatten)]
    pub(super) replay: Option<Replay>,
    #[serde(flatten)]
    pub(super) totals: Option<Totals>,
}

#[derive(Serialize, JsonSchema)]
pub struct Replay {
    /// The request's, or the one that the server chose. Send it back to get this reply again.
    pub seed: i64,
    /// Changes with the version, the weights, their quantization and the kernels, as seeded replies may.
    pub system_fingerprint: String,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum DoneReason {
    Stop,
    Length,
    Load,
    Unload,
}

/// Durations are in nanoseconds.
#[derive(Default, Serialize, JsonSchema)]
pub struct Totals {
    /// "loop", if on_loop ended the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<&'static str>,
    /// From the request's arrival.
    pub total_duration: u64,
    /// The wait for the model to load.
    pub load_duration: u64,
    /// The length of the prompt.
    pub prompt_eval_count: usize,
    /// The prompt's tokens that came from the prefix cache.
    pub prompt_eval_cached_count: usize,
    /// From leaving the queue until the prompt was read.
    pub prompt_eval_duration: u64,
    pub eval_count: usize,
    /// From then until the last token.
    pub eval_duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_transfer_params: Option<Offer>,
    /// The fields that had no effect, if the stream began before its header could name them all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaCall")]
pub struct Call {
    pub id: String,
    pub function: Function,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaFunction")]
pub struct Function {
    /// The call's number in the reply.
    pub index: usize,
    pub name: String,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub arguments: Box<RawValue>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaLogprob")]
pub struct Logprob {
    /// With U+FFFD for a part of a character.
    pub token: String,
    pub logprob: f64,
    pub bytes: Vec<u8>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_logprobs: Vec<Logprob>,
}

impl<S: Said> Line<S> {
    /// It is the last if it has a reason.
    pub(super) fn new(model: &str, news: News, done_reason: Option<DoneReason>) -> Self {
        Self {
            model: model.to_owned(),
            created_at: timestamp(SystemTime::now()),
            said: S::new(news),
            done: done_reason.is_some(),
            done_reason,
            logprobs: Vec::new(),
            withdrawn: Vec::new(),
            replay: None,
            totals: None,
        }
    }
}

/// The reply to a request that only loads or unloads its model.
pub fn blank_reply<S: Said>(model: &str, reason: DoneReason) -> String {
    to_json(&Line::<S>::new(model, News::default(), Some(reason)))
}

pub fn timestamp(time: impl Into<DateTime<Utc>>) -> String {
    time.into().to_rfc3339_opts(SecondsFormat::Micros, true)
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}
