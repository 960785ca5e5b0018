//! SentencePiece's Unigram vocabulary, as XLM-RoBERTa has it.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::model::gguf::header::Keys;

/// The tokenizer, short of its special tokens.
pub fn tokenizer(keys: &Keys, spellings: &[&str], unknown: Option<usize>) -> Result<Value> {
    let setting = |name: &str| keys.get(&format!("tokenizer.ggml.{name}"));
    let scores = setting("scores");
    let pieces =
        spellings.iter().enumerate().map(|(id, piece)| json!([piece, scores[id].as_f64().unwrap_or(0.0)]));
    let scheme = if setting("add_space_prefix") == false { "never" } else { "always" };
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true});
    let mut stages = vec![spaces.clone()];
    if setting("remove_extra_whitespaces") == true {
        stages.insert(0, json!({"type": "WhitespaceSplit"}));
    }
    let normalizer = |map: &Vec<Value>| {
        let bytes = character_map(map).context("`tokenizer.ggml.precompiled_charsmap` is broken")?;
        anyhow::Ok(json!({"type": "Precompiled", "precompiled_charsmap": STANDARD.encode(bytes)}))
    };
    Ok(json!({
        "normalizer": setting("precompiled_charsmap").as_array().map(normalizer).transpose()?,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": unknown, "vocab": Value::from_iter(pieces), "byte_fallback": false},
    }))
}

/// A trie's length, the trie, and its replacements as text. The tokenizer panics on any other layout.
fn character_map(values: &[Value]) -> Option<Vec<u8>> {
    let bytes: Vec<_> = values.iter().map(|byte| Some(byte.as_i64()? as u8)).collect::<Option<_>>()?;
    let (len, rest) = bytes.split_first_chunk()?;
    let len = Some(u32::from_le_bytes(*len) as usize).filter(|&len| len > 0 && len.is_multiple_of(4))?;
    str::from_utf8(rest.get(len..)?).is_ok().then_some(bytes)
}
