//! The tokenizer of a model that only reads. It needs no token's bytes, so any kind of vocabulary will do.

use anyhow::{Error, Result, ensure};
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{Encoding, Token};

use super::TokenId;
use super::tokenizer::{parse, without_panics};

/// Stands for a text while the tokenizer's frame is found.
const PLACEHOLDER: TokenId = TokenId::MAX;
/// A text up to this size is tokenized whole, whatever the limit.
const FIRST_WINDOW_BYTES: usize = 8 << 10;

pub struct PassageTokenizer(tokenizers::Tokenizer);

/// What surrounds one text or a pair, as in `[CLS] A [SEP] B [SEP]`: each part with its token type.
pub struct Frame(pub Vec<(Slot, u32)>);

#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Token(TokenId),
    Text,
}

/// The tokens of a text, or of enough of a long one.
#[derive(Clone)]
pub struct Excerpt {
    pub tokens: Vec<TokenId>,
    /// The length of the whole text, which is an estimate if it is more than that of `tokens`.
    pub len: usize,
}

impl PassageTokenizer {
    /// Reads the text of a `tokenizer.json`.
    pub fn from_json(json: &str, lowers_case: bool) -> Result<Self> {
        without_panics(|| {
            let mut inner = parse(json)?;
            if lowers_case {
                let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned()).collect();
                inner.with_normalizer(Some(Sequence::new(steps))).map_err(Error::from_boxed)?;
            }
            Ok(Self(inner))
        })
    }

    /// From now on, the spelling of a special token is ordinary text.
    pub fn distrust_texts(&mut self) {
        self.0.set_encode_special_tokens(true);
    }

    /// The text's own tokens, with no frame.
    pub fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        Ok(self.0.encode_fast(text, false).map_err(Error::from_boxed)?.get_ids().to_vec())
    }

    /// Enough tokens to keep `most` of them, from the text's start or its end.
    pub fn excerpt(&self, text: &str, most: usize, from_end: bool) -> Result<Excerpt> {
        let mut bytes = FIRST_WINDOW_BYTES.max(most.saturating_mul(12));
        loop {
            let window = match from_end {
                true => &text[text.floor_char_boundary(text.len().saturating_sub(bytes))..],
                false => &text[..text.floor_char_boundary(bytes)],
            };
            let tokens = self.encode(window)?;
            if window.len() == text.len() {
                return Ok(Excerpt { len: tokens.len(), tokens });
            }
            // A cut changes only the tokens beside it, which the margin covers many times over.
            if tokens.len() > most.saturating_mul(2).saturating_add(128) {
                return Ok(Excerpt { len: (tokens.len() * text.len()).div_ceil(window.len()), tokens });
            }
            bytes = bytes.saturating_mul(4);
        }
    }

    pub fn frame(&self, is_pair: bool) -> Result<Frame> {
        let text = |kind| Encoding::from_tokens(vec![Token::new(PLACEHOLDER, String::new(), (0, 0))], kind);
        let framed = without_panics(|| {
            self.0.post_process(text(0), is_pair.then(|| text(1)), true).map_err(Error::from_boxed)
        })?;
        let slot = |&id: &TokenId| if id == PLACEHOLDER { Slot::Text } else { Slot::Token(id) };
        let frame = Frame(framed.get_ids().iter().map(slot).zip(framed.get_type_ids().to_vec()).collect());
        let texts = frame.0.len() - frame.own_tokens();
        ensure!(texts == 1 + usize::from(is_pair), "its `post_processor` does not place each text once");
        Ok(frame)
    }

    /// The text of `ids`, special tokens included.
    pub fn decode(&self, ids: &[TokenId]) -> Result<String> {
        self.0.decode(ids, false).map_err(Error::from_boxed)
    }

    pub fn id_of(&self, entry: &str) -> Option<TokenId> {
        self.0.token_to_id(entry)
    }

    pub fn entry(&self, id: TokenId) -> Option<String> {
        self.0.id_to_token(id)
    }
}

impl Frame {
    /// How many tokens it adds to the texts.
    pub fn own_tokens(&self) -> usize {
        self.0.iter().filter(|(slot, _)| *slot != Slot::Text).count()
    }

    /// How many of those come before the first text.
    pub fn opening_tokens(&self) -> usize {
        self.0.iter().take_while(|(slot, _)| *slot != Slot::Text).count()
    }

    /// The tokens of `texts` in this frame, and the type of each.
    pub fn around(&self, texts: &[&[TokenId]]) -> (Vec<TokenId>, Vec<u32>) {
        let (mut tokens, mut types, mut texts) = (Vec::new(), Vec::new(), texts.iter().copied());
        for &(slot, kind) in &self.0 {
            match slot {
                Slot::Token(token) => tokens.push(token),
                Slot::Text => tokens.extend(texts.next().unwrap_or_default()),
            }
            types.resize(tokens.len(), kind);
        }
        (tokens, types)
    }
}
