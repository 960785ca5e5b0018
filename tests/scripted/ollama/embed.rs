//! `/api/embed` and `/api/embeddings`.

use serde_json::{Value, json};

use super::{error, refuses};
use crate::model::{id, letters};
use crate::retrieval::pooled::{EMBEDDINGS, Files};
use crate::server::Server;
use crate::support::{eventually, items, with};

const EMBED: &str = "/api/embed";
const OLDER: &str = "/api/embeddings";

#[test]
fn embed_always_normalises_and_the_older_route_never_does() {
    let plain = json!([3.0, 4.0, 3.0, f64::from(id("<bos>") + id("<eos>")) + 97.0]);
    for files in [Files::embedder(), Files::embedder().modules(&["Pooling", "Normalize"])] {
        let server = files.start();
        let reply = server.post(EMBED, &json!({"model": "scripted:latest", "input": ["a", "", "日"]})).json();
        let theirs = server.post(EMBEDDINGS, &json!({"input": ["a", "", "日"], "normalize": true})).json();
        let vectors = Value::from_iter(items(&theirs["data"]).map(|item| item["embedding"].clone()));
        assert_eq!(reply["embeddings"], vectors);
        assert_eq!(
            json!([reply["model"], reply["prompt_eval_count"], reply["load_duration"]]),
            json!(["scripted", 10, 0])
        );
        assert!(reply["total_duration"].as_u64().unwrap() > 0);

        let embed =
            |fields| server.post(EMBED, &with(&json!({"input": "a"}), fields)).json()["embeddings"].take();
        assert_eq!(embed(json!({"dimensions": 0})), json!([vectors[0]]));
        assert_eq!(embed(json!({"dimensions": 2})), json!([[0.6, 0.8]]));
        assert_eq!(embed(json!({"options": {"normalize": false}})), json!([plain]));
        assert_eq!(server.post(OLDER, &json!({"prompt": "a"})).json(), json!({"embedding": plain}));
    }
}

#[test]
fn embed_cuts_a_long_input_unless_told_not_to_and_the_older_route_only_if_told_to() {
    let server = Files::embedder().file("sentence_bert_config.json", json!({"max_seq_length": 6})).start();
    let (list, one) = (json!({"input": ["a", "абв"]}), json!({"prompt": "абв"}));
    assert_eq!(server.texts(EMBED, list.clone())[1], "<bos>аб<eos>");
    assert_eq!(server.texts(EMBED, with(&list, json!({"truncation_side": "left"})))[1], "<bos>бв<eos>");
    refuses(&server.post(EMBED, &with(&list, json!({"truncate": false}))), "input[1]");
    refuses(&server.post(OLDER, &one), "prompt");
    assert_eq!(server.texts(OLDER, with(&one, json!({"options": {"truncate": true}}))), ["<bos>аб<eos>"]);
}

#[test]
fn options_take_effect_or_are_named_as_they_were_written() {
    let prompts = json!({"prompts": {"query": "q: "}});
    let server = Files::embedder().file("config_sentence_transformers.json", prompts).start();
    let options = json!({"prompt_name": "query", "num_predict": -1, "repeat_last_n": 0, "top_k": null});
    for (path, field) in [(EMBED, "input"), (OLDER, "prompt")] {
        let body = json!({field: "a", "options": options});
        assert_eq!(server.texts(path, body.clone()), ["<bos>q: a<eos>"]);
        let response = server.post(path, &body);
        assert_eq!(response.header("x-sconce-ignored"), Some("options.num_predict, options.repeat_last_n"));
        for (fields, name) in [
            (json!({"options": {"prompt_name": "other"}}), "options.prompt_name"),
            (json!({"options": {"dimensions": "2"}}), "options.dimensions"),
            (json!({"dimensions": 5}), "dimensions"),
            (json!({"keep_alive": "soon"}), "keep_alive"),
            (json!({field: [1]}), field),
        ] {
            refuses(&server.post(path, &with(&body, fields)), name);
        }
    }
}

#[test]
fn the_other_routes_field_or_a_model_of_another_task_is_refused() {
    let server = Files::embedder().start();
    refuses(&server.post(EMBED, &json!({"prompt": "a"})), "input");
    refuses(&server.post(OLDER, &json!({"input": "a"})), "prompt");
    let refusal = error(&Server::start(letters()).post(EMBED, &json!({"input": "a"})), 400);
    assert!(refusal.contains("is a model for generating text"), "{refusal}");
}

#[test]
fn keep_alive_unloads_the_model_and_a_request_with_no_input_loads_it() {
    let server = Files::embedder().start();
    let is_loaded = || server.get("/api/ps").json()["models"] != json!([]);
    server.post(OLDER, &json!({"prompt": "a", "keep_alive": 0})).json();
    eventually(|| !is_loaded());
    assert_eq!(server.post(EMBED, &json!({"input": []})).json()["embeddings"], json!([]));
    assert!(is_loaded());
    assert_eq!(server.post(OLDER, &json!({"prompt": "", "keep_alive": 0})).json(), json!({"embedding": []}));
    eventually(|| !is_loaded());
    assert!(server.post(EMBED, &json!({"input": "a"})).json()["load_duration"].as_u64().unwrap() > 0);
    assert_eq!(server.batches().len(), 2);
}

#[test]
fn a_model_that_is_no_longer_listed_as_loaded_loads_anew_for_the_next_request() {
    let server = Files::embedder().start();
    // Each request races with the thread that unloads the model.
    for _ in 0..500 {
        server.post(EMBED, &json!({"keep_alive": 0})).json();
        eventually(|| server.get("/api/ps").json()["models"] == json!([]));
        assert_ne!(server.post(EMBED, &json!({"input": "a"})).json()["load_duration"], 0);
    }
}
