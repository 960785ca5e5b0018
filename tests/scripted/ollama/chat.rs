//! `/api/chat`: its lines, calls, counts and errors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{CALL, CHAT, ask, error, joined, lines, refuses, reply, setup, tool, watched};
use crate::model::{Gate, letters, says, spoken};
use crate::server::Server;
use crate::support::{eventually, rest, user, with};

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ")
}

#[test]
fn a_body_as_curl_sends_it_gets_a_line_for_each_piece_and_then_the_totals() {
    let server = setup(says(&["<think>", "ум", "</think>", "да\n"])).start();
    let form = [("content-type", "application/x-www-form-urlencoded")];
    let lines = lines(&server.send(CHAT, &form, ask(json!({"model": "scripted"})).to_string().as_bytes()));
    let said = [("", Some("у")), ("", Some("м")), ("д", None), ("а", None), ("\n", None), ("", None)];
    let expected = said.map(|(content, thinking)| {
        let message = json!({"role": "assistant", "content": content});
        thinking.map_or(message.clone(), |text| with(&message, json!({"thinking": text})))
    });
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["message"].clone())), expected);
    assert_eq!(keys(&lines[0]), "model created_at message done seed system_fingerprint");
    assert_eq!(
        keys(&lines[5]),
        "model created_at message done done_reason seed system_fingerprint total_duration load_duration \
        prompt_eval_count prompt_eval_cached_count prompt_eval_duration eval_count eval_duration"
    );
    assert!(lines[0]["model"] == "scripted" && lines[0]["created_at"].as_str().unwrap().ends_with('Z'));
    assert_eq!(reply(&server, CHAT, &ask(json!({})))["reason"], "stop");
}

#[test]
fn the_counts_are_those_of_the_other_dialects() {
    let server = setup(says(&["да"])).start();
    let body = ask(json!({"stream": false, "cache_salt": "own"}));
    let usage = [(); 2].map(|()| server.post(crate::support::CHAT, &ask(json!({}))).json()["usage"].take());
    for usage in usage {
        let reply = server.post(CHAT, &body).json();
        assert_eq!(reply["prompt_eval_count"], usage["prompt_tokens"]);
        assert_eq!(reply["prompt_eval_cached_count"], usage["prompt_tokens_details"]["cached_tokens"]);
        assert_eq!(reply["eval_count"], usage["completion_tokens"]);
    }
}

/// A sleep is never shorter than asked, so no load on the machine can fail this.
#[test]
fn each_duration_holds_its_own_part_of_the_work() {
    const PAUSE: Duration = Duration::from_millis(40);
    for (slow_token, part) in [(0, "prompt_eval_duration"), (2, "eval_duration")] {
        let (script, prompt_read) = (says(&["abc"]), Gate::closed());
        let later = prompt_read.before(Arc::clone(&script));
        let server = setup(Arc::new(move |history| {
            let logits = if spoken(history).is_empty() { script(history) } else { later(history) };
            std::thread::sleep(if spoken(history).len() == slow_token { PAUSE } else { Duration::ZERO });
            logits
        }));
        let (server, start) = (server.flags(&["--speculate", "off"]).start(), Instant::now());
        let reply = std::thread::scope(|scope| {
            let asking = scope.spawn(|| server.post(CHAT, &ask(json!({"stream": false}))).json());
            eventually(|| server.metric("vllm:generation_tokens_total") > 0.0);
            prompt_read.open();
            asking.join().unwrap()
        });
        let time = |name: &str| Duration::from_nanos(reply[name].as_u64().unwrap());
        let parts = time("load_duration") + time("prompt_eval_duration") + time("eval_duration");
        assert!(time(part) >= PAUSE && parts <= time("total_duration"), "{reply}");
        assert!(time("total_duration") <= start.elapsed());
    }
}

#[test]
fn calls_come_whole_with_their_arguments_as_objects() {
    let spaced =
        "<tool_call>\n{\"name\": \"g\", \"arguments\": {\n  \"n\": 12345678901234567890123\n}}\n</tool_call>";
    let server = setup(says(&["Да.", CALL, "\n", spaced])).start();
    let untyped = json!({"function": {"name": "g", "parameters": {"type": "object"}}});
    let body = ask(json!({"tools": [tool("f"), untyped]}));
    let reply = reply(&server, CHAT, &body);
    assert_eq!([&reply["text"], &reply["reason"]], ["Да.", "stop"]);
    assert_eq!(reply["calls"][0], json!({"index": 0, "name": "f", "arguments": {"a": "雨"}}));
    assert!(reply["calls"][1]["index"] == 1 && reply["calls"][1]["name"] == "g", "{reply}");
    let response = server.post(CHAT, &body);
    assert!(response.text.contains("12345678901234567890123"), "{}", response.text);
    assert_eq!(lines(&response).pop().unwrap()["message"], json!({"role": "assistant", "content": ""}));

    let only_one =
        super::reply(&server, CHAT, &with(&body, json!({"options": {"parallel_tool_calls": false}})));
    assert_eq!(only_one["calls"].as_array().unwrap().len(), 1);
    let none = super::reply(&server, CHAT, &with(&body, json!({"tool_choice": "none"})));
    assert_eq!(none["calls"], json!([]));
}

#[test]
fn a_call_that_is_cut_short_is_left_out() {
    let server = setup(says(&[CALL])).start();
    let cut_at = CALL.find('雨').unwrap();
    let reply = reply(&server, CHAT, &ask(json!({"tools": [tool("f")], "options": {"num_predict": cut_at}})));
    assert_eq!([&reply["calls"], &reply["reason"]], [&json!([]), &json!("length")]);
}

#[test]
fn results_find_their_calls_by_id_or_name_or_order() {
    let (script, prompt) = watched(says(&["a"]));
    let server = setup(script).start();
    let calls = |names: &[&str]| {
        let calls = names.iter().map(|name| json!({"function": {"name": name, "arguments": {}}}));
        json!({"role": "assistant", "tool_calls": Vec::from_iter(calls)})
    };
    let result = |fields| with(&json!({"role": "tool", "content": "雨"}), fields);
    let named = |name| result(json!({"tool_name": name}));
    let own = json!({"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "f"}}, {"id": "y", "function": {"name": "f"}}]});
    for (messages, ids) in [
        (json!([calls(&["f", "g", "f"]), named("g"), named("f"), named("f")]), "call_2 call_1 call_3"),
        (json!([calls(&["f", "g"]), result(json!({})), result(json!({"tool_name": ""}))]), "call_1 call_2"),
        (json!([calls(&["f", "g"]), named("g"), result(json!({})), named("f")]), "call_2 call_1 call_3"),
        (json!([calls(&["f"]), calls(&["f"]), named("f")]), "call_2"),
        (json!([own, result(json!({"tool_call_id": "y"})), named("f")]), "y x"),
        (json!([calls(&["f"]), result(json!({"tool_call_id": "dropped"}))]), "call_1"),
    ] {
        reply(&server, CHAT, &ask(json!({"messages": messages, "tools": [tool("f"), tool("g")]})));
        let prompt = prompt();
        let found = prompt.split("[tool ").skip(1).map(|rest| rest.split_once(": 雨").unwrap().0);
        assert_eq!(Vec::from_iter(found).join(" "), ids, "{prompt}");
    }
}

#[test]
fn think_switches_the_template_and_past_thinking_reaches_it() {
    let (script, prompt) = watched(says(&["a"]));
    let server = setup(script).start();
    let messages =
        json!([{"role": "Assistant", "thinking": "ум", "content": "да"}, {"role": "USER", "content": "hi"}]);
    for (think, switch) in
        [(json!(true), "THINK"), (json!("high"), "THINK"), (json!(false), ""), (json!(null), "")]
    {
        reply(&server, CHAT, &ask(json!({"messages": messages, "think": think})));
        assert_eq!(prompt(), format!("{switch}[assistant ум: да][user: hi]"));
    }
    let response = Server::start(says(&["a"])).post(CHAT, &ask(json!({"think": true})));
    assert_eq!(response.header("x-sconce-ignored"), Some("think"));
}

#[test]
fn a_stream_sends_empty_lines_while_it_waits() {
    let gate = Gate::closed();
    let server = setup(gate.before(says(&["да"]))).flags(&["--sse-keep-alive", "0.01"]).start();
    let socket = server.open(CHAT, &ask(json!({})));
    eventually(|| {
        let mut start = [0; 4096];
        let len = socket.peek(&mut start).unwrap();
        String::from_utf8_lossy(&start[..len]).matches(r#""content":""},"done":false"#).count() >= 3
    });
    gate.open();
    let text = rest(socket);
    let chunks = text.split_once("\r\n\r\n").unwrap().1.split("\r\n").skip(1).step_by(2);
    let lines = Vec::from_iter(String::from_iter(chunks).lines().map(|line| line.parse().unwrap()));
    assert_eq!(joined(&lines)["text"], "да");
}

#[test]
fn a_stream_that_fails_ends_with_an_error_line() {
    let server = setup(Arc::new(|history| {
        assert!(spoken(history).len() < 2, "a scripted fault");
        letters()(history)
    }))
    .start();
    let lines = lines(&server.post(CHAT, &ask(json!({}))));
    assert_eq!(lines[0]["message"]["content"], "a");
    assert!(keys(lines.last().unwrap()) == "error" && lines.iter().all(|line| line["done"] != true));
    error(&server.post(CHAT, &ask(json!({"stream": false}))), 500);
}

#[test]
fn errors_from_every_layer_have_this_dialects_shape() {
    let server = setup(letters()).blocks(16).flags(&["--api-key", "k", "--max-body-size", "1kB"]).start();
    let (key, body) = (("authorization", "Bearer k"), ask(json!({"max_tokens": 1})).to_string());
    let send = |path, headers: &[_], body: &str| server.send(path, headers, body.as_bytes());
    lines(&send(CHAT, &[key], &body));
    error(&send(CHAT, &[], &body), 401);
    error(&send(CHAT, &[key, ("origin", "http://other.example")], &body), 403);
    assert!(
        error(&send(CHAT, &[key], &ask(json!({"model": "llama3.2"})).to_string()), 404).contains("scripted")
    );
    error(&send("/api/me", &[key], &body), 404);
    error(&server.ask("GET", CHAT, &[key]), 405);
    error(&send(CHAT, &[key], "{"), 400);
    error(&send(CHAT, &[key], &" ".repeat(2000)), 413);
    error(&Server::loading().post(CHAT, &user("hi")), 503);
    refuses(&send(CHAT, &[key], &user(&"я".repeat(100)).to_string()), "messages");
}
