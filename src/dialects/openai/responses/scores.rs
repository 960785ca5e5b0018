//! Pairs the text of a message with the logprobs of the tokens that wrote it.

use crate::dialects::openai::logprobs::{ChatLogprob, Labels};
use crate::sampling::Scored;
use crate::text::TokenId;

/// The tokens whose text has not come yet.
pub struct Scores {
    labels: Labels,
    waiting: Vec<(TokenId, Scored)>,
}

impl Scores {
    pub fn new(labels: Labels) -> Self {
        Self { labels, waiting: Vec::new() }
    }

    pub fn push(&mut self, token: TokenId, score: Scored) {
        self.waiting.push((token, score));
    }

    /// Those that have a part in `text`. Markers and headers before it are dropped, and later tokens wait.
    pub fn take(&mut self, text: &str) -> Vec<ChatLogprob> {
        let spelling = |(token, _): &(TokenId, _)| self.labels.text.tokenizer.bytes(*token);
        let written = Vec::from_iter(self.waiting.iter().flat_map(spelling).copied());
        // It is not found where an earlier token began it.
        let found = written.windows(text.len().max(1)).rposition(|part| part == text.as_bytes());
        let span = found.map_or(0..written.len(), |start| start..start + text.len());
        let (mut entries, mut start, mut taken) = (Vec::new(), 0, 0);
        for entry @ (token, score) in &self.waiting {
            if start >= span.end {
                break;
            }
            (start, taken) = (start + spelling(entry).len(), taken + 1);
            entries.extend((start > span.start).then(|| self.labels.chat_entry(*token, score)));
        }
        self.waiting.drain(..taken);
        entries
    }

    /// For tokens that turn out to be reasoning or a call.
    pub fn clear(&mut self) {
        self.waiting.clear();
    }
}
