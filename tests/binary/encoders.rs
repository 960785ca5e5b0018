//! Real embedders and a real reranker against what sentence-transformers gave in f32, as
//! `scripts/references/real_encoders.py` recorded it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::process::Server;
use crate::support::{fixture_json, items};

const LEAST_COSINE: f64 = 0.9995;

fn start(name: &str) -> (Server, Value) {
    let reference = fixture_json(&format!("real/{name}.json"));
    (Server::start(reference["model"].as_str().unwrap(), &[]), reference)
}

fn numbers(list: &Value) -> Vec<f64> {
    Vec::deserialize(list).unwrap()
}

fn cosine(a: &[f64], b: &[f64]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    assert_eq!(a.len(), b.len());
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

fn check_embedder(name: &str) {
    let (server, reference) = start(name);
    let embed = |input: Value| {
        let reply = server.post("/v1/embeddings", &json!({"input": input, "truncate": true})).json();
        Vec::from_iter(items(&reply["data"]).map(|item| numbers(&item["embedding"])))
    };
    let cases = Vec::from_iter(items(&reference["cases"]));
    let together = embed(cases.iter().map(|case| case["text"].clone()).collect());
    assert_eq!(together.len(), cases.len());
    let mut lowest = 1.0f64;
    for (case, vector) in cases.into_iter().zip(together) {
        let cosine = cosine(&vector, &numbers(&case["vector"]));
        assert!(cosine >= LEAST_COSINE, "{cosine} for {}", case["text"]);
        assert_eq!(embed(case["text"].clone()), [vector], "{} differs when it is alone", case["text"]);
        lowest = lowest.min(cosine);
    }
    println!("{name}: the lowest cosine is {lowest:.8}");
}

#[test]
fn minilm_gives_the_same_vectors() {
    check_embedder("minilm");
}

#[test]
fn e5_gives_the_same_vectors() {
    check_embedder("e5");
}

#[test]
#[ignore = "the model takes 0.5 GB"]
fn multilingual_minilm_gives_the_same_vectors() {
    check_embedder("multilingual-minilm");
}

#[test]
#[ignore = "the model takes 1.1 GB"]
fn xlm_roberta_gives_the_same_vectors() {
    check_embedder("xlm-roberta");
}

#[test]
fn the_cross_encoder_gives_the_same_order() {
    let (server, reference) = start("cross-encoder");
    let mut gaps = Vec::new();
    for case in items(&reference["cases"]) {
        let request = json!({"query": case["query"], "documents": reference["documents"], "truncate": true});
        let (reply, logits) = (server.post("/v1/rerank", &request).json(), numbers(&case["logits"]));
        let mut order = Vec::from_iter(0..logits.len());
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let results = Vec::from_iter(items(&reply["results"]));
        assert_eq!(Value::from_iter(results.iter().map(|result| result["index"].clone())), json!(order));
        let scores = results.iter().map(|result| result["relevance_score"].as_f64().unwrap());
        gaps.extend(scores.zip(order).map(|(score, index)| (score - logits[index]).abs()));
    }
    let worst = gaps.into_iter().max_by(f64::total_cmp).unwrap();
    println!("cross-encoder: logits within {worst:.4}");
    assert!(worst < 0.02);
}
