//! Tokenizers of the SentencePiece kind, in the three layouts that are published, on a tiny Gemma 3.

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::process::{Server, tiny, write};
use crate::support::{CHAT, COMPLETIONS, Choice, user, with};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// Llama 2 and Phi-3: the normalizer puts a space before a text.
    Prepended,
    /// Mistral: the pre-tokenizer does.
    Metaspace,
    /// Gemma: nothing does, and runs of spaces are added tokens.
    Gemma,
}

const LAYOUTS: [Layout; 3] = [Layout::Prepended, Layout::Metaspace, Layout::Gemma];
const SPECIAL: [&str; 6] = ["<pad>", "<bos>", "<eos>", "<unk>", "<start_of_turn>", "<end_of_turn>"];
const WORDS: [&str; 5] = ["▁the", "▁cat", "cat", "call", "days"];
const TEMPLATE: &str = "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ m.role }}\n{{ m.content }}\
    {% for call in m.tool_calls %}<start_function_call>call:{{ call.function.name }}{% endfor %}\
    <end_of_turn>\n{% endfor %}<start_of_turn>model\n";

/// Every byte, then letters and a few words, and then more `special` tokens and plain `added` ones.
pub fn tokenizer(layout: Layout, special: &[&str], added: &[&str]) -> Value {
    let mut entries: Vec<_> = SPECIAL.iter().map(|&token| token.to_owned()).collect();
    entries.extend(
        (0..=255)
            .map(|byte| format!("<0x{byte:02X}>"))
            .chain(('a'..='z').chain("▁{}:,.".chars()).map(String::from)),
    );
    let mut merges = Vec::new();
    for word in WORDS {
        for (at, next) in word.char_indices().skip(1) {
            let merged = format!("{}{next}", &word[..at]);
            if !entries.contains(&merged) {
                merges.push(json!([&word[..at], next]));
                entries.push(merged);
            }
        }
    }
    let added = [added, if layout == Layout::Gemma { &["▁▁"] } else { &[] }].concat();
    entries.extend(special.iter().chain(&added).map(|&token| token.to_owned()));
    let vocab: Map<_, _> = entries.into_iter().zip((0..).map(Value::from)).collect();
    let added_tokens = Vec::from_iter(SPECIAL.iter().chain(special).chain(&added).map(|&content| {
        json!({"id": vocab[content], "content": content, "special": !added.contains(&content),
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    }));

    let replace =
        |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    decoders.extend(
        (layout != Layout::Gemma).then(|| json!({"type": "Strip", "content": " ", "start": 1, "stop": 0})),
    );
    let spacing = match layout {
        Layout::Prepended => {
            json!({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]}})
        }
        Layout::Metaspace => {
            json!({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}})
        }
        Layout::Gemma => json!({"normalizer": replace(" ", "▁")}),
    };
    let model =
        json!({"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true, "unk_token": "<unk>"});
    with(
        &spacing,
        json!({"added_tokens": added_tokens, "decoder": {"type": "Sequence", "decoders": decoders}, "model": model}),
    )
}

pub fn chat_model(checkpoint: &str, tokenizer: &Value) -> TempDir {
    let folder = tiny(checkpoint);
    write(&folder, "tokenizer.json", tokenizer);
    let config = json!({"bos_token": "<bos>", "eos_token": "<end_of_turn>", "chat_template": TEMPLATE});
    write(&folder, "tokenizer_config.json", config);
    folder
}

struct Served {
    server: Server,
    layout: Layout,
    vocab: Value,
}

impl Served {
    fn each() -> impl Iterator<Item = Self> {
        LAYOUTS.into_iter().map(|layout| {
            let tokenizer = tokenizer(layout, &[], &[]);
            let server = Server::on(&chat_model("gemma3", &tokenizer), &[]);
            Self { server, layout, vocab: tokenizer["model"]["vocab"].clone() }
        })
    }

    fn ask(&self, route: &str, fields: Value) -> Choice {
        let prompt = if route == CHAT { user("hi") } else { json!({"prompt": "the cat"}) };
        let usual = with(&prompt, json!({"seed": 1, "max_tokens": 40, "return_token_ids": true}));
        self.server.both_ways(route, &with(&usual, fields)).remove(0)
    }

    /// Fields that allow only these entries of the vocabulary.
    fn only(&self, entries: &[&str], count: usize) -> Value {
        json!({"allowed_token_ids": Vec::from_iter(entries.iter().map(|entry| &self.vocab[entry])), "max_tokens": count})
    }
}

#[test]
fn a_prompt_and_its_completion_are_what_their_tokens_decode_to() {
    for served in Served::each() {
        let mut entries = vec!["▁the", "cat", "▁", "<0x0A>", "<0x20>"];
        entries.extend((served.layout == Layout::Gemma).then_some("▁▁"));
        let prompt = served.server.post("/tokenize", &json!({"prompt": "the cat"})).json()["tokens"].take();
        for entry in entries {
            let choice = served.ask(COMPLETIONS, with(&served.only(&[entry], 2), json!({"echo": true})));
            let tokens = [prompt.as_array().unwrap(), &vec![served.vocab[entry].clone(); 2][..]].concat();
            let decoded = served.server.post("/detokenize", &json!({"tokens": tokens})).json();
            assert_eq!(choice.text, decoded["prompt"], "{:?}, {entry}", served.layout);
            assert!(choice.text.starts_with("the cat") && choice.text.len() > 8);
        }
    }
}

#[test]
fn a_chat_reply_drops_only_the_space_that_starts_every_text() {
    for served in Served::each() {
        let expected = if served.layout == Layout::Gemma { " the the" } else { "the the" };
        assert_eq!(served.ask(CHAT, served.only(&["▁the"], 2)).text, expected);
        assert_eq!(served.ask(CHAT, json!({"guided_regex": " the"})).text, " the");
        let begun =
            json!({"messages": [{"role": "assistant", "content": "cat"}], "continue_final_message": true});
        assert_eq!(served.ask(CHAT, with(&served.only(&["▁the"], 1), begun)).text, " the");
    }
}

#[test]
fn constraints_and_stops_see_spaces_and_the_bytes_of_fallback_tokens() {
    for served in Served::each() {
        for route in [COMPLETIONS, CHAT] {
            let forced = json!({"guided_regex": "cat  é雨 the 🌧"});
            assert_eq!(served.ask(route, forced.clone()).text, "cat  é雨 the 🌧");
            for (stop, text) in [("雨", "cat  é"), (" the", "cat  é雨"), ("t  ", "ca")] {
                let choice = served.ask(route, with(&forced, json!({"stop": stop})));
                assert_eq!((choice.text.as_str(), choice.stop_reason), (text, json!(stop)));
            }
            for seed in 0..5 {
                let text = served.ask(route, json!({"guided_regex": "[éü雨 ]{6}", "seed": seed})).text;
                assert!(text.chars().count() == 6 && text.chars().all(|c| "éü雨 ".contains(c)), "{text:?}");
            }
        }
    }
}

#[test]
fn a_bad_word_is_banned_with_and_without_its_space() {
    for served in Served::each() {
        let fields = with(&served.only(&["▁cat", "cat", "z"], 12), json!({"temperature": 50}));
        let free = served.ask(COMPLETIONS, fields.clone()).token_ids;
        assert!(["▁cat", "cat"].iter().all(|entry| free.iter().any(|&id| served.vocab[entry] == id)));
        let banned = served.ask(COMPLETIONS, with(&fields, json!({"bad_words": ["cat"]})));
        assert_eq!(banned.text, "z".repeat(12), "{:?}", served.layout);
    }
}
