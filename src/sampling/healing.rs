//! Token healing: the model chooses the prompt's last tokens again, and may take a longer one in their place.

use std::sync::Arc;

use super::BANNED;
use crate::grammar::TokenMask;
use crate::text::{TextRules, TokenId};

/// A word that is cut off seldom ends in more pieces than this.
pub const MOST_HEALED_TOKENS: usize = 8;

#[derive(Clone)]
pub struct Healing {
    rules: Arc<TextRules>,
    /// Those that were taken off the prompt and have not been chosen again. There is at least one.
    tokens: Vec<TokenId>,
    bytes: Vec<u8>,
}

impl Healing {
    /// How many of a text's last tokens one longer token could stand for.
    pub fn reach(rules: &Arc<TextRules>, text: &[TokenId]) -> usize {
        let is_text =
            |&&token: &&TokenId| !rules.tokenizer.is_special(token) && !rules.bytes(token).is_empty();
        let plain = text.iter().rev().take(MOST_HEALED_TOKENS).take_while(is_text);
        let can_grow = |&count: &usize| {
            Self::new(rules, &text[text.len() - count..]).is_some_and(|it| it.longer().next().is_some())
        };
        (1..=plain.count()).rev().find(can_grow).unwrap_or(0)
    }

    pub(super) fn new(rules: &Arc<TextRules>, tokens: &[TokenId]) -> Option<Self> {
        let bytes = Vec::from_iter(tokens.iter().flat_map(|&token| rules.tokenizer.bytes(token)).copied());
        (!tokens.is_empty()).then(|| Self { rules: Arc::clone(rules), tokens: tokens.to_vec(), bytes })
    }

    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    /// How many bytes of a longer token are the prompt's.
    pub fn overlap(&self) -> usize {
        self.bytes.len()
    }

    /// Once the first of its tokens has been chosen again.
    pub(super) fn rest(&self) -> Option<Self> {
        Self::new(&self.rules, &self.tokens[1..])
    }

    /// The tokens of plain text that spell its bytes and go on.
    fn longer(&self) -> impl Iterator<Item = TokenId> {
        let TextRules { tokenizer, markers, eos, stop_tokens, .. } = &*self.rules;
        tokenizer.starting_with(&self.bytes).iter().copied().filter(move |token| {
            tokenizer.bytes(*token).len() > self.overlap()
                && !tokenizer.is_special(*token)
                && ![markers, eos, stop_tokens].iter().any(|tokens| tokens.contains(token))
        })
    }

    /// The token that a grammar is shown in place of a longer one: that of the new text alone.
    pub(super) fn new_part(&self, token: TokenId) -> Option<TokenId> {
        let tokenizer = &self.rules.tokenizer;
        let spellings = tokenizer.spelled(tokenizer.bytes(token).get(self.overlap()..)?);
        // Where a byte has a token too, the vocabulary's own comes later.
        spellings.filter(|part| !tokenizer.is_special(*part) && !self.rules.stop_tokens.contains(part)).max()
    }

    /// Leaves the prompt's own next token, and the longer ones whose new text the grammar has `allowed`.
    pub(super) fn mask(&self, logits: &mut [f32], allowed: Option<&TokenMask>) {
        let fits = |&token: &TokenId| {
            allowed.is_none_or(|allowed| self.new_part(token).is_some_and(|part| allowed.contains(part)))
        };
        let tokens = self.longer().filter(fits).chain([self.tokens[0]]);
        let kept = Vec::from_iter(tokens.filter_map(|token| Some((token, *logits.get(token as usize)?))));
        logits.fill(BANNED);
        kept.into_iter().for_each(|(token, logit)| logits[token as usize] = logit);
    }
}
