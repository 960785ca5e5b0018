//! Helpers that the unit tests share with the integration tests.

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Map, json};

/// Property tests run the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A byte-level `tokenizer.json`. Ids 0 to 255 are the bytes; then come `words`, the `special`
/// tokens, and the `added` tokens that are not special. Text is split as GPT-2 splits it, and a
/// piece that is not one of `words` becomes single bytes.
pub fn tokenizer_json(words: &[&str], special: &[&str], added: &[&str]) -> String {
    let mut substitutes = '\u{100}'..;
    let alphabet: Vec<char> = (0..=255u8)
        .map(|byte| match byte {
            b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => byte as char,
            _ => substitutes.next().unwrap(),
        })
        .collect();
    let spell = |word: &&str| word.bytes().map(|byte| alphabet[byte as usize]).collect::<String>();
    let entries = alphabet.iter().map(char::to_string).chain(words.iter().map(spell));
    let vocab: Map<_, _> = entries.zip(0..).map(|(entry, id)| (entry, json!(id))).collect();
    assert_eq!(vocab.len(), 256 + words.len(), "words are distinct and longer than a byte");
    let added_tokens: Vec<_> = (special.iter().chain(added).zip(vocab.len()..))
        .map(|(content, id)| {
            json!({"id": id, "content": content, "special": special.contains(content),
                   "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        })
        .collect();
    let byte_level =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    json!({
        "version": "1.0", "added_tokens": added_tokens, "pre_tokenizer": byte_level, "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "ignore_merges": true},
    })
    .to_string()
}
