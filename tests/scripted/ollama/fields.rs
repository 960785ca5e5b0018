//! Each field and option takes effect, is refused by name, or is named as ignored.

use serde_json::{Value, json};

use super::{CHAT, GENERATE, ask, lines, refuses, reply, setup};
use crate::model::{letters, noisy, says};
use crate::server::Setup;
use crate::support::{self, items, user, with};

#[test]
fn each_option_does_what_its_field_does_in_a_chat_completion() {
    let server = setup(noisy(&["abcdefgh"])).start();
    let base = json!({"seed": 3, "max_tokens": 40});
    let theirs = |fields| server.generate(support::CHAT, &with(&with(&user("hi"), base.clone()), fields));
    let plain = theirs(json!({})).choices.remove(0).text;
    let alike = [
        json!({"seed": 4}),
        json!({"temperature": 0.3}),
        json!({"top_k": 2.0}),
        json!({"top_p": 0.5}),
        json!({"min_p": 0.6}),
        json!({"presence_penalty": 2}),
        json!({"frequency_penalty": 1}),
        json!({"stop": [&plain[5..7]]}),
        json!({"bad_words": [&plain[..1]]}),
        json!({"structured_outputs": {"regex": "[ab]{9}"}}),
    ];
    let renamed = [
        (json!({"num_predict": 7}), json!({"max_tokens": 7})),
        (json!({"repeat_penalty": 9, "repeat_last_n": -1}), json!({"repetition_penalty": 9})),
    ];
    for (options, fields) in alike.map(|it| (it.clone(), it)).into_iter().chain(renamed) {
        let body =
            with(&user("hi"), json!({"options": with(&json!({"seed": 3, "num_predict": 40}), options)}));
        let expected = theirs(fields).choices.remove(0).text;
        assert_eq!(server.post(CHAT, &body).header("x-sconce-ignored"), None, "{body}");
        assert!(reply(&server, CHAT, &body)["text"] == expected && expected != plain, "{body}");
    }
    let unpenalised = json!({"options": with(&base, json!({"repeat_penalty": 9, "repeat_last_n": 0}))});
    assert_eq!(reply(&server, CHAT, &with(&user("hi"), unpenalised))["text"], plain);
}

#[test]
fn num_predict_below_zero_is_no_limit_and_zero_only_reads() {
    let server = setup(letters()).blocks(16).start();
    for (limit, written) in [(-1, 53), (-2, 53), (1000, 53), (0, 0)] {
        let reply = reply(&server, CHAT, &ask(json!({"options": {"num_predict": limit}})));
        assert_eq!([&reply["tokens"], &reply["reason"]], [&json!([11, written]), &json!("length")]);
    }
}

#[test]
fn what_has_no_effect_is_named_where_the_client_wrote_it() {
    let server = setup(says(&["a"])).start();
    let options = json!({
        "num_ctx": 8192, "num_gpu": 1, "repeat_last_n": 64, "mirostat": 2, "stream": false, "num_thread": null,
        "length_penalty": 2,
    });
    let response =
        server.post(CHAT, &ask(json!({"options": options, "truncate": true, "shift": false, "typo": 1})));
    lines(&response);
    let named = "typo, options.num_ctx, options.num_gpu, options.repeat_last_n, options.mirostat, options.stream, \
        truncate, options.length_penalty";
    assert_eq!(response.header("x-sconce-ignored"), Some(named));
}

#[test]
#[rustfmt::skip]
fn a_refusal_names_the_field_as_the_client_wrote_it() {
    let server = setup(letters()).flags(&["--max-schema-size", "100B"]).start();
    let large = json!({"description": "я".repeat(100)});
    let shared = [
        ("options", json!({"options": []})), ("options.top_p", json!({"options": {"top_p": 2}})),
        ("options.top_k", json!({"options": {"top_k": "a"}})), ("options.stop", json!({"options": {"stop": [""]}})),
        ("options.num_predict", json!({"options": {"num_predict": 1.5}})),
        ("options.num_predict", json!({"options": {"num_predict": 1}, "max_tokens": 2})),
        ("options.repeat_penalty", json!({"options": {"repeat_penalty": 0}})),
        ("options.min_tokens", json!({"options": {"min_tokens": 2, "num_predict": 1}})),
        ("options.guided_regex", json!({"options": {"guided_regex": "("}})),
        ("options.allowed_token_ids[1]", json!({"options": {"allowed_token_ids": [1, "a"]}})),
        ("options.n", json!({"options": {"n": 2}})), ("use_beam_search", json!({"use_beam_search": true})),
        ("guided_json", json!({"options": {"guided_json": large}})), ("format", json!({"format": large})),
        ("format", json!({"format": "yaml"})), ("format", json!({"format": {"type": "robot"}})),
        ("format", json!({"format": "json", "guided_regex": "a"})), ("response_format", json!({"response_format": {}})),
        ("think", json!({"think": "hard"})), ("top_logprobs", json!({"top_logprobs": 1})),
        ("top_logprobs", json!({"logprobs": true, "top_logprobs": 21})), ("_debug_render_only", json!({"_debug_render_only": true})),
    ];
    for (path, fields) in shared {
        refuses(&server.post(CHAT, &with(&user("hi"), fields.clone())), path);
        refuses(&server.post(GENERATE, &with(&json!({"prompt": "hi"}), fields)), path);
    }
    for (path, fields) in [
        ("messages[0].role", json!({"messages": [{"role": "robot"}]})), ("tools[0]", json!({"tools": ["f"]})),
        ("messages[0].content", json!({"messages": [{"role": "user", "content": []}]})),
        ("messages[0].images[0]", json!({"messages": [{"role": "user", "content": "a", "images": ["YQ=="]}]})),
        ("options.tool_choice", json!({"options": {"tool_choice": "required"}})),
    ] {
        refuses(&server.post(CHAT, &with(&user("hi"), fields)), path);
    }
}

#[test]
fn format_holds_the_reply_to_json_or_to_a_schema() {
    let server = Setup::new(crate::model::wants(&crate::model::tokenizer(), "Нет")).start();
    let text = |format: Value| reply(&server, CHAT, &ask(json!({"format": format})))["text"].take();
    assert_eq!(text(json!("")), "Нет");
    assert_eq!(text(json!("json")), "{}");
    assert_eq!(text(json!({"enum": ["да"]})), "\"да\"");
}

#[test]
fn logprobs_are_those_of_a_chat_completion() {
    let server = setup(says(&["aя"])).start();
    let body = ask(json!({"logprobs": true, "top_logprobs": 2, "max_tokens": 3}));
    let ours = reply(&server, CHAT, &body)["logprobs"].take();
    let theirs = server.post(support::CHAT, &body).json()["choices"][0]["logprobs"]["content"].take();
    let figures = |entries: &Value| {
        let all = items(entries).flat_map(|entry| items(&entry["top_logprobs"]).chain([entry]));
        Vec::from_iter(all.map(|entry| json!([entry["logprob"], entry["bytes"]])))
    };
    assert_eq!((figures(&ours).len(), figures(&ours)), (9, figures(&theirs)));
    assert_eq!(Vec::from_iter(items(&ours).map(|entry| &entry["token"])), ["a", "\u{fffd}", "\u{fffd}"]);
}
