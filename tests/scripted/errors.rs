//! Broken requests, and the routes that generate nothing.

use serde_json::{Value, json};

use crate::model::{id, letters};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, user, with};

#[test]
#[rustfmt::skip]
fn a_broken_shared_field_is_refused_by_name_on_both_routes() {
    let server = Server::start(letters());
    let beams = |more| with(&json!({"use_beam_search": true}), more);
    let cases = [
        ("temperature", json!({"temperature": -1})), ("temperature", json!({"temperature": "hot"})), ("temperature", json!({"temperature": 1e300})),
        ("top_p", json!({"top_p": 1.1})), ("top_k", json!({"top_k": -2})), ("top_k", json!({"top_k": 1.5})), ("min_p", json!({"min_p": 2})),
        ("repetition_penalty", json!({"repetition_penalty": 0})), ("frequency_penalty", json!({"frequency_penalty": 2.1})),
        ("presence_penalty", json!({"presence_penalty": -2.1})), ("alpha_presence", json!({"alpha_presence": 1e39})),
        ("lambda_decay", json!({"lambda_decay": 1.1})), ("omega_bound", json!({"omega_bound": -0.1})),
        ("logit_bias", json!({"logit_bias": {"a": 1}})), ("logit_bias", json!({"logit_bias": {"275": 1}})), ("logit_bias", json!({"logit_bias": {"1": "a"}})),
        ("allowed_token_ids", json!({"allowed_token_ids": []})), ("allowed_token_ids", json!({"allowed_token_ids": [-1]})),
        ("logit_bias", json!({"logit_bias": {"05": 1}})), ("bad_words", json!({"bad_words": vec!["a"; 4097]})),
        ("bad_words", json!({"bad_words": [""]})), ("vllm_xargs", json!({"vllm_xargs": {"a": {}}})),
        ("n", json!({"n": 0})), ("n", json!({"n": 129})), ("seed", json!({"seed": u64::MAX})),
        ("max_tokens", json!({"max_tokens": 0})), ("max_new_tokens", json!({"max_tokens": 1, "max_new_tokens": 2})),
        ("min_tokens", json!({"min_tokens": 5, "max_tokens": 4})), ("min_tokens", json!({"min_tokens": -1})),
        ("min_new_tokens", json!({"min_new_tokens": i64::MAX})), ("min_new_tokens", json!({"min_tokens": 1, "min_new_tokens": 2})),
        ("truncate_prompt_tokens", json!({"truncate_prompt_tokens": 0})), ("truncate_prompt_tokens", json!({"truncate_prompt_tokens": -2})),
        ("stop", json!({"stop": ""})), ("stop", json!({"stop": [1]})), ("stop", json!({"stop": vec!["a"; 33]})),
        ("stop_token_ids", json!({"stop_token_ids": [1000]})), ("ignore_eos", json!({"ignore_eos": "yes"})),
        ("prompt_logprobs", json!({"prompt_logprobs": 21})), ("prompt_logprobs", json!({"prompt_logprobs": -1})),
        ("prompt_logprobs", json!({"prompt_logprobs": 1, "stream": true})), ("stream_options", json!({"stream_options": {}})),
        ("cache_salt", json!({"cache_salt": ""})), ("cache_salt", json!({"cache_salt": "a".repeat(1025)})), ("priority", json!({"priority": "high"})),
        ("stream", beams(json!({"stream": true}))), ("logit_bias", beams(json!({"logit_bias": {"1": 1}}))),
        ("alpha_presence", beams(json!({"alpha_presence": 1}))), ("logits_processors", beams(json!({"logits_processors": ["dry"]}))),
        ("best_of", json!({"best_of": 2})), ("functions", json!({"functions": []})), ("function_call", json!({"function_call": "auto"})),
        ("audio", json!({"audio": {}})), ("modalities", json!({"modalities": ["audio"]})), ("chat_template", json!({"chat_template": "x"})),
        ("kv_transfer_params", json!({"kv_transfer_params": 1})),
    ];
    for (param, fields) in cases {
        server.post(COMPLETIONS, &with(&json!({"prompt": "a"}), fields.clone())).refuses(param, param);
        server.post(CHAT, &with(&user("a"), fields)).refuses(param, param);
    }
    assert_eq!(server.rows(), 0);
}

#[test]
#[rustfmt::skip]
fn a_broken_prompt_or_conversation_is_refused_by_name() {
    let server = Server::start(letters());
    for prompt in [Value::Null, json!(""), json!([]), json!([""]), json!([[]]), json!([275]), json!([-1]), json!(["a", 1]), json!(1), json!(vec!["a"; 1025])] {
        server.post(COMPLETIONS, &json!({"prompt": prompt})).refuses("prompt", "prompt");
    }
    for (param, fields) in [
        ("logprobs", json!({"logprobs": 21})), ("logprobs", json!({"logprobs": true})), ("prompt_embeds", json!({"prompt_embeds": "?"})),
        ("suffix", json!({"suffix": "b", "echo": true})), ("suffix", json!({"suffix": "b", "prompt": [1]})),
        ("suffix", json!({"suffix": "b", "truncate_prompt_tokens": 1})),
    ] {
        server.post(COMPLETIONS, &with(&json!({"prompt": "a"}), fields)).refuses(param, param);
    }
    for (message, words) in [
        (json!({"role": "robot", "content": "a"}), "messages[0].role"), (json!({"role": "user"}), "`content`"), (json!("hi"), "a message"),
        (json!({"role": "tool", "content": "a"}), "tool_call_id"), (json!({"role": "user", "content": ["a"]}), "content part"),
        (json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}), "reads only text"),
        (json!({"role": "user", "content": [{"type": "input_audio"}]}), "input_audio"),
    ] {
        server.post(CHAT, &json!({"messages": [message]})).refuses("messages", words);
    }
    for (param, fields) in [
        ("messages", json!({"messages": []})), ("top_logprobs", json!({"top_logprobs": 1})), ("max_completion_tokens", json!({"max_completion_tokens": 0})),
        ("continue_final_message", json!({"continue_final_message": true, "add_generation_prompt": true})),
        ("chat_template_kwargs", json!({"chat_template_kwargs": {"messages": []}})),
    ] {
        server.post(CHAT, &with(&user("a"), fields)).refuses(param, param);
    }
}

#[test]
fn every_failure_has_the_same_shape() {
    let server = Server::start(letters());
    for body in [
        "",
        "{",
        "[]",
        r#"{"prompt": "a", "temperature": NaN}"#,
        r#"{"prompt": "\ud80"}"#,
        &"[".repeat(100_000),
    ] {
        assert_eq!(server.send(COMPLETIONS, &[], body.as_bytes()).error(400)["param"], Value::Null);
    }
    server.get("/v2/nothing").error(404);
    server.get(COMPLETIONS).error(405);
    server.send(COMPLETIONS, &[], &vec![b' '; (32 << 20) + 1]).error(413);
    assert_eq!(
        server.post(COMPLETIONS, &json!({"prompt": "a", "model": "other"})).error(404)["code"],
        "model_not_found"
    );
    let nothing_left = json!({"prompt": "a", "allowed_token_ids": [97], "bad_words": ["a"]});
    assert_eq!(server.post(COMPLETIONS, &nothing_left).error(400)["code"], "no_valid_token");
}

#[test]
fn a_body_is_json_whatever_its_type_and_unknown_fields_are_named() {
    let body = "\u{FEFF}{\"prompt\": \"a\",\r\n\"max_tokens\": 2.0, \"temprature\": 0, \"a\\r\\nb: é\": 1, \"length_penalty\": 2}";
    let response =
        Server::start(letters()).send(COMPLETIONS, &[("Content-Type", "text/plain")], body.as_bytes());
    assert_eq!(response.json()["usage"]["completion_tokens"], 2);
    assert_eq!(response.header("x-sconce-ignored"), Some("temprature, a%0D%0Ab%3A%20%C3%A9, length_penalty"));
}

#[test]
fn clients_are_told_to_retry_while_the_model_loads() {
    let server = Server::loading();
    for response in [server.get("/health"), server.post(CHAT, &user("hi"))] {
        response.error(503);
        assert_eq!(response.header("retry-after"), Some("1"));
    }
    assert_eq!(server.get("/version").json(), json!({"version": env!("CARGO_PKG_VERSION")}));
}

#[test]
fn the_utility_routes_describe_the_model_and_its_tokens() {
    let server = Setup::new(letters())
        .adding_bos()
        .flags(&["--served-model-name", "org/one", "--served-model-name", "two"])
        .start();
    assert_eq!((server.get("/health").status, server.get("/health").text.as_str()), (200, ""));
    let mut card = server.get("/v1/models").json()["data"][0].take();
    assert_eq!(card, server.get("/v1/models/org/one").json());
    assert!(card["created"].take().is_i64());
    assert_eq!(
        card,
        json!({"id": "org/one", "object": "model", "created": null, "owned_by": "sconce", "root": "scripted", "parent": null,
               "max_model_len": 1024, "task": "generate", "loaded": true})
    );
    assert_eq!(server.post(COMPLETIONS, &json!({"prompt": "a", "model": "two"})).json()["model"], "org/one");

    let tokens = server.post("/tokenize", &json!({"prompt": " it", "return_token_strs": true})).json();
    assert_eq!(
        tokens,
        json!({"count": 2, "max_model_len": 1024, "tokens": [id("<bos>"), id(" it")], "token_strs": ["<bos>", "Ġit"]})
    );
    assert_eq!(
        server.post("/tokenize", &json!({"prompt": " it", "add_special_tokens": false})).json()["count"],
        1
    );
    assert_eq!(
        server.post("/detokenize", &json!({"tokens": tokens["tokens"]})).json(),
        json!({"prompt": "<bos> it"})
    );
    server.post("/tokenize", &json!({})).refuses("prompt", "`messages`");
    server.post("/detokenize", &json!({"tokens": [275]})).refuses("tokens", "outside the vocabulary");
}
