//! The engine as clients see it: the prefix cache, cancellation, slow readers and faults.

use std::io::Read;
use std::sync::Arc;

use serde_json::json;

use crate::model::{id, letters, noisy};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, eventually, with};

#[test]
fn a_prefix_is_reused_between_equal_salts_alone() {
    let server = Server::start(noisy(&["abc"]));
    let cached = |fields| {
        let usage = server
            .generate(COMPLETIONS, &with(&json!({"prompt": "0123456789", "max_tokens": 1}), fields))
            .usage;
        usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
    };
    let requests = [
        json!({}),
        json!({}),
        json!({"cache_salt": "s"}),
        json!({"cache_salt": "s"}),
        json!({"cache_salt": "t"}),
    ];
    assert_eq!(requests.map(cached), [0, 8, 0, 8, 0]);
    assert_eq!(
        ["01234567", "0123x56789", "x123456789"].map(|prompt| cached(json!({"prompt": prompt}))),
        [4, 4, 0]
    );
}

#[test]
fn different_settings_in_one_batch_keep_to_their_own_rows() {
    let server = Setup::new(noisy(&["abcdefgh"])).blocks(100).start();
    let bodies: Vec<_> = (0..12)
        .map(|index| {
            let own = [
                json!({"top_k": 2}),
                json!({"frequency_penalty": 1}),
                json!({"temperature": 0}),
                json!({"logit_bias": {"97": 2}}),
            ];
            with(
                &json!({"prompt": "hi", "max_tokens": 300, "seed": index, "logprobs": 1}),
                own[index % 4].clone(),
            )
        })
        .collect();
    let generate = |body| server.generate(COMPLETIONS, body).choices;
    let together = std::thread::scope(|scope| {
        let clients: Vec<_> = bodies.iter().map(|body| scope.spawn(move || generate(body))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(together, bodies.iter().map(generate).collect::<Vec<_>>());
}

#[test]
fn a_client_that_leaves_is_dropped_from_the_batch_and_from_the_queue() {
    for stream in [false, true] {
        let server = Setup::new(letters()).blocks(1 << 18).flags(&["--max-num-seqs", "1"]).start();
        let endless = json!({"prompt": "a", "max_tokens": 1 << 20, "stream": stream});
        let first = server.open(COMPLETIONS, &endless);
        eventually(|| server.stats().running == 1);
        let second = server.open(COMPLETIONS, &endless);
        eventually(|| server.stats().waiting > 0);
        drop(second);
        eventually(|| server.stats().running + server.stats().waiting == 1);
        drop(first);
        eventually(|| server.stats() == Default::default());
    }
}

#[test]
fn a_client_that_stops_reading_is_paused_and_loses_nothing() {
    let server = Setup::new(letters()).blocks(1024).flags(&["--max-num-seqs", "8"]).start();
    // More than the sockets' buffers hold.
    let body =
        json!({"prompt": "a", "max_tokens": 1500, "n": 8, "stream": true, "request_id": "x".repeat(2000)});
    let mut stalled = server.open(COMPLETIONS, &body);
    eventually(|| server.stats().waiting == 8);
    assert_eq!(server.complete(json!({"max_tokens": 3})).text, "aaa");
    assert!(server.rows() < 8 * 1500 || server.stats().waiting > 0);

    let mut reply = String::new();
    stalled.read_to_string(&mut reply).unwrap();
    assert_eq!((reply.matches("\"text\":").count(), reply.contains("[DONE]")), (8 * 1500, true));
}

#[test]
fn logits_that_are_not_numbers_or_a_model_that_panics_fail_a_request_and_not_the_server() {
    let server = Server::start(Arc::new(|history| {
        assert_ne!(history[0], id("!"), "a scripted fault");
        if history[0] == id("?") { vec![f32::NAN; crate::model::LOGITS] } else { letters()(history) }
    }));
    for (prompt, words) in [("?", "not finite"), ("!", "a scripted fault")] {
        assert!(
            server.post(COMPLETIONS, &json!({"prompt": prompt})).error(500)["message"]
                .as_str()
                .unwrap()
                .contains(words)
        );
        assert_eq!(server.complete(json!({"max_tokens": 2})).text, "aa");
    }
    eventually(|| server.stats() == Default::default());
}
