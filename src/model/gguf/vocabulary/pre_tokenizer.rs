//! The pre-tokenizers of byte-level vocabularies, by the names that GGUF gives them.

use anyhow::{Result, bail};

const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// Whether, as in Llama 3, a word that is a token skips the merges, and a text starts with BOS.
pub fn is_like_llama(kind: &str) -> bool {
    ["llama3", "llama-v3", "llama-bpe", "falcon3", "lfm2", "pixtral", "tekken"].contains(&kind)
}

/// The patterns that cut text into words, in turn. A file gives only their name.
pub fn word_patterns(kind: &str) -> Result<Vec<String>> {
    let (lead, spaces) = (r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+");
    let of_letters = |letters: &str, digits: usize| {
        let others = format!(r" ?[^\s{letters}\p{{N}}]+[\r\n]*");
        format!(r"{CONTRACTIONS}|{lead}[{letters}]+|\p{{N}}{{1,{digits}}}|{others}|{spaces}")
    };
    let plain = |digits| of_letters(r"\p{L}", digits);
    let cased = |digits: usize, end: &str| {
        let (upper, lower) = (r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]");
        let words = format!("{lead}{upper}*{lower}+{end}|{lead}{upper}+{lower}*{end}");
        format!(r"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{spaces}")
    };
    let owned = |patterns: &[&str]| patterns.iter().map(ToString::to_string).collect();
    Ok(match kind {
        "gpt-2" | "mpt" | "olmo" | "phi-2" | "granite-docling" | "roberta-bpe" => owned(&[GPT2_WORDS]),
        "smollm" | "starcoder" | "refact" | "command-r" | "exaone" => owned(&[r"\p{N}", GPT2_WORDS]),
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "lfm2" | "dbrx" | "smaug-bpe" => vec![plain(3)],
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" => vec![plain(1)],
        "qwen35" => vec![of_letters(r"\p{L}\p{M}", 1)],
        "tekken" | "pixtral" => vec![cased(1, "")],
        "gpt-4o" | "llama4" => vec![cased(3, &format!("{CONTRACTIONS}?"))],
        "default" => {
            tracing::warn!(
                "this GGUF file does not say how its model cuts text into words; guessing as llama.cpp does, which can lower quality"
            );
            owned(&[r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9][0-9][0-9]"])
        }
        other => bail!("its pre-tokenizer {other:?} is not known; use the model's safetensors version"),
    })
}
