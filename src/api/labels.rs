//! How tokens and their logprobs are written in replies.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::sampling::Scored;
use crate::text::{TextRules, TokenId};

pub struct Labels {
    pub text: Arc<TextRules>,
    pub as_ids: bool,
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

    /// The token's label, and the entries of a completion's `token_logprobs` and `top_logprobs`.
    pub fn completion_entry(
        &self,
        token: TokenId,
        score: Option<&Scored>,
        alternatives: usize,
    ) -> [Value; 3] {
        let top = score.map(|score| {
            let entries = score.top.iter().take(alternatives).copied().chain([(token, score.logprob)]);
            entries.map(|(token, logprob)| (self.label(token), logprob)).collect::<Value>()
        });
        [self.label(token).into(), score.map(|score| score.logprob).into(), top.into()]
    }

    pub fn chat_entry(&self, token: TokenId, score: &Scored) -> Value {
        let entry = |token, logprob| json!({"token": self.label(token), "logprob": logprob, "bytes": self.text.tokenizer.bytes(token)});
        let mut sampled = entry(token, score.logprob);
        sampled["top_logprobs"] = score.top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
        sampled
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
                (
                    token.to_string(),
                    json!({"logprob": logprob, "rank": rank, "decoded_token": self.label(token)}),
                )
            });
            Value::Object(entries.collect::<Map<_, _>>())
        });
        [Value::Null].into_iter().chain(entries).collect()
    }
}
