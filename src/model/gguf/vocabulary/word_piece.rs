//! BERT's vocabulary. GGUF marks the pieces that start a word, where WordPiece marks the others.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::model::gguf::header::Keys;

/// As WordPiece has it. Older files give special tokens the type of plain ones, but leave them unmarked.
pub fn spelling(own: &str, is_special: bool) -> Cow<'_, str> {
    match own.strip_prefix('▁') {
        Some(start) => start.into(),
        None if is_special || own.len() > 2 && own.starts_with('[') && own.ends_with(']') => own.into(),
        None => format!("##{own}").into(),
    }
}

/// The tokenizer short of its tokens. A file that does not say is uncased, as llama.cpp takes it.
pub fn tokenizer(keys: &Keys, unknown: Option<&str>) -> Value {
    let flag = |name: &str| keys.get(&format!("tokenizer.ggml.normalizer.{name}")).as_bool();
    json!({
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": flag("strip_accents"), "lowercase": flag("lowercase").unwrap_or(true)},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {"type": "WordPiece", "unk_token": unknown.unwrap_or("[UNK]"),
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    })
}
