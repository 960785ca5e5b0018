use std::sync::Arc;

use crate::sampling::{BANNED, History, LogitsProcessor};
use crate::text::TokenId;

/// Bans every token but the listed ones.
#[derive(Clone)]
pub struct AllowedTokens {
    sorted: Arc<[TokenId]>,
}

impl AllowedTokens {
    pub fn new(mut tokens: Vec<TokenId>) -> Self {
        tokens.sort_unstable();
        tokens.dedup();
        Self { sorted: tokens.into() }
    }
}

impl LogitsProcessor for AllowedTokens {
    fn apply(&mut self, logits: &mut [f32], _: History) {
        let mut next = 0;
        for &token in &*self.sorted {
            logits[next..token as usize].fill(BANNED);
            next = token as usize + 1;
        }
        logits[next..].fill(BANNED);
    }
}
