//! The registry, and the processors that come with it.

use std::sync::Arc;

use sconce::{History, LogitsProcessor};
use serde_json::{Value, json};

use crate::model::{EOS, id, letters, row, spoken};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, with};

/// Sets one logit.
#[derive(Clone)]
struct Set(usize, f32);

impl LogitsProcessor for Set {
    fn apply(&mut self, logits: &mut [f32], _: History) {
        logits[self.0] = self.1;
    }
}

fn server() -> Server {
    let mut setup = Setup::new(letters());
    setup.registry.register("set", |args| {
        Ok(Set(args.required("token")?, args.optional("logit")?.unwrap_or(f32::INFINITY)))
    });
    setup.start()
}

fn set(token: &str, logit: f32) -> Value {
    json!({"qualname": "set", "args": [id(token)], "kwargs": {"logit": logit}})
}

#[test]
fn processors_run_in_order_and_cannot_lift_a_ban() {
    let server = server();
    let text = |fields| server.complete(with(&json!({"max_tokens": 2}), fields)).text;
    assert_eq!(text(json!({"logits_processors": [set("d", -9.0), set("d", 9.0)]})), "dd");
    assert_eq!(text(json!({"logits_processors": [set("d", 9.0), set("d", -9.0)]})), "aa");
    assert_eq!(text(json!({"logits_processors": [set("d", 9.0)], "bad_words": ["d"]})), "aa");
    assert_eq!(
        text(json!({"logits_processors": [{"qualname": "no_repeat_ngram", "args": [1]}, set("d", 9.0)]})),
        "da"
    );
    assert_eq!(
        text(json!({"logits_processors": ["set"], "vllm_xargs": {"token": 122}, "temperature": 1})),
        "zz"
    );
}

#[test]
fn bad_arguments_are_refused_and_unread_ones_reported() {
    let server = server();
    let post = |fields| server.post(COMPLETIONS, &with(&json!({"prompt": "a"}), fields));
    for (processor, words) in [
        (json!("os.system"), "dry, no_repeat_ngram, set, thinking_budget"),
        (json!("set"), "`token` is required"),
        (json!({"qualname": "set", "args": ["a"]}), "`token`: invalid type"),
        (json!({"qualname": "set", "args": [1, 2, 3]}), "1 too many"),
        (json!({"qualname": "set", "args": [1], "kwargs": {"token": 1}}), "both args and kwargs"),
        (json!({"qualname": "dry", "kwargs": {"bass": 2}}), "bass"),
        (json!({"qualname": "dry", "kwargs": {"base": 0.5}}), "`base`"),
        (json!({"qualname": "no_repeat_ngram", "args": [0]}), "from 1 to 256"),
        (json!(7), "a name or"),
    ] {
        post(json!({"logits_processors": [processor]})).refuses("logits_processors", words);
    }
    let response = post(json!({"logits_processors": ["dry"], "vllm_xargs": {"base": 2, "bass": 2}}));
    assert_eq!(response.header("x-sconce-ignored"), Some("vllm_xargs.bass"));
}

#[test]
fn a_processor_that_panics_fails_its_own_request_alone() {
    let server = server();
    let body = json!({"prompt": "a", "max_tokens": 900, "temperature": 0});
    let broken = with(&body, json!({"logits_processors": [{"qualname": "set", "args": [9999]}]}));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| server.generate(COMPLETIONS, &body));
        assert!(
            server.post(COMPLETIONS, &broken).error(500)["message"]
                .as_str()
                .unwrap()
                .contains("out of bounds")
        );
        let chunks = server.post(COMPLETIONS, &with(&broken, json!({"stream": true}))).chunks();
        assert_eq!((chunks.len(), &chunks[0]["error"]["type"]), (1, &json!("server_error")));
        assert_eq!(other.join().unwrap().choices[0].text, "a".repeat(900));
    });
    assert_eq!(server.get("/health").status, 200);
}

#[test]
fn dry_grows_with_the_repeat_and_stops_at_breakers() {
    let server = server();
    let next = |prompt: &str, kwargs| {
        server.complete(json!({"prompt": prompt, "max_tokens": 1, "logits_processors": [{"qualname": "dry", "kwargs": kwargs}]})).text
    };
    // `a` leads by 1. A repeat of two costs 0.8, and one of three 0.8 × 1.75.
    assert_eq!(
        [next("-xya+xy", json!({})), next("wxya+wxy", json!({})), next("w:ya+w:y", json!({}))],
        ["a", "b", "a"]
    );
    assert_eq!(next("w:ya+w:y", json!({"sequence_breakers": []})), "b");
    assert_eq!(next("wxya+wxy", json!({"allowed_length": 3})), "a");
}

#[test]
fn a_thinking_budget_closes_the_reasoning_and_then_lets_go() {
    // Thinks for ever, and answers once something has closed the thought.
    let thinker = |opener: Vec<u32>, closer: Vec<u32>| -> crate::model::Script {
        Arc::new(move |history| {
            let said = spoken(history);
            let next = opener.get(said.len()).copied().unwrap_or(if said.ends_with(&closer) {
                33
            } else if said.ends_with(&[33]) {
                EOS
            } else {
                109
            });
            row([(next, 9.0)])
        })
    };
    let fields =
        json!({"logits_processors": ["thinking_budget"], "vllm_xargs": {"budget": 3}, "max_tokens": 40});
    let tokens = || thinker(vec![id("<think>")], vec![id("</think>")]);
    let bytes = |text: &str| text.bytes().map(u32::from).collect();
    let spelled = Setup::new(thinker(bytes("<think>"), bytes("</think>"))).file(
        "tokenizer.json",
        crate::support::tokenizer_json(&crate::model::WORDS, &crate::model::SPECIAL, &[]),
    );
    for setup in [Setup::new(tokens()), Setup::new(tokens()).template("<|bot|><think>"), spelled] {
        let choice = setup.start().chat(fields.clone());
        assert_eq!((choice.reasoning.as_str(), choice.text.as_str()), ("mmm", "!"));
    }
}
