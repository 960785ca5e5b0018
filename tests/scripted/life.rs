//! Shutting down, faults, and long waits.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sconce::{History, LogitsProcessor};
use serde_json::json;

use crate::model::{Gate, Script, id, letters, noisy};
use crate::server::Setup;
use crate::support::{COMPLETIONS, eventually, rest};

#[test]
fn a_stopping_server_finishes_what_it_took_and_refuses_the_rest() {
    let gate = Gate::closed();
    let server = Setup::new(gate.before(letters())).flags(&["--shutdown-timeout", "600"]).start();
    let body = json!({"prompt": "a", "max_tokens": 20});
    let (running, queued) = (server.started(&body), server.started(&body));
    let _idle = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    server.get("/version").json();
    server.stop();
    eventually(|| rest(server.open(COMPLETIONS, &json!({}))).starts_with("HTTP/1.1 503"));
    assert_eq!(server.get("/health").error(503)["message"], "the server is shutting down");
    assert_eq!(server.post(COMPLETIONS, &body).header("retry-after"), Some("1"));
    assert_eq!(server.get("/metrics").status, 200);
    gate.open();
    for reply in [running, queued].map(rest) {
        assert_eq!((reply.matches("\"text\":").count(), reply.contains("[DONE]")), (20, true));
    }
    server.ended().unwrap();
}

#[test]
fn requests_that_outlast_the_deadline_are_told_so() {
    let server = Setup::new(letters()).blocks(1 << 18).flags(&["--shutdown-timeout", "0.1"]).start();
    let endless = json!({"prompt": "a", "max_tokens": 1 << 20});
    let (stream, whole) = (server.started(&endless), server.open(COMPLETIONS, &endless));
    eventually(|| server.stats().running == 2);
    server.stop();
    let stream = rest(stream);
    assert!(stream.contains("the engine has stopped") && stream.contains("[DONE]"));
    assert!(rest(whole).starts_with("HTTP/1.1 503"));
    server.ended().unwrap();
}

#[test]
fn a_dead_engine_fails_its_requests_and_the_health_check_and_ends_the_server_with_an_error() {
    // The scheduler divides by this, outside any one request's work.
    let server = Setup::new(letters()).model(|model| model.info.block_tokens = 0).start();
    let mut unfinished = std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let head = "POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n";
    std::io::Write::write_all(&mut unfinished, head.as_bytes()).unwrap();
    unfinished.peek(&mut [0]).unwrap();

    server.post(COMPLETIONS, &json!({"prompt": "a"})).error(503);
    eventually(|| rest(server.open("/tokenize", &json!({}))).contains("the engine has died"));
    server.get("/health").error(503);
    drop(unfinished);
    assert_eq!(server.ended().unwrap_err().to_string(), "the engine has died");
}

#[test]
fn a_panic_in_the_model_fails_the_one_request_of_the_batch_that_caused_it() {
    let poisoned: Script = Arc::new(|history| {
        assert!(history[0] != id("!") || history.len() < 8, "a scripted fault");
        noisy(&["abc"])(history)
    });
    let gate = Gate::closed();
    let server = Setup::new(gate.before(poisoned)).start();
    let body = |prompt| json!({"prompt": prompt, "max_tokens": 30, "seed": 1, "n": 2});
    let texts = |reply: String| {
        let mut chunks: Vec<_> =
            reply.split("\"choices\":").skip(1).map(|chunk| chunk[..22].to_owned()).collect();
        chunks.sort_by_key(|chunk| chunk[..11].to_owned());
        chunks
    };
    let [before, culprit, after] = ["x", "!", "y"].map(|prompt| server.started(&body(prompt)));
    gate.open();
    assert!(rest(culprit).contains("a scripted fault"));
    for (prompt, stream) in [("x", before), ("y", after)] {
        let shared = texts(rest(stream));
        assert_eq!((shared.len(), &shared), (60, &texts(rest(server.started(&body(prompt))))));
    }
    eventually(|| server.stats() == Default::default());
}

#[test]
fn a_processor_that_panics_when_it_is_copied_fails_its_own_request() {
    struct Fragile(Arc<AtomicUsize>);
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            assert!(self.0.fetch_sub(1, SeqCst) > 0, "a fragile processor");
            Self(Arc::clone(&self.0))
        }
    }
    impl LogitsProcessor for Fragile {
        fn apply(&mut self, _: &mut [f32], _: History) {}
    }
    let (mut setup, copies) = (Setup::new(letters()), Arc::<AtomicUsize>::default());
    let left = Arc::clone(&copies);
    setup.registry.register("fragile", move |_| Ok(Fragile(Arc::clone(&left))));
    let server = setup.start();
    for survived in 0..3 {
        copies.store(survived, SeqCst);
        server
            .post(COMPLETIONS, &json!({"prompt": "a", "n": 4, "logits_processors": ["fragile"]}))
            .error(500);
        assert_eq!(server.complete(json!({"max_tokens": 2})).text, "aa");
    }
}

#[test]
fn a_waiting_stream_sends_comments() {
    let gate = Gate::closed();
    let server = Setup::new(gate.before(letters())).flags(&["--sse-keep-alive", "0.01"]).start();
    let lines = BufReader::new(server.started(&json!({"prompt": "a"}))).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line == ":").take(3).count(), 3);
    gate.open();
}
