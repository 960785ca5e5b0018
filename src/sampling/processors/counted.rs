use std::collections::HashMap;

use crate::sampling::{History, LogitsProcessor, Penalty, adjust};
use crate::text::TokenId;

/// A frequency and presence penalty on the tokens of the output, or on those of the prompt.
#[derive(Clone)]
pub struct Counted {
    penalty: Penalty,
    /// How many of the prompt's first tokens count. Absent when it is the output that counts.
    prompt_tokens: Option<usize>,
    counts: HashMap<TokenId, u32>,
}

impl Counted {
    pub fn in_output(penalty: Penalty) -> Self {
        Self { penalty, prompt_tokens: None, counts: HashMap::new() }
    }

    pub fn in_prompt(penalty: Penalty, tokens: usize) -> Self {
        Self { prompt_tokens: Some(tokens), ..Self::in_output(penalty) }
    }

    fn count(&mut self, token: TokenId) {
        *self.counts.entry(token).or_default() += 1;
    }
}

impl LogitsProcessor for Counted {
    fn begin(&mut self, prompt: &[TokenId]) {
        prompt.iter().take(self.prompt_tokens.unwrap_or(0)).for_each(|&token| self.count(token));
    }

    fn apply(&mut self, logits: &mut [f32], _: History) {
        let (frequency, presence) = (f64::from(self.penalty.frequency), f64::from(self.penalty.presence));
        for (&token, &count) in &self.counts {
            adjust(&mut logits[token as usize], |logit| logit - frequency * f64::from(count) - presence);
        }
    }

    fn observe(&mut self, token: TokenId) {
        if self.prompt_tokens.is_none() {
            self.count(token);
        }
    }
}
