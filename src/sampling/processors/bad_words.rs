use std::sync::Arc;

use crate::sampling::{BANNED, History, LogitsProcessor};
use crate::text::TokenId;

/// Bans the last token of each word whose other tokens the output ends with.
#[derive(Clone)]
pub struct BadWords(pub Arc<[Vec<TokenId>]>);

impl LogitsProcessor for BadWords {
    fn apply(&mut self, logits: &mut [f32], history: History) {
        for (&last, others) in self.0.iter().filter_map(|word| word.split_last()) {
            if history.output().ends_with(others) {
                logits[last as usize] = BANNED;
            }
        }
    }
}
