//! The samplers that come from llama.cpp. `fields` has a row for each field.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::families::{CITIES, FAMILIES, assert_calls, each_of, tools};
use crate::model::{Script, id, letters, noisy, row, wants};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, with};

fn text(server: &Server, fields: Value) -> String {
    server.generate(COMPLETIONS, &with(&json!({"prompt": "~", "seed": 1}), fields)).choices.remove(0).text
}

#[test]
fn off_values_change_no_bit_and_are_not_named_as_ignored() {
    let server = Server::start(noisy(&["abcdef"]));
    let plain = json!({"prompt": "abab", "seed": 5, "max_tokens": 100, "temperature": 3, "top_p": 0.8, "min_p": 0.5, "logprobs": 1});
    let expected = server.post(COMPLETIONS, &plain).json()["choices"].take();
    for off in [
        json!({"top_n_sigma": -1, "typical_p": 1, "xtc_probability": 0, "xtc_threshold": 0.1, "dry_multiplier": 0, "dry_base": 0}),
        json!({"top_n_sigma": 0, "xtc_probability": 1, "xtc_threshold": 0.51, "dry_multiplier": 9, "dry_penalty_last_n": 0}),
    ] {
        let response = server.post(COMPLETIONS, &with(&plain, off));
        assert_eq!((&response.json()["choices"], response.header("x-sconce-ignored")), (&expected, None));
    }
}

#[test]
fn the_filters_see_the_model_at_temperature_1_and_the_draw_does_not() {
    let server = Server::start(letters());
    // At temperature 1, `a` to `d` have 64%, 24%, 9% and 3%.
    for (fields, shares) in [
        (json!({"top_n_sigma": 0.25, "temperature": 100}), [0.5, 0.5, 0.0, 0.0]),
        (json!({"top_n_sigma": 1, "top_p": 0.9, "temperature": 100}), [0.33, 0.33, 0.33, 0.0]),
        (json!({"xtc_probability": 1, "min_p": 0.1, "temperature": 100}), [0.0, 0.5, 0.5, 0.0]),
        // A coin that went with the draw's own roll would give other shares.
        (json!({"xtc_probability": 0.5}), [0.32, 0.45, 0.17, 0.06]),
        (json!({"xtc_probability": 0.3, "temperature": 0}), [0.7, 0.3, 0.0, 0.0]),
        (json!({"typical_p": 0.2, "temperature": 0}), [0.0, 1.0, 0.0, 0.0]),
    ] {
        let body = with(&fields, json!({"prompt": "~", "seed": 1, "n": 8, "max_tokens": 250}));
        let all = String::from_iter(
            server.generate(COMPLETIONS, &body).choices.into_iter().map(|choice| choice.text),
        );
        for (letter, share) in "abcd".chars().zip(shares) {
            let seen = all.matches(letter).count() as f64 / 2000.0;
            assert!(
                (seen - share).abs() < 0.035 && (seen == 0.0) == (share == 0.0),
                "{fields}: {letter} has {seen}"
            );
        }
    }
}

#[test]
fn each_choice_tosses_its_own_coin_from_its_first_token_on() {
    let server = Server::start(letters());
    let fields =
        json!({"prompt": "~", "xtc_probability": 0.5, "temperature": 0, "max_tokens": 9, "seed": 10});
    let together = server.both_ways(COMPLETIONS, &with(&fields, json!({"n": 8})));
    let alone = Vec::from_iter((10..18).map(|seed| text(&server, with(&fields, json!({"seed": seed})))));
    assert_eq!(Vec::from_iter(together.into_iter().map(|choice| choice.text)), alone);
    assert!(['a', 'b'].iter().all(|&first| alone.iter().any(|text| text.starts_with(first))), "{alone:?}");
}

/// As `script`, with `rival` always a close second.
fn tempted(script: Script, rival: &'static str) -> Script {
    Arc::new(move |history| {
        let mut logits = script(history);
        logits[id(rival) as usize] = logits.iter().copied().fold(0.0, f32::max) - 1.0;
        logits
    })
}

#[test]
fn xtc_acts_on_free_text_and_leaves_answers_and_calls_alone() {
    let xtc = json!({"xtc_probability": 1, "temperature": 0, "max_tokens": 200});
    let start = |text: &str| {
        let setup = Setup::new(tempted(wants(&crate::model::tokenizer(), text), "x"));
        setup.template("{# <think></think> #}<|bot|>").flags(&["--tool-call-parser", "hermes"]).start()
    };
    let quoted = start("\"雨 y\"");
    for constraint in
        [json!({"guided_json": {"type": "string"}}), json!({"guided_choice": ["x", "\"雨 y\""]})]
    {
        assert_eq!(quoted.chat(with(&xtc, constraint)).text, "\"雨 y\"");
    }
    assert_eq!(start("12").chat(with(&xtc, json!({"guided_regex": "[0-9x]+"}))).text, "12");
    let short = with(&xtc, json!({"max_tokens": 1}));
    assert_eq!([&short, &tools(short.clone())].map(|fields| quoted.chat(fields.clone()).text), ["x", "x"]);

    let arguments = json!({"city": "Köln"});
    let calling =
        start("<tool_call>\n{\"name\": \"note\", \"arguments\": {\"city\": \"Köln\"}}\n</tool_call>");
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let offer = json!([{"type": "function", "function": {"name": "note", "parameters": parameters}}]);
    let calls = calling.chat(with(&xtc, json!({"tools": offer, "tool_choice": "required"}))).calls;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call.1.parse::<Value>().unwrap())), [arguments]);

    let thinking = Setup::new(letters()).template("<|bot|><think>{# </think> #}").start();
    assert_eq!(thinking.chat(with(&xtc, json!({"guided_regex": "[ab]", "max_tokens": 3}))).reasoning, "bbb");
}

#[test]
fn all_together_keep_a_call_whole_in_every_format() {
    let all = json!({"top_n_sigma": 1, "typical_p": 0.9, "xtc_probability": 1, "dry_multiplier": 0.1, "dry_base": 1, "tool_choice": "required"});
    each_of(&FAMILIES, |family, actor| {
        let closer = if let Some(["", closer]) = family.thought { closer } else { "" };
        let choice = actor.chat(&format!("{closer}{}", family.spell(&CITIES[..1])), tools(all.clone()));
        assert_calls(&choice, "", &CITIES[..1]);
    });
}

#[test]
fn dry_is_the_processors_penalty_after_the_others_and_sees_a_breaker_of_several_tokens() {
    let server = Server::start(noisy(&["ab:"]));
    let [field, processor, neither] =
        [json!({"dry_multiplier": 0.8}), json!({"logits_processors": ["dry"]}), json!({})]
            .map(|fields| text(&server, with(&fields, json!({"max_tokens": 200}))));
    assert!(field == processor && field != neither);

    let server = Server::start(Arc::new(|_| row([(id("a"), 8.0), (id("b"), 2.5)])));
    let next = |prompt: &str, fields| {
        text(&server, with(&json!({"prompt": prompt, "temperature": 0, "max_tokens": 1}), fields))
    };
    // 8 / 2 - 2 is below 2.5, and (8 - 2) / 2 is not.
    assert_eq!(next("xya xy", json!({"dry_multiplier": 2, "repetition_penalty": 2})), "b");
    for (prompt, breakers, expected) in [
        ("。xa 。x", json!([]), "b"),
        ("。xa 。x", json!(["。", ""]), "a"),
        ("。xya 。xy", json!(["。"]), "b"),
        ("Bo:xa Bo:x", json!(["Bo:"]), "a"),
        ("Jo:xa Jo:x", json!(["Bo:"]), "b"),
    ] {
        assert_eq!(
            next(prompt, json!({"dry_multiplier": 9, "dry_sequence_breakers": breakers})),
            expected,
            "{prompt} {breakers}"
        );
    }
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    let server = Server::start(letters());
    let post = |fields| server.post(COMPLETIONS, &with(&json!({"prompt": "a"}), fields));
    for (field, value) in [
        ("top_n_sigma", json!(1e300)),
        ("typical_p", json!(-0.1)),
        ("xtc_probability", json!(1.5)),
        ("xtc_threshold", json!(-1)),
        ("dry_multiplier", json!(1e300)),
        ("dry_allowed_length", json!(-1)),
        ("dry_allowed_length", json!(65)),
        ("dry_penalty_last_n", json!(-2)),
        ("dry_sequence_breakers", json!(vec!["a"; 65])),
        ("dry_sequence_breakers", json!(["雨".repeat(22)])),
    ] {
        post(json!({field: value})).refuses(field, "");
    }
    post(json!({"dry_multiplier": 1, "use_beam_search": true})).refuses("dry_multiplier", "use_beam_search");
    assert_eq!(
        post(json!({"dry_multiplier": 1, "dry_base": 0.5})).header("x-sconce-ignored"),
        Some("dry_base")
    );
    assert_eq!(
        post(json!({"dry_multiplier": -3e38, "dry_base": 3e38, "max_tokens": 80, "dry_allowed_length": 0}))
            .status,
        200
    );
    assert_eq!(
        text(
            &server,
            json!({"use_beam_search": true, "xtc_probability": 1, "typical_p": 0.1, "max_tokens": 2})
        ),
        "aa"
    );
}
