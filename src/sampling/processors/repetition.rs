use std::collections::HashSet;

use crate::sampling::{History, LogitsProcessor, adjust};
use crate::text::TokenId;

/// Scales the logit of every token of the prompt and the output towards less likely.
#[derive(Clone)]
pub struct Repetition {
    penalty: f64,
    seen: HashSet<TokenId>,
}

impl Repetition {
    pub fn new(penalty: f32) -> Self {
        Self { penalty: penalty.into(), seen: HashSet::new() }
    }
}

impl LogitsProcessor for Repetition {
    fn begin(&mut self, prompt: &[TokenId]) {
        self.seen = prompt.iter().copied().collect();
    }

    fn apply(&mut self, logits: &mut [f32], _: History) {
        for &token in &self.seen {
            adjust(&mut logits[token as usize], |logit| {
                if logit > 0.0 { logit / self.penalty } else { logit * self.penalty }
            });
        }
    }

    fn observe(&mut self, token: TokenId) {
        self.seen.insert(token);
    }
}
