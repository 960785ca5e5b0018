//! The fields that every generating route takes, declared once.
//!
//! A field's comment is its description in `/openapi.json`, the playground and `sconce run --help`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json::OneOrMany;

#[derive(Deserialize, JsonSchema)]
pub struct ModelField {
    /// The served model, which is the default. Another name is a 404.
    pub model: Option<String>,
}

/// What edits the logits and picks the token.
#[derive(Default, Deserialize, JsonSchema)]
pub struct SamplingFields {
    /// Divides the logits; 0 is greedy. The default is the model's, or 1.
    pub temperature: Option<f64>,
    /// Keeps the likeliest tokens, up to this much probability in all.
    pub top_p: Option<f64>,
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    pub top_k: Option<i64>,
    /// Drops tokens that are less likely than this share of the likeliest.
    pub min_p: Option<f64>,
    /// Above 1, discourages tokens that are in the prompt or the output.
    pub repetition_penalty: Option<f64>,
    /// Taken off a token's logit for each time that it is in the output; -2 to 2.
    pub frequency_penalty: Option<f64>,
    /// Taken off a token's logit once if it is in the output; -2 to 2.
    pub presence_penalty: Option<f64>,
    /// Like the frequency penalty, but after the temperature and with no bounds.
    pub alpha_frequency: Option<f64>,
    /// Like the presence penalty, but after the temperature and with no bounds.
    pub alpha_presence: Option<f64>,
    /// Taken off a logit, after the temperature, for each time that the token is in the prompt.
    pub alpha_frequency_src: Option<f64>,
    /// Taken off a logit, after the temperature, once if the token is in the prompt.
    pub alpha_presence_src: Option<f64>,
    /// The penalties on prompt tokens count only this many from the start; -1 counts all.
    pub alpha_src_penalty_end_idx: Option<i64>,
    /// Shrinks top-p by this factor with each token of a sentence; 0 is off.
    pub lambda_decay: Option<f64>,
    /// The least that a decaying top-p shrinks to; 0.3 by default.
    pub omega_bound: Option<f64>,
    /// Token ids, each with a number from -100 to 100 to add to its logit.
    pub logit_bias: Option<BTreeMap<String, f64>>,
    /// Bans all other tokens, the end token too.
    pub allowed_token_ids: Option<Vec<i64>>,
    /// Words that may not be written, with or without a leading space.
    pub bad_words: Option<Vec<String>>,
    /// Compiled-in processors, such as dry or no_repeat_ngram: a name, or {"qualname", "args", "kwargs"}.
    pub logits_processors: Option<Vec<Value>>,
    /// Further arguments for those processors, by name.
    pub vllm_xargs: Option<Map<String, Value>>,
}

/// How many choices are written, where they end, and what is reported of them.
#[derive(Deserialize, JsonSchema)]
pub struct GenerationFields {
    /// How many choices to write for each prompt, or the width of a beam search; 1 to 128.
    pub n: Option<i64>,
    /// Makes sampling repeatable; -1 is random.
    pub seed: Option<i64>,
    /// Searches for the n likeliest texts in place of sampling. It cannot be streamed.
    pub use_beam_search: Option<bool>,
    /// A beam's summed logprob is divided by its length to this power.
    pub length_penalty: Option<f64>,
    /// The most tokens to write.
    pub max_tokens: Option<i64>,
    /// Another name of max_tokens.
    pub max_new_tokens: Option<i64>,
    /// Bans every ending until this many tokens are written.
    pub min_tokens: Option<i64>,
    /// Another name of min_tokens.
    pub min_new_tokens: Option<i64>,
    /// Keeps only this many of the prompt's last tokens; -1 keeps what fits.
    pub truncate_prompt_tokens: Option<i64>,
    /// Strings that end the output, and are left out of it.
    #[schemars(with = "Option<Vec<String>>", extend("type" = ["array", "string", "null"]))]
    pub stop: Option<OneOrMany<String>>,
    /// Further tokens that end the output.
    pub stop_token_ids: Option<Vec<i64>>,
    /// Keeps the stop string or stop token in the text.
    pub include_stop_str_in_output: Option<bool>,
    /// Goes on past the end token.
    pub ignore_eos: Option<bool>,
    /// Leaves special tokens out of the text; true by default.
    pub skip_special_tokens: Option<bool>,
    /// Reports each prompt token's logprob, with this many alternatives.
    pub prompt_logprobs: Option<i64>,
    /// Labels tokens in logprobs as token_id:123.
    pub return_tokens_as_token_ids: Option<bool>,
    /// Reports the token ids of the prompt and the output.
    pub return_token_ids: Option<bool>,
}

/// How the request is queued and answered.
#[derive(Deserialize, JsonSchema)]
pub struct DeliveryFields {
    /// Sends the reply as server-sent events.
    pub stream: Option<bool>,
    /// What a stream reports of its usage.
    pub stream_options: Option<StreamOptions>,
    /// Lower is admitted first and preempted last; 0 by default.
    pub priority: Option<i64>,
    /// Becomes the reply's id. The header X-Request-Id wins.
    pub request_id: Option<String>,
    /// Cached prefixes are shared only between requests with equal salts.
    pub cache_salt: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct StreamOptions {
    /// Adds a last chunk with the totals.
    pub include_usage: Option<bool>,
    /// With include_usage, puts its choice's running usage on each chunk.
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
pub const REFUSED_FIELDS: [(&str, &str); 4] = [
    ("functions", "use `tools`"),
    ("function_call", "use `tool_choice`"),
    ("audio", "this server writes only text"),
    ("chat_template", "clients may not send templates; start the server with --chat-template"),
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
