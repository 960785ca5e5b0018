//! `/v1/systemone`: closed questions about one state.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{Script, Scripted, id, letters, noisy, row, spoken};
use crate::retrieval::pooled::Files;
use crate::server::{Server, Setup};
use crate::support::with;

const ROUTE: &str = "/v1/systemone";

/// After each reply so far, the chances of the next byte.
fn chances(table: &'static [(&str, &[(u8, f32)])]) -> Script {
    Arc::new(|history| {
        let is_spoken = |begun: &str| {
            format!("Answer: {begun}").bytes().map(u32::from).eq(spoken(history).iter().copied())
        };
        let (_, next) =
            table.iter().find(|(begun, _)| is_spoken(begun)).expect("it is asked only where labels part");
        row(next.iter().map(|&(byte, chance)| (byte.into(), chance.ln())))
    })
}

fn answer(server: &Server, question: Value) -> Value {
    server.post(ROUTE, &json!({"state": "s", "questions": {"q": question}})).json()["answers"]["q"].take()
}

#[track_caller]
fn assert_near(own: &Value, expected: &Value) {
    match (own, expected) {
        (Value::Object(own), Value::Object(expected)) => {
            assert!(own.keys().eq(expected.keys()), "{own:?}");
            own.values().zip(expected.values()).for_each(|(own, expected)| assert_near(own, expected));
        }
        (Value::Number(a), Value::Number(b)) => {
            assert!((a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-5, "{a} is not {b}")
        }
        _ => assert_eq!(own, expected),
    }
}

#[test]
fn yes_counts_in_either_case_and_other_answers_lower_the_mass() {
    let server = Server::start(chances(&[("", &[(b'y', 0.1), (b'Y', 0.2), (b'N', 0.1), (b'I', 0.6)])]));
    assert_near(
        &answer(&server, json!({"type": "noul"})),
        &json!({"type": "noul", "noul": 0.75, "option_mass": 0.4}),
    );
}

#[test]
fn labels_that_begin_alike_are_followed_until_they_part() {
    let server = Server::start(chances(&[
        ("", &[(b'b', 0.5), (b'B', 0.25), (b's', 0.25)]),
        ("bug", &[(b's', 0.2), (b'.', 0.8)]),
        ("Bug", &[(b's', 0.4), (b'.', 0.6)]),
    ]));
    let own =
        answer(&server, json!({"type": "choice", "criteria": {"sales": null, "bugs": "many", "bug": "one"}}));
    let probabilities = json!({"sales": 0.25, "bugs": 0.2, "bug": 0.55});
    assert_near(
        &own,
        &json!({"type": "choice", "choice": "bug", "probabilities": probabilities, "confidence": 0.325, "option_mass": 1}),
    );
}

#[test]
fn labels_may_differ_only_in_case_or_be_in_any_script() {
    let server = Server::start(chances(&[("", &[(b'a', 0.1), (b'A', 0.2), (0xE6, 0.3), (0xE5, 0.4)])]));
    let own = answer(
        &server,
        json!({"type": "choice", "criteria": {"a": null, "A": null, "是": null, "否": null}}),
    );
    assert_near(&own["probabilities"], &json!({"a": 0.1, "A": 0.2, "是": 0.3, "否": 0.4}));
}

#[test]
fn a_score_is_the_expected_level_also_beyond_one_digit() {
    let server =
        Server::start(chances(&[("", &[(b'0', 0.2), (b'1', 0.8)]), ("1", &[(b'0', 0.75), (b'\n', 0.25)])]));
    let (legend, probabilities) = (json!({"0": "low", "1": {"is": "high"}}), json!({"0": 0.2, "1": 0.8}));
    assert_near(
        &answer(&server, json!({"type": "score", "criteria": ["low", {"is": "high"}]})),
        &json!({"type": "score", "score": 0.8, "legend": legend, "probabilities": probabilities, "confidence": 0.6, "option_mass": 1}),
    );
    assert_near(&answer(&server, json!({"type": "score", "criteria": vec!["a"; 11]}))["score"], &json!(6.2));
}

#[test]
fn the_prompt_has_the_state_as_text_and_then_one_question() {
    let prompts = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&prompts);
    let server = Server::start(Arc::new(move |history| {
        seen.lock().unwrap().push(history.to_vec());
        row([(id("a"), 0.0)])
    }));
    for (question, words) in [
        (json!({"type": "noul", "instructions": "Да?"}), "Да?\nAnswer yes or no."),
        (json!({"type": "noul", "criteria": {"true": "t"}}), "q\n- yes: t\nAnswer yes or no."),
        (
            json!({"type": "choice", "criteria": {"a": [1], "b": null}}),
            "q\n- a: [1]\n- b\nAnswer with one option.",
        ),
        (json!({"type": "score", "criteria": ["x", "y"]}), "q\n- 0: x\n- 1: y\nAnswer with one number."),
    ] {
        let reply =
            server.post(ROUTE, &json!({"state": {"k": "<eot>"}, "questions": {"q": question}})).json();
        let tokens = prompts.lock().unwrap().pop().unwrap();
        let expected = format!("<|user|>{{\"k\":\"<eot>\"}}\n\nQuestion: {words}<eot><|bot|>Answer: ");
        assert_eq!(server.post("/detokenize", &json!({"tokens": tokens})).json()["prompt"], expected);
        assert_eq!(tokens.iter().filter(|&&token| token == id("<eot>")).count(), 1);
        assert_eq!(reply["usage"], json!({"input_tokens": tokens.len(), "output_tokens": 0}));
    }
}

#[test]
fn the_state_is_read_once_on_every_kind_of_model_and_answers_do_not_depend_on_company() {
    let kinds: [fn(&mut Scripted); 4] =
        [|_| (), |model| model.add_windows(400), |model| model.add_states(12), |model| model.add_states(4)];
    let questions = Value::from_iter((0..10).rev().map(|n| (format!("{n}?"), json!({"type": "noul"}))));
    let body = json!({"state": "0123456789".repeat(60), "questions": questions});
    let mut all_answers = Vec::new();
    for (kind, seats) in kinds.into_iter().flat_map(|kind| [(kind, "1"), (kind, "16")]) {
        let start = || {
            Setup::new(noisy(&["y", "n", "x"]))
                .blocks(1024)
                .model(kind)
                .flags(&["--max-num-seqs", seats])
                .start()
        };
        let server = start();
        let reply = server.post(ROUTE, &body).json();
        // Each further question reads again only what the state has of its last block.
        let tokens = reply["usage"]["input_tokens"].as_u64().unwrap() as usize;
        assert!(
            (tokens..tokens + 9 * 4).contains(&server.rows()) && tokens < 1000,
            "{} for {tokens}",
            server.rows()
        );
        assert!(reply["answers"].as_object().unwrap().keys().eq(questions.as_object().unwrap().keys()));

        let server = start();
        for name in ["3?", "4?"] {
            let alone =
                server.post(ROUTE, &with(&body, json!({"questions": {name: {"type": "noul"}}}))).json();
            assert_eq!(alone["answers"][name], reply["answers"][name]);
        }
        assert!(server.rows() < 700, "a later request finds the state too");
        assert_ne!(reply["answers"]["3?"], reply["answers"]["4?"]);
        all_answers.push(reply["answers"].clone());
    }
    assert!(all_answers.iter().all(|answers| *answers == all_answers[0]));
}

#[test]
fn fields_are_refused_or_named_as_ignored() {
    let server = Setup::new(letters()).flags(&["--max-choices", "2"]).start();
    let body = json!({"state": "s", "questions": {"q": {"type": "noul", "hint": 1}}, "temperature": 1, "request_id": "r"});
    let response = server.post(ROUTE, &body);
    assert_eq!(response.json()["id"], "decision-r");
    assert_eq!(response.header("x-sconce-ignored"), Some("temperature, questions.q.hint"));
    let asking = |question: Value| json!({"questions": {"q": question}});
    let many = |count: usize| json!({"questions": Value::from_iter((0..count).map(|n| (n.to_string(), json!({"type": "noul"}))))});
    for (param, words, fields) in [
        ("state", "is required", json!({"state": null})),
        ("state", "maximum context length", json!({"state": "s".repeat(2000)})),
        ("questions", "1 to 64 questions, not 0", many(0)),
        ("questions", "1 to 64 questions, not 65", many(65)),
        ("questions", "3 prompts to tell apart, and the limit is 2", many(3)),
        ("questions", "`questions.q`: unknown variant `rank`", asking(json!({"type": "rank"}))),
        (
            "questions",
            "`questions.q`: has 20",
            asking(json!({"type": "noul", "instructions": "i".repeat(2000)})),
        ),
        (
            "questions",
            "`questions.q.criteria`: takes only",
            asking(json!({"type": "noul", "criteria": {"maybe": "m"}})),
        ),
        ("questions", "must be an object", asking(json!({"type": "choice", "criteria": ["a", "b"]}))),
        ("questions", "must be a list", asking(json!({"type": "score"}))),
        ("questions", "2 to 255 criteria, not 1", asking(json!({"type": "score", "criteria": ["a"]}))),
        ("questions", "blank", asking(json!({"type": "choice", "criteria": {"a": null, " ": null}}))),
        ("images", "read as text", json!({"images": ["a"]})),
        ("cache_salt", "characters", json!({"cache_salt": ""})),
    ] {
        server.post(ROUTE, &with(&body, fields)).refuses(param, words);
    }
    Files::embedder().start().post(ROUTE, &body).refuses("model", "is a model for embeddings");
    Setup::new(letters())
        .file("tokenizer_config.json", "{}")
        .start()
        .post(ROUTE, &body)
        .refuses("model", "no chat template");
}
