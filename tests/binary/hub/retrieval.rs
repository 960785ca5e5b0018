//! The files of sentence-transformers are downloaded with a model, and decide its results.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use tempfile::TempDir;

use super::runs::WEIGHTS;
use super::stand_in::Hub;
use crate::process::{Server, copy_of, fails, write};
use crate::support::{fixture, fixture_json, items};

fn with_modules(last: &str) -> TempDir {
    let model = copy_of(&fixture("encoders/bert"));
    let module = |name: &str, path: &str| json!({"path": path, "type": format!("sentence_transformers.models.{name}")});
    write(
        &model,
        "modules.json",
        json!([module("Transformer", ""), module("Pooling", "1_Pooling"), module(last, "2")]),
    );
    std::fs::create_dir(model.path().join("1_Pooling")).unwrap();
    write(&model, "1_Pooling/config.json", json!({"pooling_mode_cls_token": true}));
    write(&model, "sentence_bert_config.json", json!({"max_seq_length": 30}));
    model
}

#[test]
fn the_files_are_downloaded_once_and_topped_up_in_a_cache_that_lacks_them() {
    let (model, reference) = (with_modules("Dropout"), fixture_json("encoders/bert/reference.json"));
    let (hub, passage) = (Hub::new(&model), &reference["passages"][0]);
    let requests_to_start = || {
        let server = Server::spawn(&mut hub.serve("secret"));
        assert_eq!(server.get("/v1/models").json()["data"][0]["max_model_len"], 30);
        let reply = server.post("/v1/embeddings", &json!({"input": passage["texts"]})).json();
        let pairs = Vec::from_iter(items(&reply["data"][0]["embedding"]).zip(items(&passage["cls"])));
        assert!(
            !pairs.is_empty()
                && pairs.iter().all(|(a, b)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 0.03)
        );
        hub.requests.swap(0, SeqCst)
    };
    assert!(requests_to_start() > 0);
    assert_eq!(requests_to_start(), 0);
    for name in ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"] {
        std::fs::remove_file(hub.snapshot(name)).unwrap();
    }
    assert_eq!(requests_to_start(), 3);
}

#[test]
fn an_unsupported_module_is_refused_without_the_weights() {
    let model = with_modules("Dense");
    let hub = Hub::new(&model);
    fails(&mut hub.serve("secret"), &["\"Dense\" is not supported"]);
    assert!(hub.starts(WEIGHTS).is_empty());
}
