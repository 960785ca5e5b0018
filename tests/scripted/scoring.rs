//! Prompt forms, echo and logprobs.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{BOT, LOGITS, id, ids, letters, noisy, says};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, items, user, with};

#[test]
fn a_completion_has_the_documented_shape() {
    let mut reply = Server::start(says(&[" Hello"]))
        .send(
            COMPLETIONS,
            &[("X-Request-Id", "x")],
            br#"{"prompt": "a<|bot|>", "max_tokens": 1, "request_id": "y", "seed": 5}"#,
        )
        .json();
    assert_eq!(reply["system_fingerprint"].take().as_str().unwrap().len(), 32);
    assert!(reply["created"].take().as_i64().unwrap() > 1_700_000_000);
    let choice = json!({"index": 0, "text": " Hello", "logprobs": null, "finish_reason": "length", "stop_reason": null,
                        "token_ids": null, "prompt_token_ids": null, "prompt_logprobs": null});
    let usage = json!({"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3, "prompt_tokens_details": {"cached_tokens": 0}});
    assert_eq!(
        reply,
        json!({"id": "cmpl-x", "object": "text_completion", "created": null, "model": "scripted", "choices": [choice],
                             "usage": usage, "service_tier": null, "system_fingerprint": null, "seed": 5, "kv_transfer_params": null})
    );
}

#[test]
fn all_four_prompt_forms_give_choices_in_order_and_only_text_gets_a_bos() {
    let server = Setup::new(letters()).adding_bos().start();
    let prompts = |fields| {
        let reply = server
            .post(COMPLETIONS, &with(&json!({"max_tokens": 1, "return_token_ids": true}), fields))
            .json();
        assert!(items(&reply["choices"]).zip(0..).all(|(choice, index)| choice["index"] == index));
        (
            items(&reply["choices"]).map(|choice| choice["prompt_token_ids"].clone()).collect::<Value>(),
            reply["usage"]["prompt_tokens"].clone(),
        )
    };
    let bos = id("<bos>");
    assert_eq!(prompts(json!({"prompt": "a"})), (json!([[bos, 97]]), json!(2)));
    assert_eq!(
        prompts(json!({"prompt": ["a", "b"], "add_special_tokens": false})),
        (json!([[97], [98]]), json!(2))
    );
    assert_eq!(prompts(json!({"prompt": [1, 2.0]})), (json!([[1, 2]]), json!(2)));
    assert_eq!(
        prompts(json!({"prompt": [[1], [2, 3]], "n": 2})),
        (json!([[1], [1], [2, 3], [2, 3]]), json!(3))
    );
}

#[test]
fn offsets_count_characters_and_partial_tokens_get_byte_labels() {
    let logprobs = |script, fields| {
        Server::start(says(script))
            .post(COMPLETIONS, &with(&json!({"prompt": "<|bot|>", "logprobs": 0}), fields))
            .json()["choices"][0]["logprobs"]
            .take()
    };
    assert_eq!(logprobs(&[" Hello", ",", " it"], json!({"max_tokens": 3}))["text_offset"], json!([0, 6, 7]));
    let split = logprobs(&["é!"], json!({}));
    assert_eq!(
        (&split["tokens"], &split["text_offset"]),
        (&json!(["bytes:\\xc3", "bytes:\\xa9", "!", "<eos>"]), &json!([0, 0, 1, 2]))
    );
    assert_eq!(
        logprobs(&["!"], json!({"prompt": "é<|bot|>", "echo": true}))["text_offset"],
        json!([0, 0, 1, 8, 9])
    );
}

#[test]
fn no_sampling_setting_moves_the_logprobs() {
    let server = Server::start(letters());
    let fields = json!({"prompt": "a", "max_tokens": 1, "logprobs": 2, "temperature": 1e-4, "repetition_penalty": 2, "logit_bias": {"100": 9}, "top_k": 1});
    let top = server.post(COMPLETIONS, &fields).json()["choices"][0]["logprobs"]["top_logprobs"][0].take();
    let top: Vec<_> = top
        .as_object()
        .unwrap()
        .iter()
        .map(|(label, logprob)| format!("{label} {:.4}", logprob.as_f64().unwrap()))
        .collect();
    assert_eq!(top, ["a -0.4402", "b -1.4402", "d -3.4402"]);
}

#[test]
fn chat_logprobs_have_bytes_and_at_most_the_alternatives_asked_for() {
    let fields = json!({"max_tokens": 1, "logprobs": true, "top_logprobs": 1, "logit_bias": {"195": 100}});
    let entry = Server::start(letters()).post(CHAT, &with(&user("hi"), fields)).json()["choices"][0]["logprobs"]["content"][0].take();
    assert_eq!((&entry["token"], &entry["bytes"]), (&json!("bytes:\\xc3"), &json!([195])));
    assert_eq!(
        items(&entry["top_logprobs"]).map(|top| (&top["token"], &top["bytes"])).collect::<Vec<_>>(),
        [(&json!("a"), &json!([97]))]
    );
}

#[test]
fn echo_with_no_tokens_only_scores_the_prompt() {
    let server = Setup::new(letters()).adding_bos().start();
    let choice =
        server.complete(json!({"prompt": "ba<|user|>", "echo": true, "max_tokens": 0, "logprobs": 1}));
    assert_eq!((choice.text.as_str(), choice.finish_reason.as_str()), ("ba<|user|>", "length"));
    assert_eq!(choice.labels, ["<bos>", "b", "a", "<|user|>"]);
    assert_eq!(format!("{:.4?}", choice.logprobs), "[None, Some(-1.4402), Some(-0.4402), Some(-52.4402)]");
    assert_eq!(
        server
            .complete(json!({"prompt": "dcb", "echo": true, "max_tokens": 2, "truncate_prompt_tokens": 2}))
            .text,
        "cbaa"
    );
}

#[test]
fn prompt_logprobs_rank_the_best_tokens_and_the_actual_one() {
    let server = Setup::new(letters()).flags(&["--max-logprobs", "-1"]).start();
    let scores = |count| {
        server
            .generate(COMPLETIONS, &json!({"prompt": "ac", "max_tokens": 1, "prompt_logprobs": count}))
            .choices
            .remove(0)
            .prompt_logprobs
    };
    let ranks = |entry: &Value| {
        Vec::from_iter(
            entry
                .as_object()
                .unwrap()
                .iter()
                .map(|(id, score)| format!("{id} {} {}", score["decoded_token"], score["rank"])),
        )
    };
    assert_eq!(
        (&scores(1)[0], ranks(&scores(1)[1])),
        (&Value::Null, vec![r#"97 "a" 1"#.to_owned(), r#"99 "c" 3"#.to_owned()])
    );
    assert_eq!(ranks(&scores(-1)[1]).len(), 275);
}

#[test]
fn scores_are_the_same_cold_warm_and_in_slices() {
    let fields = json!({"prompt": "abc".repeat(300), "echo": true, "logprobs": 1, "max_tokens": 2});
    let server = Server::start(noisy(&["abc"]));
    let whole = server.complete(fields.clone());
    assert_eq!(whole.logprobs.iter().flatten().count(), 901);
    assert_eq!(server.generate(COMPLETIONS, &fields).usage["prompt_tokens_details"]["cached_tokens"], 0);
    assert_eq!(
        Setup::new(noisy(&["abc"])).flags(&["--max-num-batched-tokens", "7"]).start().complete(fields),
        whole
    );
}

#[test]
fn lengths_are_fitted_to_the_context() {
    let server = Setup::new(letters()).blocks(5).start();
    let lengths = |route, body| {
        let usage = server.generate(route, &body).usage;
        [&usage["prompt_tokens"], &usage["completion_tokens"]].map(|count| count.as_u64().unwrap())
    };
    let long = "a".repeat(30);
    assert_eq!(lengths(COMPLETIONS, json!({"prompt": "abcde", "max_tokens": 1000})), [5, 15]);
    assert_eq!(
        lengths(COMPLETIONS, json!({"prompt": long, "max_tokens": 3, "truncate_prompt_tokens": -1})),
        [17, 3]
    );
    assert_eq!(lengths(COMPLETIONS, json!({"prompt": long[..20], "max_tokens": 0, "echo": true})), [20, 0]);
    assert_eq!(lengths(CHAT, user("hi")), [5, 15]);
    assert_eq!(
        lengths(CHAT, with(&user("hi"), json!({"max_tokens": 9, "max_completion_tokens": 2}))),
        [5, 2]
    );
    assert_eq!(lengths(CHAT, with(&user(&long), json!({"truncate_prompt_tokens": -1}))), [19, 1]);
    let response = server.post(COMPLETIONS, &json!({"prompt": long}));
    response.refuses(
        "prompt",
        "30 tokens, which leaves no room: this model's maximum context length is 20 tokens",
    );
    assert_eq!(response.error(400)["code"], "context_length_exceeded");
}

#[test]
fn a_suffix_fills_in_the_middle() {
    let server = Server::start(says(&["123456mid", "<|fim_prefix|>", "more"]));
    let body = json!({"prompt": "<|bot|>a", "suffix": "bc", "return_token_ids": true, "temperature": 0});
    let choice = server.post(COMPLETIONS, &body).json()["choices"][0].take();
    let expected =
        [id("<|fim_prefix|>"), BOT].into_iter().chain(ids(&["a", "<|fim_suffix|>", "bc", "<|fim_middle|>"]));
    assert_eq!(
        (&choice["prompt_token_ids"], &choice["text"], &choice["finish_reason"]),
        (&expected.collect(), &json!("6mid"), &json!("stop"))
    );
    assert_eq!(server.generate(COMPLETIONS, &json!({"prompt": "", "suffix": "b"})).usage["prompt_tokens"], 4);
    assert_eq!(server.generate(COMPLETIONS, &json!({"prompt": "a", "suffix": ""})).usage["prompt_tokens"], 1);

    let plain =
        Setup::new(letters()).file("tokenizer.json", crate::support::tokenizer_json(&[], &[], &[])).start();
    plain.post(COMPLETIONS, &body).refuses("suffix", "no fill-in-the-middle tokens");
}

#[test]
fn a_sentencepiece_completion_keeps_its_leading_space() {
    let vocab = json!({"<unk>": 0, "▁": 1, "a": 2, "▁a": 3, "<0xC3>": 4, "<0xA9>": 5});
    let space = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, space(" ", "▁")]},
        "decoder": {"type": "Sequence", "decoders": [space("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"},
                                                     {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
        "model": {"type": "BPE", "vocab": vocab, "merges": [["▁", "a"]], "byte_fallback": true},
    });
    let server =
        Setup::new(std::sync::Arc::new(|history| crate::model::row([(2 + history.len() as u32, 9.0)])))
            .file("tokenizer.json", tokenizer)
            .start();
    assert_eq!(server.complete(json!({"prompt": "a", "max_tokens": 3})).text, " aé");
    assert_eq!(server.complete(json!({"prompt": "a", "max_tokens": 3, "echo": true})).text, "a aé");
    assert_eq!(server.post("/detokenize", &json!({"tokens": [3, 3, 4, 5]})).json()["prompt"], "a aé");
}

#[test]
fn the_other_families_fill_in_the_middle_with_their_own_tokens() {
    for markers in [
        ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
        ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ] {
        let server = Setup::new(letters())
            .file("tokenizer.json", crate::support::tokenizer_json(&[], &markers, &[]))
            .start();
        let reply =
            server.post(COMPLETIONS, &json!({"prompt": "a", "suffix": "b", "return_token_ids": true})).json();
        assert_eq!(reply["choices"][0]["prompt_token_ids"], json!([256, 97, 257, 98, 258]));
    }
}

#[test]
fn a_small_request_cannot_ask_for_a_huge_report_of_its_prompt() {
    let body =
        json!({"prompt": vec![100; 1000], "n": 128, "echo": true, "max_tokens": 0, "prompt_logprobs": 20});
    Server::start(letters()).post(COMPLETIONS, &body).refuses("n", "2688000 prompt tokens and alternatives");
}

#[test]
fn a_text_scores_as_it_was_generated_whatever_the_logits_past_the_vocabulary() {
    let server = Server::start(Arc::new(|history| {
        let mut logits = noisy(&["abcd"])(history);
        logits[LOGITS - 1] = 99.0;
        logits
    }));
    let ask = |fields| {
        let body = with(&json!({"logprobs": 2, "echo": true, "seed": 1}), fields);
        server.post(COMPLETIONS, &body).json()["choices"][0].take()
    };
    let written = ask(json!({"prompt": "a", "max_tokens": 6, "ignore_eos": true}));
    let scored = ask(json!({"prompt": written["text"], "max_tokens": 0}));
    assert_eq!(items(&written["logprobs"]["token_logprobs"]).count(), 7);
    assert_eq!(scored["logprobs"], written["logprobs"]);
}
