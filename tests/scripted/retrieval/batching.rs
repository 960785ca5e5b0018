//! How the inputs of several requests share the model.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::pooled::{BATCH_TOKENS, EMBEDDINGS, FAULTY, Files, Retriever};
use crate::support::{eventually, items, rest};

/// A request of `count` inputs, each of ten tokens `mark`.
fn inputs(mark: u8, count: usize) -> Value {
    json!({"input": vec![[mark; 10]; count]})
}

/// Sends the first request, holds up its first batch until the others are waiting, and runs `meanwhile`.
fn queued(server: &Retriever, bodies: &[Value], meanwhile: impl FnOnce(&mut Vec<TcpStream>)) -> Vec<String> {
    let (gate, mut sockets) = (server.watch.gate.write().unwrap(), Vec::new());
    for body in bodies {
        sockets.push(server.open(EMBEDDINGS, body));
        eventually(|| {
            server.metric("vllm:num_requests_waiting") == sockets.len() as f64 && !server.batches().is_empty()
        });
    }
    meanwhile(&mut sockets);
    drop(gate);
    sockets.into_iter().map(|socket| rest(socket)[9..12].to_owned()).collect()
}

/// Each batch as the marks of its inputs.
fn marks(server: &Retriever) -> Vec<Vec<u32>> {
    server.batches().iter().map(|batch| batch.iter().map(|read| read.tokens[0]).collect()).collect()
}

#[test]
fn small_requests_share_the_next_batch_with_a_large_one() {
    let server = Files::embedder().start();
    assert_eq!(queued(&server, &[inputs(1, 10), inputs(2, 1), inputs(3, 2)], |_| ()), ["200"; 3]);
    assert_eq!(marks(&server), [vec![1; 4], vec![1, 2, 3, 1], vec![3, 1, 1, 1], vec![1]]);
}

#[test]
fn a_lower_priority_number_goes_first() {
    let (server, mut urgent) = (Files::embedder().start(), inputs(2, 5));
    urgent["priority"] = json!(-1);
    queued(&server, &[inputs(1, 6), urgent], |_| ());
    assert_eq!(marks(&server), [vec![1; 4], vec![2; 4], vec![2, 1, 1]]);
}

#[test]
fn a_client_that_leaves_cancels_its_inputs() {
    let server = Files::embedder().start();
    queued(&server, &[inputs(1, 40), inputs(2, 1)], |sockets| {
        sockets.remove(0);
        eventually(|| server.metric("vllm:request_success_total{finished_reason=\"abort\"}") == 40.0);
    });
    assert_eq!(marks(&server), [vec![1; 4], vec![2]]);
}

#[test]
fn each_request_takes_one_place_in_the_queue() {
    let server = Files::embedder().flags(&["--max-queue", "2"]).start();
    queued(&server, &[inputs(1, 40), inputs(2, 1)], |_| {
        assert_eq!(server.post(EMBEDDINGS, &inputs(3, 1)).error(503)["code"], "queue_full");
    });
    server.post(EMBEDDINGS, &inputs(3, 1)).json();
}

#[test]
fn a_fault_fails_only_its_own_request() {
    let server = Files::embedder().start();
    let bodies = [inputs(1, 1), inputs(FAULTY[0], 1), inputs(2, 1), inputs(FAULTY[1], 1)];
    assert_eq!(queued(&server, &bodies, |_| ()), ["200", "500", "200", "500"]);
    assert_eq!(server.metric("vllm:request_success_total{finished_reason=\"error\"}"), 2.0);
}

#[test]
fn much_text_keeps_its_order_and_its_indices() {
    let server = Files::embedder().flags(&["--threads", "2"]).start();
    let mut texts = Vec::from_iter((0..400).map(|index| "é".repeat(index % 250)));
    let reply = server.post(EMBEDDINGS, &json!({"input": texts})).json();
    let lengths = items(&reply["data"]).map(|item| item["embedding"][2].as_f64().unwrap() as usize);
    assert!(lengths.eq(texts.iter().map(|text| text.len() + 2)));
    let tokens = |batch: &Vec<super::pooled::Read>| batch.iter().map(|read| read.tokens.len()).sum::<usize>();
    assert!(server.batches().iter().all(|batch| batch.len() == 1 || tokens(batch) <= BATCH_TOKENS));
    texts[398] = "a".repeat(600);
    server.post(EMBEDDINGS, &json!({"input": texts})).refuses("input", "`input[398]`: has 602 tokens");
}
