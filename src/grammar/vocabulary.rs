//! The tokenizer as llguidance sees it, and the way from text back to tokens.

use std::sync::Arc;

use llguidance::toktrie::{INVALID_TOKEN, TokRxInfo, TokTrie, TokenizerEnv};

use super::TokenMask;
use crate::text::{TokenId, Tokenizer, first_marker};

pub struct Vocabulary {
    pub tokenizer: Arc<Tokenizer>,
    pub trie: TokTrie,
    pub special: Vec<TokenId>,
    /// The tokens with a `\u` or a `\/` in them.
    pub escaping: Vec<TokenId>,
    /// The token that the closer of reasoning starts with, if it has one of its own.
    pub closer: Option<TokenId>,
}

impl Vocabulary {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        // A byte that is never UTF-8 keeps special tokens from matching as text.
        let prefix = |id| tokenizer.is_special(id).then_some(TokTrie::SPECIAL_TOKEN_MARKER);
        let entries: Vec<Vec<u8>> = (tokenizer.ids())
            .map(|id| prefix(id).into_iter().chain(tokenizer.bytes(id).iter().copied()).collect())
            .collect();
        // Ending tokens differ between requests, so llguidance is told of none.
        let trie = TokTrie::from(&TokRxInfo::new(entries.len() as u32, INVALID_TOKEN), &entries);
        let special = tokenizer.ids().filter(|&id| tokenizer.is_special(id)).collect();
        let is_escape = |pair: &[u8]| matches!(pair, br"\u" | br"\/");
        let escaping = tokenizer
            .ids()
            .filter(|&id| !tokenizer.is_special(id) && tokenizer.bytes(id).windows(2).any(is_escape));
        let escaping = escaping.collect();
        // Builds the tokenizer's index here, and not in the middle of a step.
        tokenizer.starting_with(b"");
        let closer = tokenizer.id_of(first_marker(tokenizer.reasoning_markers[1]));
        Self { tokenizer, trie, special, escaping, closer }
    }

    pub fn mask_of(&self, tokens: impl IntoIterator<Item = TokenId>) -> TokenMask {
        let mut mask = TokenMask(self.trie.alloc_token_set());
        tokens.into_iter().for_each(|token| mask.set(token, true));
        mask
    }

    /// The tokens that a model would write for `text` after the token `previous`. Of the special
    /// tokens it uses only `markers`, and those that a grammar names by id.
    pub fn split(&self, text: &[u8], previous: Option<TokenId>, markers: &[TokenId]) -> Vec<TokenId> {
        let mut context = previous.map_or(&[][..], |token| self.tokenizer.bytes(token));
        let mut tokens = Vec::new();
        let mut rest = text;
        while let Some(chunk) = rest.utf8_chunks().next() {
            let (valid, mut invalid) = (chunk.valid(), chunk.invalid());
            // SentencePiece puts a space before a text, so there the text needs something in front.
            let contexts = [str::from_utf8(context).unwrap_or_default(), "", "\n"];
            let usual = contexts.into_iter().find_map(|context| self.split_after(context, valid, markers));
            tokens.extend(usual.unwrap_or_else(|| self.trie.greedy_tokenize(valid.as_bytes())));
            rest = &rest[valid.len()..];
            if let Some((len, token)) = token_reference(rest) {
                invalid = &rest[..len];
                tokens.push(token);
            } else {
                tokens.extend(self.trie.greedy_tokenize(invalid));
            }
            (context, rest) = (&[], &rest[invalid.len()..]);
        }
        tokens
    }

    fn split_after(&self, context: &str, text: &str, markers: &[TokenId]) -> Option<Vec<TokenId>> {
        let is_allowed = |token: &TokenId| !self.tokenizer.is_special(*token) || markers.contains(token);
        self.tokenizer.encode_after(context, text).filter(|tokens| tokens.iter().all(is_allowed))
    }
}

/// The length and the id of the `\xFF[id]` by which llguidance writes a token into forced text.
fn token_reference(text: &[u8]) -> Option<(usize, TokenId)> {
    let (len, token) =
        llguidance::toktrie::parse_numeric_token(text.strip_prefix(&[TokTrie::SPECIAL_TOKEN_MARKER])?)?;
    Some((len + 1, token))
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, text: &[u8]) -> Vec<TokenId> {
        self.split(text, None, &[])
    }
}
