//! The fields that every generating route takes, declared once.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json::OneOrMany;

/// What edits the logits and picks the token.
#[derive(Default, Deserialize)]
pub struct SamplingFields {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<i64>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub alpha_frequency: Option<f64>,
    pub alpha_presence: Option<f64>,
    pub alpha_frequency_src: Option<f64>,
    pub alpha_presence_src: Option<f64>,
    pub alpha_src_penalty_end_idx: Option<i64>,
    pub lambda_decay: Option<f64>,
    pub omega_bound: Option<f64>,
    pub logit_bias: Option<BTreeMap<String, f64>>,
    pub allowed_token_ids: Option<Vec<i64>>,
    pub bad_words: Option<Vec<String>>,
    pub logits_processors: Option<Vec<Value>>,
    pub vllm_xargs: Option<Map<String, Value>>,
}

/// How many choices are written, where they end, and what is reported of them.
#[derive(Deserialize)]
pub struct GenerationFields {
    pub n: Option<i64>,
    pub seed: Option<i64>,
    pub use_beam_search: Option<bool>,
    pub length_penalty: Option<f64>,
    pub max_tokens: Option<i64>,
    pub max_new_tokens: Option<i64>,
    pub min_tokens: Option<i64>,
    pub min_new_tokens: Option<i64>,
    pub truncate_prompt_tokens: Option<i64>,
    pub stop: Option<OneOrMany<String>>,
    pub stop_token_ids: Option<Vec<i64>>,
    pub include_stop_str_in_output: Option<bool>,
    pub ignore_eos: Option<bool>,
    pub skip_special_tokens: Option<bool>,
    pub prompt_logprobs: Option<i64>,
    pub return_tokens_as_token_ids: Option<bool>,
    pub return_token_ids: Option<bool>,
}

/// How the request is queued and answered.
#[derive(Deserialize)]
pub struct DeliveryFields {
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    pub priority: Option<i64>,
    pub request_id: Option<String>,
    pub cache_salt: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
    pub continuous_usage_stats: Option<bool>,
}

/// Fields of other servers that change nothing here, or that we refuse when they would.
#[derive(Deserialize)]
pub struct ForeignFields {
    pub best_of: Option<i64>,
    pub modalities: Option<Vec<String>>,
    #[serde(rename = "user")]
    pub _user: Option<String>,
    /// We never put spaces between tokens, so either value gives the text as the model wrote it.
    #[serde(rename = "spaces_between_special_tokens")]
    pub _spaces_between_special_tokens: Option<bool>,
    #[serde(rename = "guided_decoding_backend")]
    pub _guided_decoding_backend: Option<String>,
}

/// Fields that would change the result and that we do not honour, with what to do instead.
pub const REFUSED_FIELDS: [(&str, &str); 5] = [
    ("functions", "use `tools`"),
    ("function_call", "use `tool_choice`"),
    ("audio", "this server writes only text"),
    ("chat_template", "clients may not send templates; start the server with --chat-template"),
    ("kv_transfer_params", "this server does not transfer KV blocks"),
];

/// The model's own defaults, from its `generation_config.json`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct SamplingDefaults {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<i64>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
}
