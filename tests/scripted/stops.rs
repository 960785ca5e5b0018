//! Where output ends, and how it is streamed.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::model::{EOS, id, ids, noisy, row, says};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, items, seeded, user, with};

#[track_caller]
fn check(script: &[&str], fields: Value, text: &str, finish_reason: &str, stop_reason: Value) {
    let choice = Server::start(says(script)).complete(fields);
    assert_eq!(
        (choice.text.as_str(), choice.finish_reason.as_str(), choice.stop_reason),
        (text, finish_reason, stop_reason)
    );
}

#[test]
fn a_stop_string_is_found_across_tokens_and_inside_one() {
    check(&["the", " E", "N", "D", "!"], json!({"stop": "END"}), "the ", "stop", json!("END"));
    check(&["the", "NDING"], json!({"stop": ["DI"]}), "theN", "stop", json!("DI"));
    check(
        &["the", "NDING"],
        json!({"stop": ["DI"], "include_stop_str_in_output": true}),
        "theNDI",
        "stop",
        json!("DI"),
    );
    check(&["aaab"], json!({"stop": "aab"}), "a", "stop", json!("aab"));
}

#[test]
fn the_match_that_ends_first_wins_and_then_the_first_listed() {
    check(&["NDING"], json!({"stop": ["NDING", "DI"]}), "N", "stop", json!("DI"));
    check(&["NDING"], json!({"stop": ["NG", "ING"]}), "NDI", "stop", json!("NG"));
    let fourteen: Vec<_> = ('a'..='n').map(String::from).collect();
    check(&["xyn"], json!({"stop": fourteen}), "xy", "stop", json!("n"));
}

#[test]
fn held_text_is_sent_when_the_output_ends_otherwise() {
    check(&["the", " E", "N"], json!({"stop": "END"}), "the EN", "stop", Value::Null);
    check(&["the", " E", "ND"], json!({"stop": "END", "max_tokens": 2}), "the E", "length", Value::Null);
    check(&["the", " E", "ND"], json!({"stop": "END", "max_tokens": 3}), "the ", "stop", json!("END"));
}

#[test]
fn a_stop_string_in_the_prompt_has_no_effect() {
    check(&["ND"], json!({"stop": "END", "prompt": "END E<|bot|>"}), "ND", "stop", Value::Null);
}

#[test]
fn stop_tokens_end_the_output_by_id_or_by_spelling() {
    check(&["ab"], json!({"stop_token_ids": [98]}), "a", "stop", json!(98));
    check(
        &["ab"],
        json!({"stop_token_ids": [98], "include_stop_str_in_output": true}),
        "ab",
        "stop",
        json!(98),
    );
    check(&["a", "<|user|>", "b"], json!({"stop": "<|user|>"}), "a", "stop", json!("<|user|>"));
    check(&["a", "<|user|>", "b"], json!({}), "ab", "stop", Value::Null);
    check(&["a", "<eos>", "b"], json!({"ignore_eos": true, "stop": "b"}), "a", "stop", json!("b"));
}

#[test]
fn any_eos_of_any_file_ends_the_output_and_a_minimum_bans_them_all() {
    let endings = ["<eos>", "<eot>", "<|user|>", "<bos>", "!"];
    let server = Setup::new(Arc::new(move |history| {
        row(endings.map(|token| (id(token), 5.0)).into_iter().chain([(history[0], 9.0), (id("a"), 0.0)]))
    }))
    .file("tokenizer_config.json", json!({"eos_token": {"content": "<eos>"}}))
    .file("config.json", json!({"eos_token_id": id("<eot>")}))
    .file("generation_config.json", json!({"eos_token_id": [id("<|user|>"), id("<bos>")]}))
    .start();
    for ending in endings {
        let fields = json!({"prompt": ending, "stop_token_ids": [id("!")], "return_token_ids": true});
        assert_eq!(server.complete(fields.clone()).token_ids, [id(ending)]);
        assert_eq!(server.complete(with(&fields, json!({"min_tokens": 3}))).token_ids, ids(&["aaa", ending]));
    }
    let fields = json!({"prompt": "<eos>", "min_tokens": 1, "max_tokens": 2, "ignore_eos": true, "stop": "!", "return_token_ids": true});
    assert_eq!(server.complete(fields).token_ids, ids(&["a", "<eos>"]));
}

#[test]
fn a_token_that_would_complete_a_stop_before_the_minimum_is_passed_over() {
    check(
        &["the", " E", "ND", "END"],
        json!({"stop": "END", "min_tokens": 3}),
        "the Ex",
        "stop",
        json!("END"),
    );
}

#[test]
fn a_minimum_yields_when_nothing_else_is_allowed() {
    check(&["a"], json!({"min_tokens": 5, "allowed_token_ids": [EOS]}), "", "stop", Value::Null);
}

#[test]
fn a_minimum_alone_raises_the_default_limit() {
    let server = Server::start(noisy(&["ab"]));
    let generated = |body| server.generate(COMPLETIONS, &body).usage["completion_tokens"].take();
    assert_eq!(
        [generated(json!({"prompt": "hi"})), generated(json!({"prompt": "hi", "min_new_tokens": 100}))],
        [16, 116]
    );
}

#[test]
fn characters_split_over_tokens_arrive_whole() {
    let server = Server::start(says(&["é😀雨"]));
    let chunks = server.post(COMPLETIONS, &json!({"prompt": "<|bot|>", "stream": true})).chunks();
    assert_eq!(
        chunks.iter().map(|chunk| chunk["choices"][0]["text"].as_str().unwrap()).collect::<Vec<_>>(),
        ["é", "😀", "雨", ""]
    );
    assert_eq!(server.complete(json!({"max_tokens": 4})).text, "é\u{FFFD}");
}

#[test]
fn a_stream_has_one_id_one_finish_for_each_choice_and_usage_last() {
    let server = Server::start(noisy(&["ab"]));
    let fields = json!({"stream": true, "n": 3, "max_tokens": 4, "request_id": "r", "stream_options": {"include_usage": true}});
    for (route, prompt, id, object) in [
        (COMPLETIONS, json!({"prompt": "hi"}), "cmpl-r", "text_completion"),
        (CHAT, user("hi"), "chatcmpl-r", "chat.completion.chunk"),
    ] {
        let mut chunks = server.post(route, &with(&fields, prompt)).chunks();
        assert!(
            chunks
                .iter()
                .all(|chunk| chunk["id"] == id && chunk["object"] == object && chunk["model"] == "scripted")
        );
        let last = chunks.pop().unwrap();
        assert_eq!((&last["choices"], &last["usage"]["completion_tokens"]), (&json!([]), &json!(12)));
        assert!(chunks.iter().all(|chunk| chunk["usage"].is_null() && items(&chunk["choices"]).count() == 1));
        let finished = chunks
            .iter()
            .map(|chunk| &chunk["choices"][0])
            .filter(|choice| choice["finish_reason"] == "length");
        assert_eq!(
            finished.map(|choice| choice["index"].as_u64().unwrap()).collect::<BTreeSet<_>>(),
            [0, 1, 2].into()
        );
    }
}

#[test]
fn continuous_usage_counts_each_choice_as_it_grows() {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let body = json!({"prompt": "hi", "max_tokens": 3, "stream": true, "stream_options": options, "return_token_ids": true});
    let chunks = Server::start(noisy(&["ab"])).post(COMPLETIONS, &body).chunks();
    assert_eq!(
        chunks.iter().map(|chunk| chunk["usage"]["total_tokens"].clone()).collect::<Vec<_>>(),
        [3, 4, 5, 5]
    );
    assert_eq!(
        [&chunks[0], &chunks[1]].map(|chunk| &chunk["choices"][0]["prompt_token_ids"]),
        [&json!([104, 105]), &Value::Null]
    );
}

#[test]
fn streams_equal_whole_replies_and_nothing_ends_before_the_minimum() {
    let pieces = ["EN é", " E", "ND", "END", "NDING", "<eos>", "<|user|>", "<think>", "</think>"];
    let server = Server::start(noisy(&pieces));
    let stop = prop::sample::subsequence(vec!["END", "ND", "é", " E", "EEE", "NN", "<|user|>", "G E"], 0..4);
    proptest!(seeded(150), |(stop in stop, seed in 0..1000, minimum in 0..12usize, extra in 1..12usize, flags: [bool; 3])| {
        let fields = json!({
            "stop": stop, "seed": seed, "n": 2, "min_tokens": minimum, "max_tokens": minimum + extra, "return_token_ids": true,
            "include_stop_str_in_output": flags[0], "skip_special_tokens": flags[1], "ignore_eos": flags[2],
        });
        server.both_ways(CHAT, &with(&fields, with(&user("hi"), json!({"logprobs": true}))));
        for choice in server.both_ways(COMPLETIONS, &with(&fields, json!({"prompt": "hi", "logprobs": 1}))) {
            prop_assert!(choice.token_ids.len() > minimum);
            prop_assert!(flags[0] || stop.iter().all(|stop| !choice.text.contains(stop)));
            prop_assert_eq!(choice.labels.len(), choice.token_ids.len());
        }
    });
}
