//! `on_loop`, on models that go round and round.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{self, EOS, Script, id, ids, row, spoken, wants};
use crate::server::{Server, Setup};
use crate::support::{CHAT, user, with};

const ROUNDS: [&str; 3] = ["So it goes on and on, as we said. ", "Так оно и идёт. ", "雨がまた降る。"];

/// Says its `round` for ever. Its second choice is `!`, and after that it ends.
fn looper(round: &str) -> Script {
    let round = ids(&[round]);
    Arc::new(move |history| match spoken(history) {
        said if said.contains(&id("!")) => row([(EOS, 9.0)]),
        said => row([(round[said.len() % round.len()], 30.0), (id("!"), 0.0)]),
    })
}

#[test]
fn a_loop_runs_on_stops_or_is_rewound_to_where_it_began_to_repeat() {
    for round in ROUNDS {
        let server = Server::start(looper(round));
        let reply =
            |action| server.chat(json!({"on_loop": action, "max_tokens": 300, "return_withdrawn": true}));
        assert_eq!(reply("continue").finish_reason, "length");
        let stopped = reply("stop");
        assert_eq!((stopped.finish_reason.as_str(), &stopped.stop_reason), ("stop", &json!("loop")));
        assert!(stopped.text.starts_with(&round.repeat(2)) && stopped.text.len() < 200, "{}", stopped.text);
        let rewound = reply("rewind");
        assert_eq!((rewound.text, rewound.stop_reason), (format!("{round}!"), json!(null)));
        assert_eq!(rewound.withdrawn[0]["reason"], "loop");
        assert!(rewound.withdrawn[0]["text"].as_str().unwrap().starts_with(round));
    }
}

#[test]
fn a_rewind_lets_the_sentence_before_the_repeat_end_and_keeps_an_items_number() {
    for (lead, round, kept) in [
        ("Well.\n\n", "It goes on and on, as we said.\n\n", "It goes on and on, as we said.\n\n"),
        ("Да.\n1. ", "Так оно и идёт, как мы сказали.\n1. ", "Так оно и идёт, как мы сказали.\n1. "),
        ("空。", "雨がまた降る。", "雨がまた降る。"),
        // With no sentence in sight, at a word.
        ("Sung, ", "far and wide, ", "far and wide, "),
    ] {
        let (lead_ids, round) = (ids(&[lead]), ids(&[round]));
        let server = Server::start(Arc::new(move |history| match spoken(history) {
            said if said.contains(&id("!")) => row([(EOS, 9.0)]),
            said => {
                let next = lead_ids.iter().chain(round.iter().cycle()).nth(said.len()).unwrap();
                row([(*next, 30.0), (id("!"), 0.0)])
            }
        }));
        assert_eq!(
            server.chat(json!({"on_loop": "rewind", "max_tokens": 400})).text,
            format!("{lead}{kept}!")
        );
    }
}

#[test]
fn each_fall_back_into_a_loop_makes_the_words_that_were_used_less_likely() {
    // Turned away, it writes `~` and starts again. Its way out lies inside a word, where no rewind goes.
    let round = ids(&[ROUNDS[0]]);
    let server = Server::start(Arc::new(move |history| {
        let said = spoken(history).rsplit(|&token| token == id("~")).next().unwrap();
        let next = (round[said.len() % round.len()], 10.0);
        match said.last() {
            Some(&last) if last == id("!") => row([(EOS, 9.0)]),
            Some(&last) if last == id("g") => row([next, (id("!"), 8.4)]),
            _ => row([next, (id("~"), 5.0)]),
        }
    }));
    // The loop and seven short repeats, after which the penalty exceeds 1.6.
    let expected = format!("{}{}So it g!", ROUNDS[0], "~".repeat(8));
    assert_eq!(server.chat(json!({"on_loop": "rewind", "max_tokens": 400})).text, expected);
}

#[test]
fn after_a_loop_a_call_may_copy_the_text_and_code_may_repeat_itself() {
    let arguments = json!({"text": ROUNDS[0]}).to_string();
    let call = format!("<tool_call>\n{{\"name\": \"note\", \"arguments\": {arguments}}}\n</tool_call>");
    let code = "assert_eq!(table.get(row, column), None);\n".repeat(2);
    let (tokenizer, looping) = (model::tokenizer(), looper(ROUNDS[0]));
    let rest = wants(&tokenizer, &format!("{}!\n{code}{call}\n{call}", ROUNDS[0]));
    let script: Script =
        Arc::new(
            move |history| {
                if spoken(history).contains(&id("!")) { rest(history) } else { looping(history) }
            },
        );
    let server = Setup::new(script).flags(&["--tool-call-parser", "hermes"]).start();
    let tools = json!([{"type": "function", "function": {"name": "note", "parameters": {"type": "object",
                        "properties": {"text": {"type": "string"}}}}}]);
    let choice = server
        .chat(json!({"on_loop": "rewind", "max_tokens": 600, "tools": tools, "return_withdrawn": true}));
    assert_eq!((choice.withdrawn.len(), choice.text.trim()), (1, format!("{}!\n{code}", ROUNDS[0]).trim()));
    let calls = choice.calls.iter().map(|call| call.1.parse::<Value>().unwrap().to_string());
    assert_eq!(Vec::from_iter(calls), [arguments.clone(), arguments]);
}

#[test]
fn a_list_that_only_counts_on_and_prose_that_only_swaps_a_word_are_loops() {
    let counting = String::from_iter(
        (1..10).map(|item| format!("{item}. Bees are social insects that live in hives.\n")),
    );
    let seasons = ["Winter", "Spring", "Summer", "Autumn", "Monday", "Noon", "Dusk", "Night"];
    let swapping =
        String::from_iter(seasons.map(|it| format!("{it} is a time when the world is changing fast. ")));
    for text in [counting, swapping] {
        let server = Server::start(wants(&model::tokenizer(), &text));
        assert_eq!(server.chat(json!({"on_loop": "stop", "max_tokens": 900})).stop_reason, "loop", "{text}");
    }
}

#[test]
fn the_servers_default_holds_in_every_dialect_unless_the_request_has_its_own() {
    let server = Setup::new(looper(ROUNDS[0])).flags(&["--on-loop", "stop"]).start();
    let fields = json!({"max_tokens": 200, "temperature": 0});
    assert_eq!(server.complete(fields.clone()).stop_reason, "loop");
    assert_eq!(
        server.post("/v1/messages", &with(&user("hi"), fields.clone())).json()["stop_sequence"],
        "loop"
    );
    for (route, input) in [("/v1/responses", json!({"input": "hi"})), ("/api/chat", user("hi"))] {
        let body = with(&with(&fields, input), json!({"stream": false}));
        let reason = |more| server.post(route, &with(&body, more)).json()["stop_reason"].take();
        assert_eq!([json!({}), json!({"on_loop": "continue"})].map(reason), [json!("loop"), json!(null)]);
    }
    assert_eq!(server.complete(with(&fields, json!({"min_tokens": 190}))).text.len(), 190);
    assert_eq!(server.complete(with(&fields, json!({"on_loop": "continue"}))).finish_reason, "length");
    let beams = server.generate(CHAT, &with(&user("hi"), with(&fields, json!({"use_beam_search": true}))));
    assert_eq!(beams.choices[0].finish_reason, "length");
}

#[test]
fn a_loop_with_no_way_out_closes_the_reasoning_or_ends_the_reply() {
    let round = ids(&[ROUNDS[0]]);
    let stubborn = Arc::new(move |history: &[u32]| {
        let (said, mut logits) = (spoken(history), vec![f32::NEG_INFINITY; model::LOGITS]);
        let next = match said.iter().rposition(|&token| token == id("</think>")) {
            Some(closer) => [id("!"), EOS][said.len() - closer - 1],
            None => round[said.len() % round.len()],
        };
        logits[next as usize] = 0.0;
        logits
    });
    let fields = json!({"on_loop": "rewind", "max_tokens": 1000});
    assert_eq!(Server::start(stubborn.clone()).chat(fields.clone()).stop_reason, "loop");

    // This one can be made to write anything, but would always sooner go on as before.
    let thinker =
        Arc::new(move |history: &[u32]| stubborn(history).iter().map(|logit| logit.max(-50.0)).collect());
    let server = Setup::new(thinker).template("<|bot|><think>").start();
    let choice = server.chat(with(&fields, json!({"thinking_budget_message": "Enough."})));
    assert!(choice.reasoning.ends_with(" Enough."), "{:?}", choice.reasoning);
    assert_eq!((choice.text.as_str(), choice.stop_reason), ("!", json!(null)));
}

#[test]
fn tables_lists_code_and_an_answer_that_repeats_its_reasoning_are_not_loops() {
    let rows = |row: fn(usize) -> String| String::from_iter((0..12).map(row));
    let draft = "The capital of France is Paris, which lies on the Seine, and it has been so for a long time. \
        Kings have left it for other towns now and then, but the government has always come back to it in the end.";
    let texts = [
        rows(|row| format!("| {row} | yes | no | 0.00 |\n")),
        rows(|row| format!("- item {row}: none\n")),
        rows(|row| format!("    assert_eq!(table.get({row}), None);\n")),
        rows(|row| format!("The square of the number {row} is equal to {}.\n", row * row)),
        String::from_iter((0..150).map(|number| format!("{number}\n"))),
        format!("# {}\n", "🚨".repeat(50)),
        format!("{}\nTitle\n{}\n[{}0]", "=".repeat(80), "=".repeat(80), "0, ".repeat(40)),
        format!("<think>{draft}</think>{draft}"),
    ];
    for text in texts {
        let server = Server::start(wants(&model::tokenizer(), &text));
        let reply = |action| server.chat(json!({"on_loop": action, "max_tokens": 900}));
        assert_eq!([reply("stop"), reply("rewind")], [(); 2].map(|()| reply("continue")), "{text}");
    }
}
