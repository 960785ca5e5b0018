use std::collections::HashMap;
use std::sync::Arc;

use crate::sampling::{History, LogitsProcessor, ProcessorArgs, adjust};
use crate::text::{self, TokenId};

/// Longer repeats count as this long, which bounds the work for each earlier token.
const LONGEST_MATCH: usize = 64;
const MAX_BREAKERS: usize = 32;

/// "Don't repeat yourself": penalises a token that would extend a repeat, the more the longer it is.
#[derive(Clone)]
pub struct Dry {
    multiplier: f64,
    base: f64,
    allowed_length: usize,
    /// For each token, whether a repeat may not run across it.
    is_breaker: Arc<[bool]>,
}

impl Dry {
    pub fn new(args: &mut ProcessorArgs) -> Result<Self, String> {
        let multiplier: f32 = args.optional("multiplier")?.unwrap_or(0.8);
        let base: f32 = args.optional("base")?.unwrap_or(1.75);
        let allowed_length = args.optional("allowed_length")?.unwrap_or(2);
        let breakers: Vec<String> = args
            .optional("sequence_breakers")?
            .unwrap_or_else(|| ["\n", ":", "\"", "*"].map(str::to_owned).into());
        if !(0.0..=1e3).contains(&multiplier) || !(1.0..=1e3).contains(&base) {
            return Err("`multiplier` must be from 0 to 1000, and `base` from 1 to 1000".to_owned());
        }
        if !(1..=LONGEST_MATCH).contains(&allowed_length) {
            return Err(format!("`allowed_length` must be from 1 to {LONGEST_MATCH}"));
        }
        if breakers.len() > MAX_BREAKERS || breakers.iter().any(String::is_empty) {
            return Err(format!(
                "`sequence_breakers` takes at most {MAX_BREAKERS} strings, none of them empty"
            ));
        }
        let is_breaker = args
            .vocabulary()
            .map(|bytes| breakers.iter().any(|breaker| text::contains(bytes, breaker)))
            .collect();
        Ok(Self { multiplier: multiplier.into(), base: base.into(), allowed_length, is_breaker })
    }

    fn breaks(&self, token: TokenId) -> bool {
        self.is_breaker.get(token as usize).copied().unwrap_or(false)
    }
}

impl LogitsProcessor for Dry {
    fn apply(&mut self, logits: &mut [f32], history: History) {
        let tokens = history.tokens();
        let ending: Vec<_> =
            tokens.iter().rev().take(LONGEST_MATCH).take_while(|&&token| !self.breaks(token)).collect();
        let mut longest = HashMap::<TokenId, usize>::new();
        for (position, &next) in tokens.iter().enumerate() {
            let length = tokens[..position]
                .iter()
                .rev()
                .zip(&ending)
                .take_while(|(earlier, latest)| earlier == *latest)
                .count();
            if length >= self.allowed_length && !self.breaks(next) {
                let longest = longest.entry(next).or_default();
                *longest = length.max(*longest);
            }
        }
        for (token, length) in longest {
            let penalty = self.multiplier * self.base.powi((length - self.allowed_length) as i32);
            adjust(&mut logits[token as usize], |logit| logit - penalty);
        }
    }
}
