//! How tokens and their logprobs are written in replies.
//!
//! Logprobs are widened to `f64`, so that a client which reads doubles gets the exact value.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::sampling::Scored;
use crate::text::{TextRules, TokenId};

pub struct Labels {
    pub text: Arc<TextRules>,
    pub as_ids: bool,
}

/// A list for each property, with an entry for each token. A prompt's first token has no logprobs.
#[derive(Default, Serialize, JsonSchema)]
pub struct CompletionLogprobs {
    pub tokens: Vec<String>,
    token_logprobs: Vec<Option<f64>>,
    #[schemars(with = "Vec<Option<BTreeMap<String, f64>>>")]
    top_logprobs: Vec<Option<Value>>,
    /// In characters.
    text_offset: Vec<usize>,
}

/// A generated token, with the likeliest ones of its position.
#[derive(Clone, Serialize, JsonSchema)]
pub struct ChatLogprob {
    #[serde(flatten)]
    sampled: TokenLogprob,
    top_logprobs: Vec<TokenLogprob>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct TokenLogprob {
    token: String,
    logprob: f64,
    bytes: Vec<u8>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PromptLogprob")]
pub struct Ranked {
    logprob: f64,
    /// From 1.
    rank: usize,
    decoded_token: String,
}

impl CompletionLogprobs {
    pub fn push(
        &mut self,
        labels: &Labels,
        token: TokenId,
        score: Option<&Scored>,
        alternatives: usize,
        offset: usize,
    ) {
        self.tokens.push(labels.label(token));
        self.token_logprobs.push(score.map(|score| score.logprob.into()));
        self.top_logprobs.push(score.map(|score| {
            let entries = score.top.iter().take(alternatives).copied().chain([(token, score.logprob)]);
            entries.map(|(token, logprob)| (labels.label(token), logprob)).collect()
        }));
        self.text_offset.push(offset);
    }
}

impl Labels {
    fn label(&self, token: TokenId) -> String {
        let bytes = self.text.tokenizer.bytes(token);
        // Replacement characters would make different tokens collide, as would SentencePiece's `<0x41>` and `A`.
        let is_raw_byte = || {
            bytes.len() == 1 && self.text.tokenizer.entry(token).is_some_and(|entry| entry.starts_with("<0x"))
        };
        match std::str::from_utf8(bytes) {
            _ if self.as_ids || bytes.is_empty() => format!("token_id:{token}"),
            Ok(text) if !is_raw_byte() => text.to_owned(),
            _ => bytes.iter().fold("bytes:".to_owned(), |label, byte| label + &format!("\\x{byte:02x}")),
        }
    }

    pub fn chat_entry(&self, token: TokenId, score: &Scored) -> ChatLogprob {
        let entry = |&(token, logprob): &(TokenId, f32)| TokenLogprob {
            token: self.label(token),
            logprob: logprob.into(),
            bytes: self.text.tokenizer.bytes(token).to_vec(),
        };
        ChatLogprob {
            sampled: entry(&(token, score.logprob)),
            top_logprobs: score.top.iter().map(entry).collect(),
        }
    }

    pub fn prompt_logprobs(&self, tokens: &[TokenId], scores: &[Scored], alternatives: usize) -> Value {
        let entries = tokens.iter().skip(1).zip(scores).map(|(&actual, score)| {
            let top = score
                .top
                .iter()
                .take(alternatives)
                .zip(1..)
                .map(|(&(token, logprob), rank)| (token, logprob, rank));
            let entries = top.chain([(actual, score.logprob, score.rank)]).map(|(token, logprob, rank)| {
                let entry = Ranked { logprob: logprob.into(), rank, decoded_token: self.label(token) };
                (token.to_string(), json!(entry))
            });
            Value::Object(entries.collect::<Map<_, _>>())
        });
        [Value::Null].into_iter().chain(entries).collect()
    }
}
