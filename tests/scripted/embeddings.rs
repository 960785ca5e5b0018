//! `prompt_embeds`, from files that torch wrote.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use serde_json::json;

use crate::model::{digest, letters};
use crate::server::Server;
use crate::support::{COMPLETIONS, fixture, fixture_json, seeded, with};

fn file(name: &str) -> Vec<u8> {
    std::fs::read(fixture(&format!("embeds/{name}"))).unwrap()
}

fn encoded(name: &str) -> String {
    BASE64_STANDARD.encode(file(name))
}

#[test]
fn each_file_reaches_the_model_exactly_or_is_refused() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let server = Server::start({
        let seen = Arc::clone(&seen);
        Arc::new(move |history| {
            *seen.lock().unwrap() = history.to_vec();
            letters()(history)
        })
    });
    for (name, expected) in fixture_json("embeds/expected.json").as_object().unwrap() {
        let response = server.post(COMPLETIONS, &json!({"prompt_embeds": encoded(name), "max_tokens": 1}));
        let words = match expected["error"].as_str() {
            Some("not a float type" | "sparse") => "is not allowed",
            Some("not finite") => "NaN or infinity",
            Some("wrong shape") => "shape must be",
            Some("not a tensor") => "one dense tensor",
            Some(words) => words,
            None => {
                let values: Vec<f32> = serde_json::from_value(expected["values"].clone()).unwrap();
                assert_eq!(response.json()["usage"]["prompt_tokens"], 3, "{name}");
                assert_eq!(*seen.lock().unwrap(), values.chunks(8).map(digest).collect::<Vec<_>>(), "{name}");
                continue;
            }
        };
        response.refuses("prompt_embeds", words);
    }
}

#[test]
fn embedded_prompts_come_first_and_have_no_tokens_to_penalise() {
    let server = Server::start(letters());
    let fields = json!({"prompt_embeds": [encoded("f32.pt")], "max_tokens": 2, "temperature": 0, "alpha_presence_src": 5, "n": 2});
    let texts = |more| {
        Vec::from_iter(
            server.both_ways(COMPLETIONS, &with(&fields, more)).into_iter().map(|choice| choice.text),
        )
    };
    assert_eq!(texts(json!({"prompt": "a"})), ["aa", "aa", "bb", "bb"]);
    assert_eq!(texts(json!({"prompt": "", "logit_bias": {"0": 54}})), ["\0\0", "\0\0"]);
    for (conflict, param) in [
        (json!({"echo": true}), "echo"),
        (json!({"prompt_logprobs": 0}), "prompt_logprobs"),
        (json!({"use_beam_search": true}), "prompt_embeds"),
        (json!({"suffix": "a"}), "suffix"),
    ] {
        server.post(COMPLETIONS, &with(&fields, conflict)).refuses(param, "cannot be used");
    }
}

#[test]
fn a_pickle_that_names_other_code_or_reaches_too_far_is_refused() {
    let server = Server::start(letters());
    for (from, to, words) in [
        (
            &b"collections\nOrderedDict"[..],
            &b"subprocess\ncheck_output"[..],
            "subprocess.check_output is not allowed",
        ),
        (b"K\x03K\x08\x86", b"K\x04K\x08\x86", "past its storage"),
        (b"K\x03K\x08\x86", b"K\x04K\x06\x86", "hidden size must be 8, not 6"),
        (b"little", b"big   ", "big-endian"),
    ] {
        let mut file = file("f32.pt");
        let at = file.windows(from.len()).position(|window| window == from).unwrap();
        file[at..at + from.len()].copy_from_slice(to);
        server
            .post(COMPLETIONS, &json!({"prompt_embeds": BASE64_STANDARD.encode(file)}))
            .refuses("prompt_embeds", words);
    }
}

#[test]
fn a_damaged_file_never_faults_the_server() {
    let (server, original) = (Server::start(letters()), file("f32.pt"));
    proptest!(seeded(400), |(damage in prop::collection::vec((prop_oneof![0..260usize, 0..original.len()], any::<u8>()), 1..4))| {
        let mut file = original.clone();
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        let response = server.post(COMPLETIONS, &json!({"prompt_embeds": BASE64_STANDARD.encode(file), "max_tokens": 1}));
        prop_assert!([200, 400].contains(&response.status), "{}", response.text);
    });
}
