//! A prompt that ends inside a word goes on as if the word had been tokenized whole.

use std::sync::Arc;

use serde_json::json;

use crate::model::{ADDED, EOS, SPECIAL, WORDS, id, ids, noisy, row};
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, tokenizer_json, user, with};

/// Likes ` Hello` and ` END` best, and ends after either. After anything else, it would sooner write `?` than a part of them.
fn greeter() -> Server {
    Server::start(Arc::new(|history| {
        match [id(" Hello"), id(" END"), id("?")].contains(history.last().unwrap()) {
            true => row([(EOS, 9.0)]),
            false if history.ends_with(&ids(&["x"])) || history.ends_with(&[id("<|fim_middle|>")]) => {
                row([(id("?"), 9.0), (id(" Hello"), 5.0), (id(" END"), 4.0), (id(" "), 0.0)])
            }
            false => row([(id("?"), 9.0), (id("!"), 1.0)]),
        }
    }))
}

#[test]
fn a_word_that_is_cut_off_is_finished_and_only_the_new_text_is_returned() {
    let server = greeter();
    let healed =
        |fields| server.complete(with(&json!({"token_healing": true, "return_token_ids": true}), fields));
    assert_eq!(server.complete(json!({"prompt": "x Hel"})).text, "?");
    let choice = healed(json!({"prompt": "x Hel", "stop": "Hel", "banned_strings": ["hell"]}));
    assert_eq!((choice.text.as_str(), choice.token_ids), ("lo", vec![id(" Hello"), EOS]));
    assert_eq!(healed(json!({"prompt": "x Hel", "suffix": " world"})).text, "lo");
    assert_eq!(healed(json!({"prompt": ids(&["x H"]), "max_tokens": 1})).text, "ello");

    let body = json!({"prompt": ["x Hel", "x EN", "x."], "n": 2, "temperature": 0, "token_healing": true});
    let reply = server.generate(COMPLETIONS, &body);
    assert!(reply.choices.iter().map(|choice| &choice.text).eq(["lo", "lo", "D", "D", "?", "?"]));
    let plain = server.generate(COMPLETIONS, &with(&body, json!({"token_healing": false})));
    assert_eq!(reply.usage["prompt_tokens"], plain.usage["prompt_tokens"]);

    let messages = json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "x Hel"}]);
    let fields = json!({"messages": messages, "token_healing": true, "temperature": 0, "max_tokens": 9});
    assert_eq!(server.chat(with(&fields, json!({"continue_final_message": true}))).text, "lo");
    assert_eq!(server.post("/v1/messages", &fields).json()["content"][0]["text"], "lo");
    let options = json!({"token_healing": true, "temperature": 0});
    let gap = json!({"prompt": "x Hel", "suffix": " world", "options": options, "stream": false});
    assert_eq!(server.post("/api/generate", &gap).json()["response"], "lo");
}

#[test]
fn bans_and_grammars_judge_the_new_text_and_leave_the_prompt_alone() {
    let server = greeter();
    let healed = |fields| server.complete(with(&json!({"prompt": "x Hell", "token_healing": true}), fields));
    assert_eq!(healed(json!({"guided_regex": "[a-z]"})).text, "o");
    assert_eq!(healed(json!({"xtc_probability": 1, "xtc_threshold": 0.001, "max_tokens": 1})).text, "o");
    assert_eq!(healed(json!({"guided_regex": "[!-#]"})).text, "!");
    assert_eq!(healed(json!({"allowed_token_ids": [id("!")], "max_tokens": 2})).text, "!!");
    let choice = healed(json!({"banned_strings": ["o"], "return_withdrawn": true}));
    assert_eq!((choice.text.as_str(), &choice.withdrawn[0]["text"]), ("?", &json!("o")));
}

#[test]
fn a_prompt_whose_own_tokens_are_chosen_again_gives_the_same_reply_as_without_healing() {
    let script = noisy(&["abc"]);
    let shuns_words = Arc::new(move |history: &[u32]| {
        let mut logits = script(history);
        logits[256..].fill(-500.0);
        logits
    });
    let server = Setup::new(shuns_words).model(|model| model.add_states(4)).start();
    let body = json!({"prompt": "x Hel", "seed": 3, "n": 3, "max_tokens": 9, "logprobs": 1, "return_token_ids": true});
    let choices = |body| server.post(COMPLETIONS, &body).json()["choices"].take();
    assert_eq!(choices(with(&body, json!({"token_healing": true}))), choices(body));
}

#[test]
fn a_word_may_be_cut_after_a_character_of_several_tokens() {
    let tokenizer = tokenizer_json(&[&WORDS[..8], &["東京"]].concat(), &SPECIAL, &ADDED);
    let server =
        Setup::new(Arc::new(|_| row([(264, 5.0), (id("?"), 9.0)]))).file("tokenizer.json", tokenizer).start();
    assert_eq!(
        server.complete(json!({"prompt": "x 東", "token_healing": true, "max_tokens": 2})).text,
        "京?"
    );
}

#[test]
fn healing_that_cannot_happen_is_refused_or_named() {
    let server = greeter();
    let post =
        |route, fields| server.post(route, &with(&json!({"token_healing": true, "max_tokens": 1}), fields));
    post(COMPLETIONS, json!({"prompt": "x H", "echo": true})).refuses("token_healing", "`echo`");
    post(COMPLETIONS, json!({"prompt": "x H", "prompt_logprobs": 0}))
        .refuses("token_healing", "`prompt_logprobs`");
    for (route, input) in [(CHAT, user("x H")), (COMPLETIONS, json!({"prompt": " "}))] {
        assert_eq!(post(route, input).header("x-sconce-ignored"), Some("token_healing"));
    }
}
