//! A seeded request gives the same bits whatever else happens, on every level that this CPU has.

use sconce::internal::Level;
use serde_json::{Value, json};

use crate::process::{SMOLLM2, Server};
use crate::support::{COMPLETIONS, Reply, eventually, with};

const PROMPT: &str = "The lighthouse keeper counted the steps each night on the way up, and each night there was one \
    more than before. By the end of the winter she had written to the harbour office twice, and";

fn request() -> Value {
    json!({"prompt": PROMPT, "max_tokens": 30, "ignore_eos": true, "seed": 7, "top_p": 0.95, "frequency_penalty": 0.3, "logprobs": 3})
}

fn cached_tokens(reply: &Reply) -> &Value {
    &reply.usage["prompt_tokens_details"]["cached_tokens"]
}

#[test]
fn a_seeded_request_is_the_same_in_every_circumstance() {
    check_every_level(&[]);
}

#[test]
fn a_seeded_request_repeats_with_8_bit_weights() {
    check_every_level(&["--quantize", "q8"]);
}

#[test]
fn a_seeded_request_repeats_with_4_bit_weights() {
    check_every_level(&["--quantize", "q4"]);
}

#[test]
fn a_seeded_request_repeats_with_an_8_bit_cache() {
    check_every_level(&["--kv-cache-dtype", "int8"]);
}

/// Sends the request alone, from the cache, in a crowd, in other steps and preempted, to servers with these flags.
fn check_every_level(rounding: &[&str]) {
    for level in Level::available().iter().map(Level::to_string) {
        println!("{level}");
        let start =
            |flags: &[&str]| Server::start(SMOLLM2, &[&["--kernels", &level], rounding, flags].concat());
        let server = start(&["--threads", "2"]);
        assert!(server.log().contains(&format!("kernels: {level},")), "{}", server.log());
        let (alone, warm) =
            (server.generate(COMPLETIONS, &request()), server.generate(COMPLETIONS, &request()));
        assert_eq!([cached_tokens(&alone), cached_tokens(&warm)], [0, 32]);
        assert_eq!(warm.choices, alone.choices, "{level}, warm");

        std::thread::scope(|scope| {
            for client in 1..16 {
                let body =
                    json!({"prompt": &PROMPT[..3 * client], "max_tokens": 2 * client, "ignore_eos": true});
                let server = &server;
                scope.spawn(move || server.generate(COMPLETIONS, &body));
            }
            let crowded = server.generate(COMPLETIONS, &with(&request(), json!({"cache_salt": "cold"})));
            assert_eq!(crowded.choices, alone.choices, "{level}, in a crowd");
        });

        for flags in [
            ["--threads", "1", "--max-num-batched-tokens", "1"],
            ["--threads", "3", "--max-num-batched-tokens", "7"],
        ] {
            assert_eq!(
                start(&flags).generate(COMPLETIONS, &request()).choices,
                alone.choices,
                "{level}, {flags:?}"
            );
        }

        // Four blocks: the choices share the first and need two more each, so the last is preempted.
        let cramped = start(&["--kv-cache-size", if rounding.contains(&"int8") { "1.6MB" } else { "3.1MB" }]);
        let choices = cramped.generate(COMPLETIONS, &with(&request(), json!({"n": 3, "seed": 5}))).choices;
        eventually(|| cramped.log().contains("preempting"));
        assert_eq!(choices[2], alone.choices[0], "{level}, preempted");
    }
}

#[test]
fn speculation_never_changes_a_token_or_a_logprob() {
    let echoing = json!({"prompt": format!("{PROMPT}\n\n{PROMPT}\n\nThe")});
    let requests = [
        json!({"temperature": 0, "frequency_penalty": 0}),
        json!({"temperature": 0.7, "n": 2, "repetition_penalty": 1.05}),
        json!({"temperature": 0.7, "guided_regex": "[a-z ]{30} up, and [a-z ]+"}),
    ];
    for level in Level::available().iter().map(Level::to_string) {
        let replies = |flags: [&str; 2]| {
            let server = Server::start(SMOLLM2, [["--kernels", &level], flags].as_flattened());
            requests.clone().map(|fields| {
                server.generate(COMPLETIONS, &with(&with(&request(), echoing.clone()), fields)).choices
            })
        };
        let plain = replies(["--speculate", "off"]);
        assert!(plain[0][0].text.starts_with(" lighthouse keeper counted"), "drafts must have had a chance");
        assert_eq!(replies(["--speculate", "ngram"]), plain, "{level}");
        assert_eq!(replies(["--draft-model", SMOLLM2]), plain, "{level}");
    }
}
