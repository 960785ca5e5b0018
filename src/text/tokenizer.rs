//! A model's tokenizer, with the bytes that each token stands for.

use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokenizers::{Model, OffsetType, PreTokenizer};

use super::{Channels, REASONING_MARKERS, TokenId, guard};

/// Bounds the tables that a broken file can make us allocate.
const MAX_TOKEN_ID: TokenId = 1 << 24;

pub struct Tokenizer {
    /// The opener and the closer of the model's reasoning.
    pub reasoning_markers: [&'static str; 2],
    /// Present if the model writes its replies in channels.
    pub channels: Option<&'static Channels>,
    inner: tokenizers::Tokenizer,
    tokens: Vec<Token>,
    ids_by_bytes: OnceLock<Vec<TokenId>>,
}

struct Token {
    bytes: Box<[u8]>,
    special: bool,
}

impl Tokenizer {
    /// Reads the text of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        without_panics(|| {
            let inner = parse(json)?;
            let tokens = token_table(&inner)?;
            Ok(Self {
                reasoning_markers: REASONING_MARKERS,
                channels: None,
                tokens,
                inner,
                ids_by_bytes: OnceLock::new(),
            })
        })
    }

    /// One with no tokens, to stand in for that of a model that has not loaded.
    pub fn empty() -> Self {
        Self::from_json(
            r#"{"model": {"type": "BPE", "vocab": {}, "merges": []}, "decoder": {"type": "ByteLevel",
            "add_prefix_space": false, "trim_offsets": false}}"#,
        )
        .expect("it is a tokenizer")
    }

    /// One more than the highest token id.
    pub fn vocab_size(&self) -> usize {
        self.tokens.len()
    }

    /// Tokenizes `text`, reading the spellings of special tokens as those tokens.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        let encoding = self.inner.encode_fast(text, add_special_tokens).map_err(anyhow::Error::from_boxed)?;
        Ok(encoding.get_ids().to_vec())
    }

    /// The last tokens of `context` followed by `text`, if they spell exactly `text`.
    pub fn encode_after(&self, context: &str, text: &str) -> Option<Vec<TokenId>> {
        let mut tokens = self.encode(&format!("{context}{text}"), false).ok()?;
        let (mut first, mut unspelled) = (tokens.len(), text.as_bytes());
        while !unspelled.is_empty() {
            first = first.checked_sub(1)?;
            unspelled = unspelled.strip_suffix(self.bytes(tokens[first]))?;
        }
        Some(tokens.split_off(first))
    }

    /// Tokenizes a piece from within a text, which gains no space as the start of one may.
    pub fn encode_piece(&self, piece: &str) -> Result<Vec<TokenId>> {
        let exact = self.strips_leading_space().then(|| self.encode_after("\n", piece)).flatten();
        exact.map_or_else(|| self.encode(piece, false), Ok)
    }

    /// Tokenizes text in which a [`Guard`](super::Guard) has protected some spellings.
    pub fn encode_guarded(&self, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        let encode = || {
            let mut pieces =
                self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), text);
            pieces.normalize(|piece| {
                if piece.get().contains(guard::GUARD) {
                    piece.filter(guard::original_characters());
                }
                Ok(())
            })?;
            if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
                pre_tokenizer.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| self.inner.get_model().tokenize(piece.get()))?;
            self.inner.post_process(
                pieces.into_encoding(None, 0, OffsetType::None)?,
                None,
                add_special_tokens,
            )
        };
        Ok(encode().map_err(anyhow::Error::from_boxed)?.get_ids().to_vec())
    }

    /// The text of `ids`, special tokens included.
    pub fn decode(&self, ids: &[TokenId]) -> Result<String> {
        self.inner.decode(ids, false).map_err(anyhow::Error::from_boxed)
    }

    /// What the token adds to the text; for a special token, its spelling.
    pub fn bytes(&self, id: TokenId) -> &[u8] {
        self.tokens.get(id as usize).map_or(&[], |token| &token.bytes)
    }

    /// Whether encoding puts a space before a text and decoding drops it, as SentencePiece does.
    pub fn strips_leading_space(&self) -> bool {
        let spaced = self
            .ids()
            .find(|&id| matches!(self.bytes(id), [b' ', letter, ..] if letter.is_ascii_alphabetic()));
        spaced.is_some_and(|id| self.decode(&[id]).is_ok_and(|text| !text.starts_with(' ')))
    }

    pub fn is_special(&self, id: TokenId) -> bool {
        self.tokens.get(id as usize).is_some_and(|token| token.special)
    }

    pub fn ids(&self) -> impl Iterator<Item = TokenId> + use<> {
        0..self.tokens.len() as TokenId
    }

    /// The token with this entry in the vocabulary, such as `<think>`.
    pub fn id_of(&self, entry: &str) -> Option<TokenId> {
        self.inner.token_to_id(entry)
    }

    /// The token's entry in the vocabulary, such as `Ġthe`.
    pub fn entry(&self, id: TokenId) -> Option<String> {
        self.inner.id_to_token(id)
    }

    /// The tokens that have exactly these bytes.
    pub fn spelled(&self, bytes: &[u8]) -> impl Iterator<Item = TokenId> {
        let len = bytes.len();
        self.starting_with(bytes).iter().copied().take_while(move |&token| self.bytes(token).len() == len)
    }

    /// The tokens whose bytes start with `prefix`, in the order of their bytes.
    pub fn starting_with(&self, prefix: &[u8]) -> &[TokenId] {
        let sorted = self.ids_by_bytes.get_or_init(|| {
            let mut ids: Vec<_> = self.ids().collect();
            ids.sort_by_key(|&id| self.bytes(id));
            ids
        });
        let from_prefix = &sorted[sorted.partition_point(|&id| self.bytes(id) < prefix)..];
        &from_prefix[..from_prefix.partition_point(|&id| self.bytes(id).starts_with(prefix))]
    }
}

pub(super) fn parse(json: &str) -> Result<tokenizers::Tokenizer> {
    let mut inner = serde_json::from_str::<tokenizers::Tokenizer>(json).map_err(|error| {
        if serde_json::from_str::<IgnoredAny>(json).is_err_and(|error| error.is_eof()) {
            anyhow!("it is cut off")
        } else {
            error.into()
        }
    })?;
    inner.with_padding(None).with_truncation(None).map_err(anyhow::Error::from_boxed)?;
    Ok(inner)
}

/// Both libraries panic on some malformed files.
pub(super) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    llguidance::panic_utils::catch_unwind(std::panic::AssertUnwindSafe(work))
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))
}

fn token_table(tokenizer: &tokenizers::Tokenizer) -> Result<Vec<Token>> {
    let vocab = tokenizer.get_vocab(false);
    let added = tokenizer.get_added_tokens_decoder();
    ensure!(
        vocab.values().chain(added.keys()).all(|&id| id < MAX_TOKEN_ID),
        "a token id is over {MAX_TOKEN_ID}"
    );
    let (decoder, space) = decoder(tokenizer)?;
    let added_tokens = Vec::from_iter(added.iter().map(|(id, token)| {
        // Gemma's runs of spaces are added tokens.
        let space = space.as_ref().filter(|_| !token.special);
        let content = space.map_or_else(|| token.content.clone(), |space| token.content.replace(space, " "));
        json!({"id": id, "content": content, "special": false})
    }));
    let mut description = json!({"decoder": decoder, "added_tokens": added_tokens});
    // The macro would copy every entry.
    description["model"]["vocab"] = Value::from_iter(vocab);
    let bytes = llguidance::token_bytes_from_tokenizer_json(&description)?;
    let is_special = |id| added.get(&id).is_some_and(|token| token.special);
    Ok(bytes
        .into_iter()
        .zip(0..)
        .map(|(bytes, id)| Token { bytes: bytes.into(), special: is_special(id) })
        .collect())
}

/// The decoder, respelled as one of the two kinds that llguidance knows, and what SentencePiece
/// writes for a space.
fn decoder(tokenizer: &tokenizers::Tokenizer) -> Result<(Value, Option<String>)> {
    let decoder = serde_json::to_value(tokenizer.get_decoder())?;
    let steps = decoder["decoders"].as_array().map_or(std::slice::from_ref(&decoder), Vec::as_slice);
    if let Some(byte_level) = steps.iter().find(|step| step["type"] == "ByteLevel") {
        return Ok((byte_level.clone(), None));
    }
    let space = steps.iter().find_map(|step| match step["type"].as_str()? {
        "Metaspace" => step["replacement"].as_str(),
        "Replace" if step["content"] == " " => step["pattern"]["String"].as_str(),
        _ => None,
    });
    let Some(space) = space else { return Ok((decoder, None)) };
    let replace = json!({"type": "Replace", "pattern": {"String": space}, "content": " "});
    Ok((json!({"type": "Sequence", "decoders": [replace, {"type": "ByteFallback"}]}), Some(space.to_owned())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::tokenizer_json;
    use crate::text::Guard;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn guarded_text_is_tokenized_as_if_there_were_no_special_tokens(
            parts in prop::collection::vec("(<\\|end\\|>|<\\||end|\\|>|<| |é|\u{FDD0}){0,4}", 1..4),
        ) {
            let with = Tokenizer::from_json(&tokenizer_json(&["end", "<|"], &["<|end|>"], &[])).unwrap();
            let without = Tokenizer::from_json(&tokenizer_json(&["end", "<|"], &[], &[])).unwrap();
            let guard = Guard::new(["<|end|>".to_owned()]);
            // As a template that trims the parts of a message and joins them.
            let guarded: String = parts.iter().map(|part| guard.protect(part).trim().to_owned()).collect();
            let plain: String = parts.iter().map(|part| part.trim()).collect();
            let mut expected = without.encode(&plain, false).unwrap();
            expected.extend(with.id_of("<|end|>"));
            prop_assert_eq!(with.encode_guarded(&(guarded + "<|end|>"), false).unwrap(), expected);
        }
    }
}
