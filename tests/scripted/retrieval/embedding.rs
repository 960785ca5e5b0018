//! The fields and the reply of `/v1/embeddings`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::pooled::{EMBEDDINGS, Files, RERANK};
use crate::model::{id, letters};
use crate::server::Server;
use crate::support::{CHAT, COMPLETIONS, items, user, with};

#[test]
fn every_form_of_input_gives_its_vectors_in_order() {
    let server = Files::embedder().start();
    let vectors = |input: Value| {
        let reply = server.post(EMBEDDINGS, &json!({"input": input})).json();
        Value::from_iter(items(&reply["data"]).map(|item| item["embedding"].clone()))
    };
    let frame = f64::from(id("<bos>") + id("<eos>"));
    let (a, wide) =
        (json!([3.0, 4.0, 3.0, frame + 97.0]), json!([3.0, 4.0, 5.0, frame + 230.0 + 151.0 + 165.0]));
    assert_eq!(vectors(json!("a")), json!([a]));
    assert_eq!(vectors(json!(["日", "", "a"])), json!([wide, [3.0, 4.0, 2.0, frame], a]));
    assert_eq!(vectors(json!([1, 2])), json!([[3.0, 4.0, 2.0, 3.0]]));
    assert_eq!(vectors(json!([[1, 2], [5]])), json!([[3.0, 4.0, 2.0, 3.0], [3.0, 4.0, 1.0, 5.0]]));

    let response =
        server.post(EMBEDDINGS, &json!({"input": ["b", "a"], "request_id": "r", "user": "u", "typo": 1}));
    let reply = response.json();
    assert_eq!(response.header("x-sconce-ignored"), Some("typo"));
    assert_eq!([&reply["id"], &reply["object"], &reply["model"]], ["embd-r", "list", "scripted"]);
    assert_eq!(reply["data"][1], json!({"object": "embedding", "index": 1, "embedding": a}));
    assert_eq!(reply["usage"], json!({"prompt_tokens": 6, "total_tokens": 6}));
}

#[test]
fn a_vector_is_cut_and_then_normalised_and_base64_has_its_bits() {
    let server = Files::embedder().modules(&["Pooling", "Normalize"]).start();
    let vector = |fields| {
        server.post(EMBEDDINGS, &with(&json!({"input": vec![1; 12]}), fields)).json()["data"][0]["embedding"]
            .take()
    };
    assert_eq!(vector(json!({"dimensions": 2})), json!([0.6, 0.8]));
    assert_eq!(vector(json!({"dimensions": 3, "normalize": false})), json!([3.0, 4.0, 12.0]));
    let numbers: Vec<f32> = serde_json::from_value(vector(json!({"dimensions": 3}))).unwrap();
    assert_eq!(numbers, [3.0 / 13.0, 4.0 / 13.0, 12.0 / 13.0]);
    let bytes = Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes));
    assert_eq!(vector(json!({"dimensions": 3, "encoding_format": "base64"})), BASE64_STANDARD.encode(bytes));
}

#[test]
fn a_long_input_is_refused_by_its_index_or_cut_as_asked() {
    let server = Files::embedder().file("sentence_bert_config.json", json!({"max_seq_length": 6})).start();
    let body = json!({"input": ["abcd", "abcde"]});
    let refusal = server.post(EMBEDDINGS, &body);
    refusal.refuses("input", "`input[1]`: has 7 tokens, and this model's maximum context length is 6 tokens");
    assert_eq!(refusal.error(400)["code"], "context_length_exceeded");
    server.post(EMBEDDINGS, &with(&body, json!({"truncate": "NONE"}))).refuses("input", "`input[1]`");
    server
        .post(EMBEDDINGS, &json!({"input": [[1], [1, 1, 1, 1, 1, 1, 1]]}))
        .refuses("input", "`input[1]`: has 7");
    server
        .post(EMBEDDINGS, &json!({"input": "я".repeat(50_000)}))
        .refuses("input", "has about 100002 tokens");
    assert!(server.batches().is_empty());

    for (fields, kept) in [
        (json!({"truncate": true}), "abcd"),
        (json!({"truncation": true}), "abcd"),
        (json!({"truncate": "END"}), "abcd"),
        (json!({"truncate": "START"}), "bcde"),
        (json!({"truncate_prompt_tokens": -1}), "abcd"),
        (json!({"truncate_prompt_tokens": 4}), "ab"),
        (json!({"truncate_prompt_tokens": 4, "truncation_side": "left"}), "de"),
        (json!({"truncate": true, "truncation_direction": "Left"}), "bcde"),
    ] {
        assert_eq!(server.texts(EMBEDDINGS, with(&body, fields))[1], format!("<bos>{kept}<eos>"));
    }
    let long = format!("ая{}эю", "字 ".repeat(20_000));
    let cut = |side: &str| server.texts(EMBEDDINGS, json!({"input": long, "truncate": side})).concat();
    assert_eq!([cut("END"), cut("START")], ["<bos>ая<eos>", "<bos>эю<eos>"]);
    assert_eq!(
        server.inputs(EMBEDDINGS, json!({"input": [1, 2, 3], "truncate_prompt_tokens": 3}))[0].tokens,
        [1, 2, 3]
    );
    let idle = server.post(EMBEDDINGS, &json!({"input": "a", "truncation_side": "left"}));
    assert_eq!(idle.header("x-sconce-ignored"), Some("truncation_side"));
}

#[test]
fn prompts_are_chosen_by_name_by_purpose_or_by_default() {
    let prompts = json!({"prompts": {"query": "q: ", "passage": "p: ", "other": "o: "}, "default_prompt_name": "other"});
    let files = Files::embedder().file("config_sentence_transformers.json", prompts);
    let server = files.clone().start();
    for (fields, text) in [
        (json!({}), "o: abc"),
        (json!({"prompt_name": "query"}), "q: abc"),
        (json!({"input_type": "search_query"}), "q: abc"),
        (json!({"input_type": "document"}), "p: abc"),
        (json!({"truncate_prompt_tokens": 5, "truncation_side": "left"}), "o:c"),
    ] {
        assert_eq!(
            server.texts(EMBEDDINGS, with(&json!({"input": "abc"}), fields)),
            [format!("<bos>{text}<eos>")]
        );
    }
    let refuses = |body, words| server.post(EMBEDDINGS, &body).refuses("prompt_name", words);
    refuses(json!({"input": "a", "prompt_name": "x"}), r#"the prompts "other", "passage", "query", not "x""#);
    refuses(json!({"input": [1], "prompt_name": "query"}), "token ids");
    refuses(json!({"input": "a", "prompt_name": "query", "input_type": "query"}), "`input_type`");
    assert_eq!(server.inputs(EMBEDDINGS, json!({"input": "a"}))[0].unpooled, 0);

    let server = files.file("Pooling/config.json", json!({"include_prompt": false})).start();
    assert_eq!(server.inputs(EMBEDDINGS, json!({"input": "a"}))[0].unpooled, 4);
    let response = Files::embedder().start().post(EMBEDDINGS, &json!({"input": "a", "input_type": "query"}));
    assert_eq!((response.status, response.header("x-sconce-ignored")), (200, Some("input_type")));
}

#[test]
fn bad_fields_are_refused_by_name() {
    let server = Files::embedder().flags(&["--max-choices", "3", "--max-prompt-size", "100B"]).start();
    for (param, words, fields) in [
        ("input", "is required", json!({"input": null})),
        ("input", "is required", json!({"input": []})),
        ("input", "expected a string", json!({"input": ["a", 1]})),
        ("input", "`input[1]`: must not be empty", json!({"input": [[1], []]})),
        ("input", "`input[1]`: token id 15339 is outside", json!({"input": [[1], [15339]]})),
        ("input", "token id -1", json!({"input": [-1]})),
        ("input", "--max-choices", json!({"input": ["a", "a", "a", "a"]})),
        ("input", "`input[1]`: has 101 bytes", json!({"input": ["a", "a".repeat(101)], "truncate": true})),
        ("dimensions", "from 1 to 4", json!({"dimensions": 5})),
        ("dimensions", "from 1 to 4", json!({"dimensions": 0})),
        ("encoding_format", "`float` or `base64`", json!({"encoding_format": "bytes"})),
        ("output_dtype", "32-bit floats", json!({"output_dtype": "int8"})),
        ("prompt_name", "no prompts", json!({"prompt_name": "query"})),
        ("truncate", "must be true", json!({"truncate": "middle"})),
        ("truncate_prompt_tokens", "from 3 to 512", json!({"truncate_prompt_tokens": 2})),
        ("truncate_prompt_tokens", "or -1", json!({"truncate_prompt_tokens": -2})),
        (
            "truncate_prompt_tokens",
            "contradicts `truncate`",
            json!({"truncate": false, "truncate_prompt_tokens": 9}),
        ),
        ("truncation_side", "contradicts `truncate`", json!({"truncate": "END", "truncation_side": "left"})),
    ] {
        server.post(EMBEDDINGS, &with(&json!({"input": "a"}), fields)).refuses(param, words);
    }
}

#[test]
fn a_model_that_is_asked_for_another_task_says_what_it_does() {
    let (embedder, reranker, writer) =
        (Files::embedder().start(), Files::reranker().start(), Server::start(letters()));
    let generating =
        [(CHAT, user("a")), (COMPLETIONS, json!({"prompt": "a", "stream": true})), ("/tokenize", user("a"))];
    let (embed, rerank) =
        ((EMBEDDINGS, json!({"input": "a"})), (RERANK, json!({"query": "a", "documents": ["a"]})));
    for (path, body) in generating.iter().chain([&rerank]) {
        embedder.post(path, body).refuses("model", "is a model for embeddings");
    }
    for (path, body) in generating.iter().chain([&embed]) {
        reranker.post(path, body).refuses("model", "is a model for reranking");
    }
    for (path, body) in [&embed, &rerank] {
        writer.post(path, body).refuses("model", "is a model for generating text");
    }
}

#[test]
fn the_other_routes_describe_the_model() {
    let server = Files::embedder().file("sentence_bert_config.json", json!({"max_seq_length": 6})).start();
    let tokens = server.post("/tokenize", &json!({"prompt": "abcde", "return_token_strs": true})).json();
    assert_eq!(tokens["token_strs"], json!(["<bos>", "a", "b", "c", "d", "e", "<eos>"]));
    assert_eq!(tokens["max_model_len"], 6);
    assert_eq!(
        server.post("/tokenize", &json!({"prompt": "a", "add_special_tokens": false})).json()["tokens"],
        json!([97])
    );
    let model = server.get("/v1/models").json()["data"][0].take();
    assert_eq!((&model["task"], &model["max_model_len"]), (&json!("embed"), &json!(6)));

    server.post(EMBEDDINGS, &json!({"input": ["a", "bc"]})).json();
    server.post(EMBEDDINGS, &json!({})).error(400);
    for (series, value) in [
        ("vllm:prompt_tokens_total", 7.0),
        ("vllm:request_success_total{finished_reason=\"stop\"}", 2.0),
        ("vllm:e2e_request_latency_seconds_count", 1.0),
        ("vllm:request_queue_time_seconds_count", 1.0),
        ("vllm:num_requests_running", 0.0),
        ("vllm:num_requests_waiting", 0.0),
        ("sconce:requests_refused_total{status=\"400\"}", 1.0),
    ] {
        assert_eq!(server.metric(series), value, "{series}");
    }
}
