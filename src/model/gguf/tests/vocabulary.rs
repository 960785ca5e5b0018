//! Vocabularies against llama.cpp's tokens, and the tokens that end a reply.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use super::fixture;
use crate::model::Folder;
use crate::model::gguf::header::{Header, Keys};
use crate::model::gguf::vocabulary::Vocabulary;

#[derive(Deserialize)]
struct Recorded {
    keys: Map<String, Value>,
    texts: Vec<String>,
    variants: Vec<Variant>,
}

#[derive(Deserialize)]
struct Variant {
    keys: Map<String, Value>,
    ids: Vec<Vec<u32>>,
}

#[test]
fn every_kind_of_vocabulary_tokenizes_as_llama_cpp_does_and_decodes_back() {
    let all: HashMap<String, Vec<Recorded>> =
        Folder::new(fixture("")).required_settings("tokenizers.json").unwrap();
    for recorded in &all["vocabularies"] {
        for variant in &recorded.variants {
            let keys = Keys(recorded.keys.clone().into_iter().chain(variant.keys.clone()).collect());
            let tokenizer: Tokenizer =
                Vocabulary::new(&keys).unwrap().tokenizer().unwrap().to_string().parse().unwrap();
            for (text, ids) in recorded.texts.iter().zip(&variant.ids) {
                assert_eq!(
                    tokenizer.encode(&**text, true).unwrap().get_ids(),
                    ids,
                    "{:?}: {text:?}",
                    variant.keys
                );
            }
            let text = "naïve 🙂 train";
            assert_eq!(
                tokenizer.decode(tokenizer.encode(text, false).unwrap().get_ids(), false).unwrap(),
                text
            );
            let is_special = |entry| tokenizer.get_added_vocabulary().is_special_token(entry);
            assert_eq!(["<|im_end|>", "<note>"].map(is_special), [true, false]);
        }
    }
}

/// A vocabulary of these tokens, each of the given type.
fn keys_of(architecture: &str, model: &str, tokens: &[(&str, u8)]) -> Keys {
    let (spellings, types): (Vec<_>, Vec<_>) = tokens.iter().copied().unzip();
    let keys = json!({
        "general.architecture": architecture,
        "tokenizer.ggml.model": model,
        "tokenizer.ggml.tokens": spellings,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": [],
    });
    Keys(serde_json::from_value(keys).unwrap())
}

#[test]
fn what_ends_a_reply_depends_on_the_model() {
    let check = |architecture, spellings: &[&str], expected: &[u64]| {
        let tokens = Vec::from_iter(spellings.iter().map(|&spelling| (spelling, 3)));
        let keys = keys_of(architecture, "llama", &tokens);
        assert_eq!(Vocabulary::new(&keys).unwrap().eos_ids(), expected, "{architecture}");
    };
    check("llama", &["<s>", "</s>", "<eos>"], &[1, 2]);
    check("phi3", &["<|user|>", "<|end|>", "</s>"], &[1, 2]);
    check("gemma3", &["</s>", "<eos>", "<end_of_turn>"], &[1, 2]);
    check("gemma4", &["</s>", "<eos>", "<turn|>", "<|tool_response>", "<tool_call|>"], &[1, 2, 3]);
    check("gpt-oss", &["<|end|>", "<|return|>", "<|call|>", "<|start|>"], &[1, 2]);
}

#[test]
fn tokens_are_as_special_as_in_the_original_tokenizer() {
    let special = |keys: Keys| {
        let tokenizer = Vocabulary::new(&keys).unwrap().tokenizer().unwrap();
        let added = tokenizer["added_tokens"].as_array().unwrap().iter();
        Value::from_iter(added.filter(|token| token["special"] == true).map(|token| token["content"].clone()))
    };
    let gemma = [("</s>", 1), ("<|tool_call>", 4), ("<|tool_response>", 4), ("<note>", 4)];
    assert_eq!(special(keys_of("gemma4", "gemma4", &gemma)), json!(["<|tool_call>", "<|tool_response>"]));
    assert_eq!(special(keys_of("qwen2", "gpt2", &[("</s>", 1), ("<eos>", 1)])), json!(["<eos>"]));
    assert_eq!(special(keys_of("phi3", "llama", &[("</s>", 4)])), json!(["</s>"]));
}

#[test]
fn phi3_drops_the_whitespace_after_its_special_tokens() {
    let pieces = ["▁", "é", "\n", "▁é"].map(|piece| (piece, 1));
    let tokens = [&[("<s>", 3), ("<|user|>", 3), ("<|end|>", 3), ("<|assistant|>", 3)], &pieces[..]].concat();
    let ids = |architecture| {
        let tokenizer = Vocabulary::new(&keys_of(architecture, "llama", &tokens)).unwrap().tokenizer();
        let tokenizer: Tokenizer = tokenizer.unwrap().to_string().parse().unwrap();
        tokenizer.encode("<s><|user|>\né<|end|>\n<|assistant|>\n", false).unwrap().get_ids().to_vec()
    };
    assert_eq!(ids("phi3"), [0, 1, 7, 2, 3]);
    assert_eq!(ids("llama"), [0, 1, 4, 6, 5, 2, 4, 6, 3, 4, 6]);
}

#[test]
fn a_normalizer_is_applied_or_refused_by_name() {
    let tokenizer = |flag: &str| {
        let mut keys = keys_of("llama", "gemma4", &[("e", 1), ("\u{301}", 1), ("é", 1)]);
        keys.0.insert(format!("tokenizer.ggml.normalizer.{flag}"), true.into());
        Vocabulary::new(&keys)?.tokenizer()
    };
    let composing: Tokenizer = tokenizer("nfc").unwrap().to_string().parse().unwrap();
    assert_eq!(composing.encode("e\u{301}", false).unwrap().get_ids(), [2]);
    assert!(
        tokenizer("lowercase").unwrap_err().to_string().contains("`tokenizer.ggml.normalizer.lowercase`")
    );
}

#[test]
#[ignore = "needs SCONCE_VOCABULARIES to name the folder `models` of llama.cpp's source"]
fn published_vocabularies_give_the_tokens_that_llama_cpp_has_recorded() {
    let folder = Folder::new(std::env::var("SCONCE_VOCABULARIES").unwrap());
    for name in
        ["phi-3", "gemma-4", "qwen35", "qwen2", "llama-bpe", "llama-spm", "gpt-2", "refact", "bert-bge"]
    {
        let path = |ending: &str| folder.path(&format!("ggml-vocab-{name}.gguf{ending}"));
        let keys = Header::read(&path("")).unwrap().keys;
        let vocabulary = Vocabulary::new(&keys).unwrap();
        let tokenizer: Tokenizer = vocabulary.tokenizer().unwrap().to_string().parse().unwrap();
        let ids = |text: &str| tokenizer.encode(text, false).unwrap().get_ids().to_vec();
        let [texts, lines] = [".inp", ".out"].map(|ending| std::fs::read_to_string(path(ending)).unwrap());
        let ours = Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n").map(ids));
        let numbers =
            |line: &str| Vec::from_iter(line.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
        assert_eq!(ours, Vec::from_iter(lines.lines().map(numbers)), "{name}");

        let ends_reply =
            |spelling| vocabulary.eos_ids().contains(&tokenizer.token_to_id(spelling).unwrap().into());
        match name {
            "phi-3" => {
                assert_eq!(ids("<s><|user|>\nHello<|end|>\n<|assistant|>\n"), [1, 32010, 15043, 32007, 32001])
            }
            "gemma-4" => assert_eq!(["<eos>", "<turn|>", "</s>"].map(ends_reply), [true, true, false]),
            _ => {}
        }
    }
}
