//! Factual nucleus sampling (Lee et al., arXiv 2206.04624): less randomness as a sentence goes on.

use std::sync::Arc;

use super::NucleusDecay;
use crate::text::{TextRules, TokenId, Utf8Decoder};

#[derive(Clone)]
pub struct FactualNucleus {
    decay: NucleusDecay,
    rules: Arc<TextRules>,
    /// So that a full stop split over tokens counts for the token that completes it.
    decoder: Utf8Decoder,
    tokens_in_sentence: i32,
}

impl FactualNucleus {
    pub fn new(decay: NucleusDecay, rules: Arc<TextRules>) -> Self {
        Self { decay, rules, decoder: Utf8Decoder::default(), tokens_in_sentence: 0 }
    }

    pub fn top_p(&self, initial: f32) -> f32 {
        (initial * libm::powf(self.decay.lambda, self.tokens_in_sentence as f32))
            .max(self.decay.omega)
            .min(initial)
    }

    pub fn observe(&mut self, token: TokenId) {
        let text = self.decoder.push(self.rules.bytes(token));
        self.tokens_in_sentence = if ends_sentence(&text) { 0 } else { self.tokens_in_sentence + 1 };
    }
}

pub fn ends_sentence(text: &str) -> bool {
    let is_closer = |character: char| character.is_whitespace() || "\"'”’)]}*".contains(character);
    text.trim_end_matches(is_closer).ends_with(['.', '?', '!', '…', '。', '？', '！'])
}
