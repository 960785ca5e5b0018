//! `--kv-cache-dtype int8`, and attention to a shared prefix with either type of cache.

use sconce::internal::Level;
use serde_json::json;

use crate::beams::assert_beams_score_as_alone;
use crate::process::{SMOLLM2, Server, fails, sconce};
use crate::support::{COMPLETIONS, with};

const INT8: [&str; 2] = ["--kv-cache-dtype", "int8"];

#[test]
fn int8_holds_nearly_twice_the_tokens_and_has_its_own_fingerprint() {
    let fingerprints = [("auto", 4096), ("int8", 7936)].map(|(dtype, tokens)| {
        let server = Server::start(SMOLLM2, &["--kv-cache-dtype", dtype, "--kv-cache-size", "93MiB"]);
        assert!(server.log().contains(&format!("({tokens} tokens)")), "{}", server.log());
        let reply = server.post(COMPLETIONS, &json!({"prompt": "Привет, 世界", "max_tokens": 1})).json();
        reply["system_fingerprint"].as_str().unwrap().to_owned()
    });
    assert_ne!(fingerprints[0], fingerprints[1]);
}

#[test]
fn int8_is_refused_by_name_where_the_kernels_lack_it() {
    for other in [["--kernels", "portable"], ["--device", "cuda"]] {
        fails(
            sconce(&["serve", SMOLLM2, "--port", "0"]).args(INT8).args(other),
            &[&INT8.join(" "), &other.join(" ")],
        );
    }
    fails(sconce(&["selftest"]).args(INT8), &["--kv-cache-dtype needs a model"]);
}

/// Longer than a segment of attention, and not a whole number of blocks.
fn long_prompt() -> Vec<u32> {
    Vec::from_iter((0..300).map(|index| 1000 + 97 * index))
}

/// A server for each level that this CPU has and each type of cache, one at a time, with its name.
fn servers() -> impl Iterator<Item = (Server, String)> {
    Level::available().into_iter().flat_map(|level| {
        ["auto", "int8"].into_iter().map(move |dtype| {
            let flags = ["--kernels", &level.to_string(), "--kv-cache-dtype", dtype];
            (Server::start(SMOLLM2, &flags), flags.join(" "))
        })
    })
}

#[test]
fn beams_that_share_a_long_prompt_have_the_logprobs_that_each_has_alone() {
    for (server, name) in servers() {
        assert_beams_score_as_alone(&server, &long_prompt(), 7, 8, &name);
    }
}

#[test]
fn choices_that_share_a_long_prompt_are_what_each_is_alone() {
    let request = json!({"prompt": long_prompt(), "max_tokens": 8, "ignore_eos": true, "logprobs": 2});
    for (server, name) in servers() {
        let together = server.generate(COMPLETIONS, &with(&request, json!({"n": 7, "seed": 10}))).choices;
        assert_eq!(together.len(), 7);
        for (choice, seed) in together.iter().zip(10..) {
            let alone = server.generate(COMPLETIONS, &with(&request, json!({"seed": seed}))).choices;
            assert_eq!(*choice, alone[0], "{name}, seed {seed}");
        }
    }
}
