//! `/v1/messages`.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{BOT, Script, letters, says, spoken};
use crate::server::{Server, Setup};
use crate::support::{Response, items, user, with};

const MESSAGES: &str = "/v1/messages?beta=true";
const COUNT: &str = "/v1/messages/count_tokens";
const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"雨\"}}\n</tool_call>";
const TEMPLATE: &str = "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}\
    {% if enable_thinking %}THINK{% endif %}{% for m in messages %}\
    [{{ m.role }}{% if m.reasoning %} {{ m.reasoning }}{% endif %}: {{ m.content }}\
    {% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}]{% endfor %}\
    {% if add_generation_prompt %}<|bot|>{% endif %}";

fn setup(script: Script) -> Setup {
    Setup::new(script).template(TEMPLATE).flags(&["--tool-call-parser", "hermes"])
}

fn ask(fields: Value) -> Value {
    with(&with(&user("hi"), json!({"temperature": 0, "max_tokens": 200, "seed": 1})), fields)
}

fn tool(name: &str) -> Value {
    json!({"name": name, "input_schema": {"type": "object"}})
}

fn events(server: &Server, body: &Value) -> Vec<Value> {
    let response = server.post(MESSAGES, &with(body, json!({"stream": true})));
    assert_eq!(response.header("content-type"), Some("text/event-stream"), "{}", response.text);
    let events = response.text.split_terminator("\n\n").map(|event| {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let event: Value = data.parse().unwrap();
        assert_eq!(event["type"], name);
        event
    });
    events.collect()
}

/// The message that a client makes of a stream, whose events must come in order.
fn joined(events: &[Value]) -> Value {
    let [start, inner @ .., end, stop] = events else { panic!("{events:?}") };
    assert_eq!(
        [&start["type"], &end["type"], &stop["type"]],
        ["message_start", "message_delta", "message_stop"]
    );
    let mut content = Vec::new();
    for events in inner.split_inclusive(|event| event["type"] == "content_block_stop") {
        let [start, deltas @ .., stop] = events else { panic!("{events:?}") };
        assert!(
            stop["type"] == "content_block_stop"
                && events.iter().all(|event| event["index"] == content.len())
        );
        let mut block = start["content_block"].clone();
        let sum =
            |key: &str| String::from_iter(deltas.iter().filter_map(|event| event["delta"][key].as_str()));
        for (key, value) in block.as_object_mut().unwrap() {
            match key.as_str() {
                "input" => *value = sum("partial_json").parse().unwrap_or(value.clone()),
                "text" | "thinking" | "signature" => {
                    *value = (value.as_str().unwrap().to_owned() + &sum(key)).into()
                }
                _ => {}
            }
        }
        content.push(block);
    }
    let early = json!({"output_tokens": 0, "output_tokens_details": {"thinking_tokens": 0}});
    assert_eq!(start["message"]["usage"], with(&end["usage"], early));
    with(&with(&start["message"], end["delta"].clone()), json!({"content": content, "usage": end["usage"]}))
}

/// The message without its ids, which must be the same streamed and not.
#[track_caller]
fn message(server: &Server, fields: Value) -> Value {
    let uncached = || with(&ask(fields.clone()), json!({"cache_salt": rand::random::<u64>().to_string()}));
    let mut both = [server.post(MESSAGES, &uncached()).json(), joined(&events(server, &uncached()))];
    for message in &mut both {
        assert!(message["id"].take().as_str().unwrap().starts_with("msg_"));
        for block in
            message["content"].as_array_mut().unwrap().iter_mut().filter(|it| it["type"] == "tool_use")
        {
            assert!(block.as_object_mut().unwrap().shift_remove("id").unwrap().is_string());
        }
    }
    assert_eq!(both[0], both[1]);
    both[0].take()
}

#[track_caller]
fn error(response: &Response, status: u16, kind: &str) -> String {
    let body: Value = response.text.parse().unwrap();
    let message = body["error"]["message"].as_str().unwrap();
    assert_eq!(
        (response.status, &body),
        (status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
    );
    message.to_owned()
}

/// A server, and what gives the prompt that its model reads for a request.
fn watched(script: Script) -> (Arc<Server>, impl Fn(Value) -> String) {
    let latest = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&latest);
    let script = Arc::new(move |history: &[_]| {
        *seen.lock().unwrap() = history.to_vec();
        script(history)
    });
    let server = Arc::new(setup(script).start());
    let own = Arc::clone(&server);
    (server, move |fields| {
        own.post(MESSAGES, &with(&ask(fields), json!({"max_tokens": 1}))).json();
        let tokens = Vec::from_iter(latest.lock().unwrap().iter().copied().filter(|&token| token != BOT));
        own.post("/detokenize", &json!({"tokens": tokens})).json()["prompt"].as_str().unwrap().to_owned()
    })
}

#[test]
fn thinking_text_and_calls_become_blocks_streamed_or_not() {
    let server = setup(says(&["<think>", "хм", "</think>", "ok", CALL, CALL])).start();
    let call = json!({"type": "tool_use", "name": "f", "input": {"a": "雨"}});
    let lead = [
        json!({"type": "thinking", "thinking": "хм", "signature": "sconce1:"}),
        json!({"type": "text", "text": "ok"}),
    ];
    let reply = message(&server, json!({"tools": [tool("f")]}));
    let expected = json!({
        "type": "message", "role": "assistant", "model": "scripted", "content": [lead[0], lead[1], call, call],
        "stop_reason": "tool_use", "stop_sequence": null,
    });
    assert_eq!(reply, with(&reply, expected));
    assert_eq!(reply["usage"]["output_tokens_details"]["thinking_tokens"], 5);

    let choosing = |choice| message(&server, json!({"tools": [tool("f"), tool("g")], "tool_choice": choice}));
    let calls = |reply: Value| {
        items(&reply["content"]).filter_map(|block| block.get("name").cloned()).collect::<Value>()
    };
    assert_eq!(calls(choosing(json!({"type": "auto", "disable_parallel_tool_use": true}))), json!(["f"]));
    assert_eq!(calls(choosing(json!({"type": "none"}))), json!([]));

    let cut = message(&server, json!({"tools": [tool("f")], "max_tokens": 50}));
    assert_eq!(
        (&cut["content"][2], &cut["stop_reason"]),
        (&with(&call, json!({"input": {}})), &json!("max_tokens"))
    );
}

#[test]
fn a_call_can_be_forced() {
    let server = setup(crate::model::wants(&crate::model::tokenizer(), "No.")).start();
    let reply = |choice| message(&server, json!({"tools": [tool("f"), tool("g")], "tool_choice": choice}));
    assert_eq!(reply(json!({"type": "auto"}))["stop_reason"], "end_turn");
    assert_eq!(reply(json!({"type": "any"}))["stop_reason"], "tool_use");
    assert_eq!(reply(json!({"type": "tool", "name": "g"}))["content"][0]["name"], "g");
}

#[test]
fn each_ending_has_its_reason() {
    let server = setup(says(&["раз два"])).blocks(8).start();
    let long = json!([{"role": "user", "content": "x".repeat(17)}]);
    for (fields, text, reason, stop) in [
        (json!({"max_tokens": 32_000}), Some("раз два"), "end_turn", None),
        (json!({"max_tokens": 4}), Some("ра"), "max_tokens", None),
        (json!({"max_tokens": 0}), None, "max_tokens", None),
        (json!({"max_tokens": 32_000, "messages": long}), Some("раз"), "model_context_window_exceeded", None),
        (json!({"stop_sequences": ["x", " д"]}), Some("раз"), "stop_sequence", Some(" д")),
        (json!({"guided_choice": ["ра"]}), Some("ра"), "end_turn", None),
    ] {
        let reply = message(&server, fields);
        let found = (
            reply["content"][0]["text"].as_str(),
            reply["stop_reason"].as_str(),
            reply["stop_sequence"].as_str(),
        );
        assert_eq!(found, (text, Some(reason), stop));
    }
}

#[test]
fn thinking_is_switched_limited_and_hidden() {
    let thinker = says(&["<think>", "долго", "</think>", "ok"]);
    let answerer = says(&["ok"]);
    let (server, prompt) = watched(Arc::new(move |history| {
        match spoken(history).iter().position(|&token| token == crate::model::id("</think>")) {
            Some(end) => answerer(&spoken(history)[end + 1..]),
            None => thinker(history),
        }
    }));
    for (mode, thinks) in [("enabled", true), ("adaptive", true), ("disabled", false)] {
        assert_eq!(prompt(json!({"thinking": {"type": mode}})).contains("THINK"), thinks);
    }
    let limited = message(&server, json!({"thinking": {"type": "enabled", "budget_tokens": 4}}));
    assert_eq!([&limited["content"][0]["thinking"], &limited["content"][1]["text"]], ["до", "ok"]);

    let hidden = message(&server, json!({"thinking": {"type": "adaptive", "display": "omitted"}}));
    assert_eq!(hidden["content"][0]["thinking"], "");
    let turns = |content: &Value| json!({"messages": [{"role": "assistant", "content": content}, {"role": "user", "content": "?"}]});
    assert_eq!(prompt(turns(&hidden["content"])), "[assistant долго: ok][user: ?]");
    let foreign = json!([{"type": "thinking", "thinking": "", "signature": "YQ=="}, {"type": "redacted_thinking", "data": "x"}]);
    assert_eq!(prompt(turns(&foreign)), "[assistant: ][user: ?]");
}

#[test]
fn blocks_take_their_places_in_the_prompt() {
    let (_, prompt) = watched(letters());
    let text = |text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let turn = |role, content| json!({"role": role, "content": content});
    let (hi, billing) = (turn("user", json!("hi")), "x-anthropic-billing-header: cc_version=2; cch=1;");
    let called = turn("assistant", json!([{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]));
    let result = |more| {
        turn("user", json!([text("and"), with(&json!({"type": "tool_result", "tool_use_id": "1"}), more)]))
    };
    let passing = with(&turn("system", json!("now")), json!({"clear_at": "next_user_message"}));
    let document = json!({"type": "document", "title": "T", "source": {"type": "text", "media_type": "text/plain", "data": "文"}});
    let found = json!({"type": "search_result", "title": "U", "source": "s", "content": [text("я")]});
    for (fields, expected) in [
        (json!({"system": [text(billing), text("a"), text("b")]}), "[system: a\nb][user: hi]"),
        (json!({"system": format!("{billing}\na")}), "[system: a][user: hi]"),
        (json!({"system": [text(billing)]}), "[user: hi]"),
        (
            json!({"system": "a", "messages": [hi, turn("system", json!([text("b")]))]}),
            "[system: a][user: hi][system: b]",
        ),
        (json!({"messages": [hi, passing, hi, passing]}), "[user: hi][user: hi][system: now]"),
        (json!({"messages": [hi, turn("assistant", json!("Ну"))]}), "[user: hi][assistant: Ну"),
        (
            json!({"messages": [hi, turn("assistant", json!("Ну"))], "add_generation_prompt": true}),
            "[user: hi][assistant: Ну]",
        ),
        (json!({"messages": [called, result(json!({}))]}), "[assistant: f{\"a\": 1}][tool: ][user: and]"),
        (
            json!({"messages": [called, result(json!({"is_error": true, "content": "no"}))]}),
            "[assistant: f{\"a\": 1}][tool: Error: no][user: and]",
        ),
        (json!({"messages": [turn("user", json!([document, found]))]}), "[user: T\n文\nU\ns\nя]"),
    ] {
        assert_eq!(prompt(fields), expected);
    }
}

#[test]
fn a_deferred_tool_is_described_where_it_is_found_and_can_then_be_called() {
    let (server, prompt) = watched(says(&[CALL]));
    let tools = json!([tool("search"), with(&tool("f"), json!({"defer_loading": true}))]);
    let before = prompt(json!({"tools": tools}));
    assert_eq!(before, "(search)[user: hi]");
    let found = json!({"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "f"}]});
    let later = json!({"tools": tools, "messages": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "search", "input": {}}]},
        {"role": "user", "content": [found]},
    ]});
    let after = prompt(later.clone());
    assert!(
        after.starts_with(&before) && after.contains(r#"{"name":"f","parameters":{"type":"object"}}"#),
        "{after}"
    );
    assert_eq!(message(&server, later)["content"][0]["name"], "f");
    let built_in = json!({"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"});
    assert_eq!(prompt(json!({"tools": [built_in, tools[1]]})), "(f)[user: hi]");
}

#[test]
fn tools_that_are_all_deferred_are_still_listed() {
    let (server, prompt) = watched(says(&[CALL]));
    let tools = ["h", "f", "g"].map(|name| with(&tool(name), json!({"defer_loading": true})));
    let ignored = |fields| server.post(MESSAGES, &ask(fields)).header("x-sconce-ignored").map(str::to_owned);
    let first = json!({"tools": tools});
    assert_eq!(prompt(first.clone()), "(h)(f)(g)[user: hi]");
    assert_eq!(message(&server, first.clone())["content"][0]["name"], "f");
    assert_eq!(ignored(first).as_deref(), Some("tools.defer_loading"));
    let found = json!({"tools": tools, "messages": [{"role": "user", "content": [{"type": "tool_reference", "tool_name": "f"}]}]});
    assert!(prompt(found.clone()).starts_with("(f)[user: "));
    assert_eq!(ignored(found), None);
}

#[test]
fn a_prefilled_reply_cannot_have_an_output_format() {
    let server = setup(says(&["{}"])).start();
    let format = json!({"type": "json_schema", "schema": {"type": "object"}});
    let prefilled =
        json!({"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "{"}]});
    for (fields, name) in [
        (json!({"output_config": {"format": format}}), "output_config.format"),
        (json!({"output_format": format}), "output_format"),
        (json!({"output_format": format, "continue_final_message": true}), "output_format"),
    ] {
        let refusal =
            error(&server.post(MESSAGES, &ask(with(&prefilled, fields))), 400, "invalid_request_error");
        assert!(refusal.starts_with(&format!("`{name}`: cannot be used with a prefilled")), "{refusal}");
    }
    let new_turn = with(&prefilled, json!({"output_format": format, "add_generation_prompt": true}));
    assert_eq!(message(&server, new_turn)["content"][0]["text"], "{}");
    let free = with(&prefilled, json!({"output_format": {"type": "text"}}));
    assert_eq!(server.post(MESSAGES, &ask(free)).status, 200);
}

#[test]
fn a_call_that_a_stop_sequence_cuts_has_no_input() {
    let reply =
        message(&setup(says(&[CALL])).start(), json!({"tools": [tool("f")], "stop_sequences": ["雨"]}));
    assert_eq!([&reply["content"][0]["input"], &reply["stop_reason"]], [&json!({}), &json!("stop_sequence")]);
}

#[test]
fn usage_splits_the_counted_prompt_by_what_the_cache_did() {
    let server = setup(letters()).start();
    let body = |billing| {
        let system = [format!("x-anthropic-billing-header: {billing}"), "Be brief.".to_owned()];
        with(
            &user("привет"),
            json!({"system": system.map(|text| json!({"type": "text", "text": text})), "tools": [tool("f")]}),
        )
    };
    assert_eq!(server.post(COUNT, &body(0)).json(), json!({"input_tokens": 43}));
    for (billing, most, expected) in [(1, 0, [3, 40, 0, 0]), (2, 2, [3, 0, 40, 2])] {
        let usage =
            server.post(MESSAGES, &with(&body(billing), json!({"max_tokens": most}))).json()["usage"].take();
        let keys =
            ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
        assert_eq!(keys.map(|key| usage[key].as_u64().unwrap()), expected);
    }
}

#[test]
fn what_has_no_effect_is_named_in_this_dialects_terms() {
    let server = Setup::new(says(&["ok"])).flags(&["--tool-call-parser", "hermes"]).start();
    let cited = json!({"type": "document", "citations": {"enabled": true}, "source": {"type": "content", "content": "a"}});
    for (fields, expected) in [
        (
            json!({"context_management": {"edits": []}, "metadata": {"user_id": "u"}}),
            "context_management, metadata",
        ),
        (json!({"tools": [tool("f"), {"type": "web_search_20250305", "name": "web_search"}]}), "tools[1]"),
        (json!({"thinking": {"type": "adaptive", "other": 1}}), "thinking.other, thinking.type"),
        (
            json!({"output_config": {"effort": "high", "task_budget": {}}}),
            "output_config.task_budget, output_config.effort",
        ),
        (json!({"messages": [{"role": "user", "content": [cited]}]}), "messages[0].content[0].citations"),
    ] {
        assert_eq!(server.post(MESSAGES, &ask(fields)).header("x-sconce-ignored"), Some(expected));
    }
}

#[test]
fn a_refusal_names_its_field_in_this_dialects_terms() {
    let server = setup(letters()).start();
    let blocks = |blocks| json!({"system": "a", "messages": [{"role": "user", "content": blocks}]});
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}});
    let result = |content| json!({"type": "tool_result", "tool_use_id": "1", "content": content});
    let format = |schema| json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}});
    let search = json!({"type": "web_search_20250305", "name": "web_search"});
    let built_in = "`tool_choice`: requires a call of a built-in tool";
    for (fields, start) in [
        (json!({"messages": [], "system": "a"}), "`messages`: is required"),
        (json!({"messages": [{"role": "tool", "content": "a"}]}), "`messages[0].role`"),
        (json!({"messages": [{"role": "user"}]}), "`messages[0].content`: is required"),
        (json!({"system": [image]}), "`system[0]`"),
        (blocks(json!([{"type": "server_tool_use"}])), "`messages[0].content[0]`"),
        (blocks(json!([result(json!("a")), image])), "`messages[0].content[1]`: is an image"),
        (blocks(json!([result(json!([image])), image])), "`messages[0].content[1]`: is an image"),
        (
            blocks(json!([{"type": "document", "source": {"type": "base64", "data": ""}}])),
            "`messages[0].content[0]`: this server reads no PDFs",
        ),
        (json!({"stop_sequences": [""]}), "`stop_sequences`"),
        (json!({"max_tokens": -1}), "`max_tokens`"),
        (json!({"thinking": {"type": "enabled", "budget_tokens": -1}}), "`thinking.budget_tokens`"),
        (format(json!({"type": "array", "uniqueItems": true})), "`output_config.format`"),
        (json!({"tools": [{"input_schema": {}}]}), "`tools[0]`"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "`tools[0]`"),
        (json!({"tools": [tool("f")], "tool_choice": {"type": "tool", "name": "g"}}), "`tool_choice`"),
        (json!({"tools": [{"name": "f", "parameters": {}}]}), "`tools[0].input_schema`: is required"),
        (json!({"tools": [{"name": "f", "input_schema": null}]}), "`tools[0].input_schema`: is required"),
        (json!({"tools": [search], "tool_choice": {"type": "any"}}), built_in),
        (
            json!({"tools": [search, tool("f")], "tool_choice": {"type": "tool", "name": "web_search"}}),
            built_in,
        ),
        (json!({"n": 2}), "`n`"),
        (json!({"mcp_servers": [{}]}), "`mcp_servers`"),
        (json!({"chat_template": "a"}), "`chat_template`"),
    ] {
        let message = error(&server.post(MESSAGES, &ask(fields)), 400, "invalid_request_error");
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn an_overflow_is_told_in_the_words_that_claude_code_knows_and_can_still_be_counted() {
    let server = setup(letters()).blocks(8).flags(&["--max-prompt-size", "1kB"]).start();
    let refusal = |len| {
        let body = with(&user(&"x".repeat(len)), json!({"stream": true}));
        error(&server.post(MESSAGES, &body), 400, "invalid_request_error")
    };
    server.post(MESSAGES, &user(&"x".repeat(22))).json();
    assert_eq!(refusal(23), "prompt is too long: 32 tokens > 31 maximum");
    assert!(refusal(2000).starts_with("prompt is too long: `messages`: has 2000 bytes"));
    assert_eq!(server.post(COUNT, &user(&"x".repeat(100))).json()["input_tokens"], 109);
}

#[test]
fn errors_from_every_layer_have_this_dialects_shape() {
    let server = setup(letters()).flags(&["--api-key", "k", "--max-body-size", "1kB"]).start();
    let (key, body) = (("x-api-key", "k"), ask(json!({"max_tokens": 1})).to_string());
    let send = |path, headers: &[_], body: &str| server.send(path, headers, body.as_bytes());
    for headers in [&[key][..], &[("authorization", "Bearer k")], &[key, ("authorization", "Bearer other")]] {
        send(MESSAGES, headers, &body).json();
    }
    error(&send(MESSAGES, &[], &body), 401, "authentication_error");
    error(&send(COUNT, &[("x-api-key", "other")], &body), 401, "authentication_error");
    error(&send(MESSAGES, &[key, ("origin", "http://other.example")], &body), 403, "permission_error");
    error(&send(MESSAGES, &[key], &ask(json!({"model": "claude"})).to_string()), 404, "not_found_error");
    error(&send("/v1/messages/batches", &[key], &body), 404, "not_found_error");
    error(&server.ask("GET", MESSAGES, &[key]), 405, "invalid_request_error");
    error(&send(MESSAGES, &[key], "{"), 400, "invalid_request_error");
    error(&send(MESSAGES, &[key], &" ".repeat(2000)), 413, "request_too_large");
    error(&Server::loading().post(MESSAGES, &user("hi")), 503, "overloaded_error");
}

#[test]
fn a_stream_that_fails_ends_with_an_error_event() {
    let server = setup(Arc::new(|history| {
        assert!(spoken(history).len() < 2, "a scripted fault");
        letters()(history)
    }))
    .start();
    let last = events(&server, &ask(json!({}))).pop().unwrap();
    assert_eq!([&last["type"], &last["error"]["type"]], ["error", "api_error"]);
    error(&server.post(MESSAGES, &ask(json!({}))), 500, "api_error");
}
