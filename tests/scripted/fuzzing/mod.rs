//! Fuzz targets for the parsers. `scripts/fuzz` runs them under libFuzzer; here they run their seeds.
//!
//! An input's first byte picks a route, a format or a kind of file. A target panics at a fault.

mod disk;
mod images;
mod requests;
mod tensors;
mod tool_calls;
mod transfer;

use std::sync::LazyLock;

use serde_json::Value;

use crate::server::Server;

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 6] = [
    Target { name: "requests", seeds: requests::seeds, run: requests::run },
    Target { name: "tool_calls", seeds: tool_calls::seeds, run: tool_calls::run },
    Target { name: "tensors", seeds: tensors::seeds, run: tensors::run },
    Target { name: "transfer", seeds: transfer::seeds, run: transfer::run },
    Target { name: "images", seeds: images::seeds, run: images::run },
    Target { name: "disk", seeds: disk::seeds, run: disk::run },
];

fn seed(kind: usize, document: &Value) -> Vec<u8> {
    [&[kind as u8], document.to_string().as_bytes()].concat()
}

/// The reply's text, if it is a success. Anything else must be the client's fault, in the route's shape.
fn send(server: &Server, path: &str, body: &[u8]) -> Option<String> {
    // A connection for each input would use up the machine's ports.
    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(crate::support::Client::agent);
    let mut response = AGENT.post(format!("http://127.0.0.1:{}{path}", server.port)).send(body).unwrap();
    let text =
        String::from_utf8_lossy(&response.body_mut().with_config().read_to_vec().unwrap()).into_owned();
    server.log.lock().unwrap().clear();
    let faults = ["server_error", "api_error", "overloaded_error"];
    assert!(!faults.iter().any(|fault| text.contains(&format!(r#""type":"{fault}""#))), "{text}");
    if path.starts_with("/api/") {
        // Its errors have no type, so in a stream the server's fault cannot be told from the client's.
        assert!(!response.status().is_server_error(), "{text}");
        let lines = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
        assert!(response.status().is_success() || lines[0]["error"].is_string(), "{text}");
    } else if !response.status().is_success() {
        let is_missing = path.starts_with("/v1/messages") && response.status() == 404;
        let kind = if is_missing { "not_found_error" } else { "invalid_request_error" };
        assert_eq!(text.parse::<Value>().unwrap()["error"]["type"], kind);
    }
    response.status().is_success().then_some(text)
}

#[test]
fn every_seed_is_accepted_and_half_of_one_does_no_harm() {
    for Target { name, seeds, run } in TARGETS {
        for seed in seeds() {
            assert!(run(&seed), "{name}: {}", String::from_utf8_lossy(&seed));
            run(&seed[..seed.len() / 2]);
        }
    }
}
