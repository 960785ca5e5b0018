//! The seed that a reply reports gives that reply again.

use std::collections::BTreeSet;

use sconce::Request;
use serde_json::{Value, json};

use crate::model::noisy;
use crate::server::Server;
use crate::support::{CHAT, COMPLETIONS, user, with};

/// Every value under one of these keys, at any depth.
fn gather(value: &Value, keys: &[&str], found: &mut Vec<Value>) {
    for (key, member) in value.as_object().into_iter().flatten() {
        found.extend(keys.contains(&key.as_str()).then(|| member.clone()));
        gather(member, keys, found);
    }
    value.as_array().into_iter().flatten().for_each(|item| gather(item, keys, found));
}

/// The one seed of a reply or a stream, and what it says.
fn outcome(server: &Server, path: &str, body: &Value) -> (Value, Vec<Value>) {
    let text = server.post(path, body).text;
    let objects: Value =
        text.lines().filter_map(|line| line.trim_start_matches("data: ").parse::<Value>().ok()).collect();
    let first = &objects[0];
    let seed = [first, &first["response"], &first["message"]].into_iter().find_map(|top| top.get("seed"));
    let (seed, mut seeds, mut said) = (seed.unwrap_or_else(|| panic!("{text}")), Vec::new(), Vec::new());
    gather(&objects, &["seed"], &mut seeds);
    assert!(seeds.iter().all(|other| other == seed), "{text}");
    assert!(text.contains("\"system_fingerprint\":\""), "{text}");
    gather(&objects, &["text", "content", "response", "logprobs"], &mut said);
    said.retain(|value| !value.to_string().contains("\"id\""));
    (seed.clone(), said)
}

#[test]
fn every_dialect_reports_a_seed_that_replays_it_after_a_trip_through_floats() {
    let server = Server::start(noisy(&["abcdef"]));
    for (path, body) in [
        (COMPLETIONS, json!({"prompt": "雨", "logprobs": 1})),
        (CHAT, with(&user("雨"), json!({"logprobs": true, "seed": -1, "xtc_probability": 0.5}))),
        ("/v1/responses", json!({"input": "雨"})),
        ("/v1/messages", user("雨")),
        ("/api/chat", user("雨")),
        ("/api/generate", json!({"prompt": "雨"})),
    ] {
        for stream in [false, true] {
            let body = with(&body, json!({"max_tokens": 40, "stream": stream}));
            let (first, other) = (outcome(&server, path, &body), outcome(&server, path, &body));
            assert!(first.0 != other.0 && first.1 != other.1, "{path}");
            let printed: f64 = format!("{:.13e}", first.0.as_f64().unwrap()).parse().unwrap();
            assert_eq!(
                outcome(&server, path, &with(&body, json!({"seed": printed as i64}))),
                first,
                "{path}"
            );
            assert_eq!(outcome(&server, path, &with(&body, json!({"seed": i64::MIN}))).0, i64::MIN);
        }
    }
}

#[test]
fn equal_prompts_with_no_seed_get_different_replies_that_all_replay() {
    let server = Server::start(noisy(&["abcdef"]));
    let body = json!({"prompt": ["a", "a", "b"], "n": 2, "max_tokens": 40, "logprobs": 1});
    let first = server.post(COMPLETIONS, &body).json();
    let again = with(&body, json!({"seed": first["seed"]}));
    assert_eq!(server.post(COMPLETIONS, &again).json()["choices"], first["choices"]);
    let texts = |body: &Value| {
        Vec::from_iter(server.both_ways(COMPLETIONS, body).into_iter().map(|choice| choice.text))
    };
    let all = texts(&again);
    assert_eq!(BTreeSet::from_iter(&all).len(), 6);
    let alone = json!({"prompt": "b", "n": 1, "seed": first["seed"].as_i64().unwrap() + 5});
    assert_eq!(texts(&with(&body, alone)), all[5..]);

    let own = texts(&with(&body, json!({"seed": 7})));
    assert_eq!(own[..2], own[2..4]);
}

#[test]
fn the_library_reports_it_too() {
    let server = Server::start(noisy(&["abcdef"]));
    let (model, mut request) = (server.library(), Request::text("a"));
    let first = model.generate(request.clone()).unwrap();
    assert_ne!(model.stream(request.clone()).unwrap().seed(), first.seed);
    request.output.seed = Some(first.seed);
    assert_eq!(model.generate(request).unwrap().choices, first.choices);
}
