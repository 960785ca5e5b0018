//! Vectors and scores, to the last bit.

use serde_json::json;

use super::{WEIGHTS, check};
use crate::process::Server;
use crate::support::{fixture, items};

/// The last is cut to the model's length, which is several blocks of keys.
fn texts() -> [String; 3] {
    [
        "The night train's last stop".into(),
        "CAFÉ, ночной поезд, 夜の列車".into(),
        "the train waits at 9, ".repeat(30),
    ]
}

fn vectors(server: &Server) -> Vec<String> {
    let reply = server.post("/v1/embeddings", &json!({"input": texts(), "truncate": true})).json();
    items(&reply["data"]).map(|item| item["embedding"].to_string()).collect()
}

/// A line of logits, and a line of what the activation makes of them.
fn scores(server: &Server) -> Vec<String> {
    let line = |raw_scores: bool| {
        let request = json!({"query": "the last train", "documents": texts(), "truncate": true,
                             "return_documents": false, "raw_scores": raw_scores});
        server.post("/v1/rerank", &request).json()["results"].to_string()
    };
    vec![line(true), line(false)]
}

fn check_encoders(names: &[&str], ask: fn(&Server) -> Vec<String>) {
    for name in names {
        check(&name.replace('/', "-"), &fixture("encoders").join(name), WEIGHTS, ask);
    }
}

#[test]
fn embedders() {
    check_encoders(&["bert", "xlm-roberta", "nomic", "qwen3-embedding-tied/model.gguf"], vectors);
}

#[test]
fn rerankers() {
    check_encoders(&["bert-classifier", "xlm-roberta-classifier", "qwen3-reranker"], scores);
}
