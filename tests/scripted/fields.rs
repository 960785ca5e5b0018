//! Every sampling field, on both routes, streamed and not, changes the result as documented.

use std::collections::BTreeSet;
use std::sync::Arc;

use sconce::internal::controls;
use serde_json::{Value, json};

use crate::model::{EOS, id, letters};
use crate::server::Setup;
use crate::support::{CHAT, COMPLETIONS, Reply, user, with};

/// The part of a reply that a row looks at.
type View = fn(&Reply) -> String;

const TEXT: View =
    |reply| reply.choices.iter().map(|choice| choice.text.as_str()).collect::<Vec<_>>().join("|");
/// The letters that were drawn once the first few tokens were past.
const DRAWN: View =
    |reply| reply.choices[0].text.chars().skip(8).collect::<BTreeSet<_>>().into_iter().collect();
const LABELS: View = |reply| reply.choices[0].labels[0].clone();

struct Row {
    field: &'static str,
    value: Value,
    others: Value,
    view: View,
    without: &'static str,
    with: &'static str,
}

/// The model always gives `a` to `d` the logits 2, 1, 0 and -1. The prompt is `aaab`.
#[rustfmt::skip]
fn rows() -> Vec<Row> {
    let row = |field, value, others: &Value, view, without, with| Row { field, value, others: others.clone(), view, without, with };
    let greedy = &json!({"temperature": 0, "max_tokens": 6});
    let greedy_with = |more| with(greedy, more);
    let random = &json!({"seed": 1, "max_tokens": 300});
    let random_with = |more| with(random, more);
    let ending = &greedy_with(json!({"logit_bias": {EOS.to_string(): 100}}));
    let beams = &greedy_with(json!({"max_tokens": 2, "n": 2}));
    vec![
        row("temperature", json!(0.05), random, DRAWN, "abcd", "a"),
        row("top_p", json!(0.7), random, DRAWN, "abcd", "ab"),
        row("top_k", json!(3), random, DRAWN, "abcd", "abc"),
        row("min_p", json!(0.2), random, DRAWN, "abcd", "ab"),
        row("lambda_decay", json!(0.9), random, DRAWN, "abcd", "a"),
        row("omega_bound", json!(0.7), &random_with(json!({"lambda_decay": 0.5})), DRAWN, "a", "ab"),
        row("repetition_penalty", json!(4), &greedy_with(json!({"logit_bias": {"99": 0.9}})), TEXT, "aaaaaa", "caaaaa"),
        row("frequency_penalty", json!(0.6), greedy, TEXT, "aaaaaa", "aababa"),
        row("presence_penalty", json!(1.5), greedy, TEXT, "aaaaaa", "abaaaa"),
        // At this temperature, a penalty that came before it would be a hundred times as strong.
        row("alpha_frequency", json!(60), &greedy_with(json!({"temperature": 0.01, "seed": 1})), TEXT, "aaaaaa", "aababa"),
        row("alpha_presence", json!(150), &greedy_with(json!({"temperature": 0.01, "seed": 1})), TEXT, "aaaaaa", "abaaaa"),
        row("alpha_frequency_src", json!(0.9), greedy, TEXT, "aaaaaa", "bbbbbb"),
        row("alpha_presence_src", json!(2.5), greedy, TEXT, "aaaaaa", "cccccc"),
        row("alpha_src_penalty_end_idx", json!(3), &greedy_with(json!({"alpha_presence_src": 2.5})), TEXT, "cccccc", "bbbbbb"),
        // The 270 other tokens have -50, which makes the deviation about 6.
        row("top_n_sigma", json!(0.25), random, DRAWN, "abcd", "ab"),
        // The expected logit is 1.49, which `b` is nearest to.
        row("typical_p", json!(0.2), random, DRAWN, "abcd", "b"),
        row("xtc_probability", json!(1), random, DRAWN, "abcd", "bcd"),
        row("xtc_threshold", json!(0.05), &random_with(json!({"xtc_probability": 1})), DRAWN, "bcd", "cd"),
        row("dry_multiplier", json!(0.8), greedy, TEXT, "aaaaaa", "aaaaac"),
        row("dry_base", json!(1), &greedy_with(json!({"dry_multiplier": 0.8})), TEXT, "aaaaac", "aaaaaa"),
        row("dry_allowed_length", json!(3), &greedy_with(json!({"dry_multiplier": 5})), TEXT, "aacaad", "aaaaca"),
        row("dry_penalty_last_n", json!(3), &greedy_with(json!({"dry_multiplier": 5})), TEXT, "aacaad", "aaabaa"),
        row("dry_sequence_breakers", json!(["a"]), &greedy_with(json!({"dry_multiplier": 5})), TEXT, "aacaad", "aaaaaa"),
        row("logit_bias", json!({"100": 3.5}), greedy, TEXT, "aaaaaa", "dddddd"),
        row("allowed_token_ids", json!([id("d"), id("c")]), greedy, TEXT, "aaaaaa", "cccccc"),
        row("bad_words", json!(["aa", "b"]), greedy, TEXT, "aaaaaa", "acacac"),
        row("banned_strings", json!(["AAA"]), greedy, TEXT, "aaaaaa", "bbbbaa"),
        row("on_loop", json!("stop"), &greedy_with(json!({"max_tokens": 400})), |reply| reply.choices[0].stop_reason.to_string(), "null", "\"loop\""),
        row("logits_processors", json!([{"qualname": "no_repeat_ngram", "args": [3]}]), greedy, TEXT, "aaaaaa", "aacaad"),
        row("vllm_xargs", json!({"multiplier": 0}), &greedy_with(json!({"logits_processors": ["dry"]})), TEXT, "aaaaac", "aaaaaa"),
        row("n", json!(3), greedy, TEXT, "aaaaaa", "aaaaaa|aaaaaa|aaaaaa"),
        row("use_beam_search", json!(true), beams, TEXT, "aa|aa", "aa|ab"),
        row("length_penalty", json!(0), &with(beams, json!({"use_beam_search": true, "max_tokens": 3, "stop": "b"})), TEXT, "aaa|aa", "aaa|"),
        row("max_tokens", json!(2), &json!({"temperature": 0, "stop": "aaaa", "include_stop_str_in_output": true}), TEXT, "aaaa", "aa"),
        row("max_new_tokens", json!(2), &json!({"temperature": 0, "stop": "aaaa", "include_stop_str_in_output": true}), TEXT, "aaaa", "aa"),
        row("min_tokens", json!(3), ending, TEXT, "", "aaa"),
        row("min_new_tokens", json!(3), ending, TEXT, "", "aaa"),
        row("truncate_prompt_tokens", json!(1), &greedy_with(json!({"alpha_presence_src": 2.5})), TEXT, "cccccc", "aaaaaa"),
        row("stop", json!("ba"), &greedy_with(json!({"frequency_penalty": 0.6})), TEXT, "aababa", "aa"),
        row("stop_token_ids", json!([id("b")]), &greedy_with(json!({"frequency_penalty": 0.6})), TEXT, "aababa", "aa"),
        row("include_stop_str_in_output", json!(true), &greedy_with(json!({"stop": "aa"})), TEXT, "", "aa"),
        row("ignore_eos", json!(true), ending, |reply| reply.usage["completion_tokens"].to_string(), "1", "6"),
        row("skip_special_tokens", json!(false), &with(ending, json!({"ignore_eos": true, "max_tokens": 2})), TEXT, "", "<eos><eos>"),
        row("prompt_logprobs", json!(0), greedy, |reply| reply.choices[0].prompt_logprobs[3]["98"]["rank"].to_string(), "null", "2"),
        row("return_tokens_as_token_ids", json!(true), &greedy_with(json!({"logprobs": true})), LABELS, "a", "token_id:97"),
        row("return_token_ids", json!(true), beams, |reply| format!("{:?}", reply.choices[1].token_ids), "[]", "[97, 97]"),
        row("logprobs", json!(true), beams, |reply| format!("{:.4?}", reply.choices[0].logprobs), "[]", "[Some(-0.4402), Some(-0.4402)]"),
    ]
}

/// These need a second request, or another model: see below, `reasoning.rs` and `healing.rs`.
const ELSEWHERE: [&str; 4] = ["seed", "thinking_budget", "thinking_budget_message", "token_healing"];

#[test]
fn every_field_has_a_row() {
    let rows: Vec<_> = rows().iter().map(|row| row.field).chain(ELSEWHERE).collect();
    let fields = controls();
    let fields =
        Vec::from_iter(fields.keys().map(String::as_str).chain(["max_new_tokens", "min_new_tokens"]));
    assert!(fields.len() > 30);
    assert_eq!(fields.into_iter().filter(|field| !rows.contains(field)).collect::<Vec<_>>(), [""; 0]);
}

/// Runs `check` with a way to send fields to each route, streamed and not.
fn on_every_route(check: impl Fn(&dyn Fn(&Value) -> Reply, bool)) {
    let server = Setup::new(letters()).template("{{ messages[0].content }}").start();
    for (route, prompt) in [(COMPLETIONS, json!({"prompt": "aaab"})), (CHAT, user("aaab"))] {
        for stream in [false, true] {
            let send = |fields: &Value| {
                let mut body = with(&with(&prompt, json!({"stream": stream})), fields.clone());
                if route == COMPLETIONS && body["logprobs"] == true {
                    body["logprobs"] = json!(0);
                }
                server.generate(route, &body)
            };
            check(&send, stream);
        }
    }
}

#[test]
fn every_field_takes_effect() {
    on_every_route(|send, stream| {
        for row in rows() {
            let fields = with(&row.others, json!({row.field: row.value}));
            // Beams cannot be streamed; `errors` shows that this is refused.
            if !(stream && fields["use_beam_search"] == true) {
                assert_eq!(
                    [&row.others, &fields].map(|fields| (row.view)(&send(fields))),
                    [row.without, row.with],
                    "{}",
                    row.field
                );
            }
        }
    });
}

/// The row for `seed`, whose effect shows only between requests.
#[test]
fn a_seed_repeats_its_samples_and_choice_i_has_seed_plus_i() {
    on_every_route(|send, _| {
        let texts = |fields| {
            Vec::from_iter(
                send(&with(&json!({"max_tokens": 80}), fields)).choices.into_iter().map(|choice| choice.text),
            )
        };
        let pair = texts(json!({"seed": i64::MAX, "n": 2}));
        assert_ne!(pair[0], pair[1]);
        assert_eq!(pair, [texts(json!({"seed": i64::MAX})), texts(json!({"seed": i64::MIN}))].concat());
        let unseeded =
            [json!({"n": 2}), json!({"n": 2}), json!({"seed": -1}), json!({"seed": -1})].map(texts).concat();
        assert_eq!(unseeded.iter().collect::<BTreeSet<_>>().len(), 6);
    });
}

#[test]
fn the_generation_config_gives_defaults_that_a_request_overrides() {
    for (defaults, neutral, expected) in [
        (json!({"temperature": 0.05}), json!({"temperature": 1}), "a"),
        (json!({"top_p": 0.7}), json!({"top_p": 1}), "ab"),
        (json!({"top_k": 3.0}), json!({"top_k": -1}), "abc"),
        (json!({"min_p": 0.2}), json!({"min_p": 0}), "ab"),
        (json!({"repetition_penalty": 0.05}), json!({"repetition_penalty": 1}), "a"),
    ] {
        let server =
            Setup::new(letters()).file("generation_config.json", format!("\u{FEFF}{defaults}\r\n")).start();
        let request = json!({"prompt": "a", "seed": 1, "max_tokens": 300});
        assert_eq!(DRAWN(&server.generate(COMPLETIONS, &request)), expected, "{defaults}");
        assert_eq!(DRAWN(&server.generate(COMPLETIONS, &with(&request, neutral))), "abcd", "{defaults}");
    }
}

#[test]
fn ids_that_the_tokenizer_lacks_are_never_sampled() {
    let server = Setup::new(Arc::new(|_| crate::model::row([(299, 50.0), (id("a"), 0.0)]))).start();
    let choice = server.complete(json!({"max_tokens": 3, "temperature": 1, "seed": 1, "logprobs": 1}));
    assert_eq!((choice.text.as_str(), choice.logprobs[0]), ("aaa", Some(0.0)));
}

#[test]
fn the_bare_route_answers_a_metaseq_request() {
    let server = Setup::new(Arc::new(|_| crate::model::row([(EOS, 20.0), (id("a"), 1.0)]))).start();
    let body = r#"{"prompt":["Q: What is new?\nA:"],"min_tokens":32,"max_tokens":32,"alpha_presence":0.5,"alpha_frequency":0.5,"lambda_decay":0.9}"#;
    let choice =
        &server.send("/completions", &[("Authorization", "Bearer x")], body.as_bytes()).json()["choices"][0];
    assert_eq!(
        (choice["logprobs"]["tokens"].as_array().unwrap().len(), &choice["finish_reason"]),
        (32, &json!("length"))
    );
}
