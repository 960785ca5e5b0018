//! What Codex adds to `/v1/responses`: namespaces, custom tools, searches for tools, and its items and hints.

use serde_json::{Value, json};

use crate::families::{FAMILIES, Family, each_of};
use crate::model::{letters, says};
use crate::responses::{RESPONSES, events, names, without_ids};
use crate::server::{Server, Setup};
use crate::support::{items, with};

const LINES: &str = "start: \"*** Begin\" LF (\"+\" /(.*)/ LF)+ \"*** End\" LF?\n%import common.LF";
/// Shows all that it is given.
const TEMPLATE: &str = "{{ tools | tojson }}{{ reasoning_effort }}{{ messages | tojson }}<|bot|>";

fn function(name: &str) -> Value {
    json!({"type": "function", "name": name, "description": "Does it."})
}

fn namespace(name: &str, tools: &[Value]) -> Value {
    json!({"type": "namespace", "name": name, "description": "Sky.", "tools": tools})
}

fn custom(name: &str, syntax: &str, definition: &str) -> Value {
    json!({"type": "custom", "name": name, "format": {"type": "grammar", "syntax": syntax, "definition": definition}})
}

fn search() -> Value {
    json!({"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {"type": "string"}}}})
}

fn hermes(setup: Setup) -> Server {
    setup.template(TEMPLATE).blocks(2048).flags(&["--tool-call-parser", "hermes"]).start()
}

fn calling(calls: &[(&str, Value)]) -> Server {
    let spell = |(name, arguments): &(_, _)| {
        format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
    };
    hermes(Setup::new(says(&[&String::from_iter(calls.iter().map(spell))])))
}

/// The items of a greedy response, the same streamed and not.
#[track_caller]
fn output(server: &Server, fields: Value) -> Value {
    let body = with(&json!({"input": "hi", "temperature": 0}), fields);
    let whole = without_ids(&server.post(RESPONSES, &body).json()["output"]);
    let done = events(server, &body).into_iter().filter(|event| event["type"] == "response.output_item.done");
    assert_eq!(without_ids(&done.map(|event| event["item"].clone()).collect()), whole);
    whole
}

/// Whether two requests have the same prompt, to within its last block.
fn have_one_prompt(server: &Server, one: Value, other: Value) -> bool {
    let usage =
        |body| server.post(RESPONSES, &with(body, json!({"max_output_tokens": 1}))).json()["usage"].take();
    let (one, other) = (usage(&one), usage(&other));
    let tokens = one["input_tokens"].as_u64().unwrap();
    other["input_tokens"] == tokens && other["input_tokens_details"]["cached_tokens"] == (tokens - 1) / 4 * 4
}

/// A call of `weather` whose one argument is `input`.
fn raw_call(family: &Family, input: &str) -> String {
    let is_raw = ["qwen3_coder", "functiongemma", "gemma4"].contains(&family.parser);
    let quoted = json!(input).to_string();
    family.spell(&[if is_raw { input } else { &quoted[1..quoted.len() - 1] }]).replacen("city", "input", 1)
}

#[test]
fn a_custom_tools_input_is_raw_and_keeps_to_its_grammar_in_every_format() {
    let patch = "*** Begin\n+雨 \"a\" \\n <b>\n+\n*** End";
    each_of(&FAMILIES, |family, actor| {
        let call = |tool: Value, input: &str, more: Value| {
            let reply = raw_call(family, input);
            let is_open = matches!(family.thought, Some(["", _]));
            let reply = if is_open { family.reasoned("", &reply) } else { reply };
            let body = with(&json!({"input": "hi", "tools": [tool], "temperature": 0}), more);
            let trial = with(&body, json!({"max_output_tokens": 1, "finish_in_budget": false}));
            actor.learn_after(&reply, || {
                actor.server.post(RESPONSES, &trial).json()["usage"]["input_tokens"].take()
            });
            items(&output(&actor.server, body)).last().unwrap().clone()
        };
        let expected =
            json!({"type": "custom_tool_call", "input": patch, "name": "weather", "status": "completed"});
        assert_eq!(call(custom("weather", "lark", LINES), patch, json!({})), expected);
        assert_eq!(call(json!({"type": "custom", "name": "weather"}), patch, json!({})), expected);
        // The model wants a third letter, and has to be led to the end.
        let limits = json!({"max_output_tokens": 200, "finish_in_budget": true});
        assert_eq!(call(custom("weather", "regex", "é\"{2}\n!"), "é\"\"\"", limits)["input"], "é\"\"\n!");
    });
}

#[test]
fn a_custom_tools_input_is_streamed_without_its_escapes() {
    let server = calling(&[("edit", json!({"input": "a\n\"雨\"\u{1}"}))]);
    let body = json!({"input": "hi", "temperature": 0, "tools": [{"type": "custom", "name": "edit"}]});
    let events = events(&server, &body);
    let input = "custom_tool_call_input";
    assert!(
        names(&events).ends_with(&format!("added {input}.delta {input}.done output_item.done completed"))
    );
    let deltas = Vec::from_iter(events.iter().filter_map(|event| event["delta"].as_str()));
    assert_eq!(deltas, ["a", "\n", "\"", "雨", "\"", "\u{1}"]);
    assert_eq!(events[events.len() - 3]["input"], deltas.concat());
}

#[test]
fn a_call_comes_back_with_its_namespace_and_as_its_own_kind_of_item() {
    let server = calling(&[
        ("sky__f", json!({})),
        ("f", json!({})),
        ("sky__edit", json!({"input": "é"})),
        ("g", json!({})),
        ("tool_search", json!({"query": "雨"})),
    ]);
    let sky = namespace("sky", &[function("f"), custom("edit", "regex", ".")]);
    let tools = json!([function("f"), sky, namespace("functions", &[function("g")]), search()]);
    let done = |item| with(&json!({"type": "function_call", "status": "completed"}), item);
    let expected = [
        json!({"arguments": "{}", "name": "f", "namespace": "sky"}),
        json!({"arguments": "{}", "name": "f"}),
        json!({"type": "custom_tool_call", "input": "é", "name": "edit", "namespace": "sky"}),
        json!({"arguments": "{}", "name": "g", "namespace": "functions"}),
        json!({"type": "tool_search_call", "arguments": {"query": "雨"}, "execution": "client"}),
    ];
    assert_eq!(output(&server, json!({"tools": tools})), json!(expected.map(done)));
}

#[test]
fn a_choice_may_name_a_custom_tool_a_member_or_a_namespace() {
    let server = hermes(Setup::new(letters()));
    let tools = json!([function("a"), namespace("sky", &[function("f")]), custom("edit", "regex", "é")]);
    let allowed = |tool| json!({"type": "allowed_tools", "mode": "required", "tools": [tool]});
    for (choice, name) in [
        (json!({"type": "custom", "name": "edit"}), "edit"),
        (json!({"type": "function", "name": "f", "namespace": "sky"}), "f"),
        (allowed(json!({"type": "namespace", "name": "sky"})), "f"),
    ] {
        assert_eq!(output(&server, json!({"tools": tools, "tool_choice": choice}))[0]["name"], name);
    }
}

#[test]
fn codexs_items_give_the_prompt_of_plain_ones() {
    let server = hermes(Setup::new(letters()));
    let user = |text| json!({"role": "user", "content": text});
    let call = |id, name, arguments: Value| json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments});
    let result = |id, output| json!({"type": "function_call_output", "call_id": id, "output": output});
    let codex = json!([
        {"type": "additional_tools", "role": "developer", "tools": [namespace("sky", &[function("f"), function("g")])]},
        user("a"),
        {"type": "web_search_call", "status": "completed", "action": {"type": "search"}},
        {"type": "function_call", "call_id": "1", "name": "f", "namespace": "sky", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "2", "name": "edit", "input": "é\n"},
        {"type": "local_shell_call", "call_id": "3", "action": {"command": ["ls"]}},
        {"type": "custom_tool_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "b"}]},
        {"type": "local_shell_call_output", "id": "3", "output": "д"},
        {"type": "local_shell_call_output", "id": "lsh", "call_id": "3", "output": "ж"},
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
        {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": [{"type": "encrypted_content", "encrypted_content": "c"}]},
    ]);
    let plain = json!([
        user("a"),
        call("1", "sky__f", json!({})),
        call("2", "edit", json!({"input": "é\n"})),
        call("3", "local_shell", json!({"command": ["ls"]})),
        result("2", "b"),
        result("3", "д"),
        result("3", "ж"),
        user("c"),
    ]);
    let tools =
        json!([with(&function("sky__f"), json!({"description": "Sky.\n\nDoes it."})), function("sky__g")]);
    assert!(have_one_prompt(
        &server,
        json!({"input": codex, "reasoning": {"effort": "low"}}),
        json!({"input": plain, "tools": tools, "reasoning": {"effort": "high"}}),
    ));
}

#[test]
fn tools_that_come_later_can_be_called_and_leave_the_start_of_the_prompt_as_it_was() {
    let server = calling(&[("sky__f", json!({}))]);
    let found = [namespace("sky", &[with(&function("f"), json!({"defer_loading": true}))])];
    let described =
        json!([{"type": "function", "function": {"name": "sky__f", "description": "Sky.\n\nDoes it."}}]);
    let user = json!({"role": "user", "content": "hi"});
    let searched = json!([
        user,
        {"type": "tool_search_call", "call_id": "1", "execution": "client", "arguments": {"query": "sky"}},
        {"type": "tool_search_output", "call_id": "1", "execution": "client", "tools": found},
    ]);
    let added = json!({"type": "additional_tools", "role": "developer", "tools": found});
    for input in [searched.clone(), json!([user, added, added])] {
        assert_eq!(output(&server, json!({"input": input, "tools": [search()]}))[0]["namespace"], "sky");
    }
    let plain = json!([
        user,
        {"type": "function_call", "call_id": "1", "name": "tool_search", "arguments": {"query": "sky"}},
        {"type": "function_call_output", "call_id": "1", "output": described.to_string()},
    ]);
    let [searched, plain] = [searched, plain].map(|input| json!({"input": input, "tools": [search()]}));
    assert!(have_one_prompt(&server, plain, searched));
}

#[test]
fn built_in_tools_and_hints_are_named_as_ignored() {
    let server = calling(&[("f", json!({}))]);
    let searched = json!({"type": "web_search_call"});
    let body = json!({
        "input": [searched, searched, {"role": "user", "content": "hi"}],
        "tools": [{"type": "web_search"}, function("f"), {"type": "tool_search"}],
        "include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}, "store": false,
        "prompt_cache_key": "k", "client_metadata": {"a": "b"}, "temperature": 0,
    });
    let response = server.post(RESPONSES, &body);
    assert_eq!(response.json()["output"][0]["name"], "f");
    assert_eq!(response.json()["tools"][0], body["tools"][0]);
    let ignored = "prompt_cache_key, client_metadata, reasoning.summary, include, input.web_search_call, \
                   tools.tool_search, tools.web_search";
    assert_eq!(response.header("x-sconce-ignored"), Some(ignored));
}

#[test]
fn a_faulty_tool_is_refused_by_name() {
    let server = hermes(Setup::new(letters()).flags(&["--max-schema-size", "1KiB"]));
    for (tools, words) in [
        (json!([custom("edit", "lark", "start: missing")]), "the grammar of the tool \"edit\""),
        (json!([custom("edit", "regex", "(")]), "the grammar of the tool \"edit\""),
        (json!([custom("edit", "ebnf", "a")]), "ebnf"),
        (json!([namespace("a", &[namespace("b", &[])])]), "cannot hold another"),
        (json!([namespace(&"a".repeat(257), &[])]), "256 bytes"),
        (json!([namespace("a", &[function("f")]), function("a__f")]), "two are named"),
    ] {
        server.post(RESPONSES, &json!({"input": "hi", "tools": tools})).refuses("tools", words);
    }
    let added = json!({"type": "additional_tools", "tools": [function(&"a".repeat(600))]});
    server.post(RESPONSES, &json!({"input": [added, added]})).refuses("input", "--max-schema-size");
}

#[test]
fn a_built_in_tool_may_be_allowed_but_not_forced() {
    let server = calling(&[("f", json!({}))]);
    let web = json!({"type": "web_search"});
    let allowed = |mode, tools| json!({"type": "allowed_tools", "mode": mode, "tools": tools});
    let body =
        |choice| json!({"input": "hi", "tools": [web, function("f"), function("g")], "tool_choice": choice});
    assert_eq!(output(&server, body(allowed("auto", json!([web, function("f")]))))[0]["name"], "f");
    assert_eq!(output(&server, body(allowed("required", json!([web, function("g")]))))[0]["name"], "g");
    let none_left =
        with(&body(allowed("auto", json!([web, {"type": "file_search"}]))), json!({"max_output_tokens": 60}));
    assert!(items(&output(&server, none_left.clone())).all(|item| item["type"] == "message"));
    let ignored = Some("tools.file_search, tools.web_search");
    assert_eq!(server.post(RESPONSES, &none_left).header("x-sconce-ignored"), ignored);
    for forced in [
        body(web.clone()),
        body(json!({"type": "tool_search"})),
        body(allowed("required", json!([web]))),
        json!({"input": "hi", "tools": [web], "tool_choice": "required"}),
    ] {
        server.post(RESPONSES, &forced).refuses("tool_choice", "built-in tool, and those are not served");
    }
    server
        .post(RESPONSES, &json!({"input": "hi", "tool_choice": "required"}))
        .refuses("tool_choice", "needs `tools`");
}

#[test]
fn a_call_that_a_stop_string_cuts_is_incomplete() {
    let tools = json!([function("f"), custom("edit", "regex", "а雨б"), search(), {"type": "function", "name": "g", "parameters": {"type": "object"}}]);
    for call in [
        ("edit", json!({"input": "а雨б"})),
        ("g", json!({"a": "雨"})),
        ("tool_search", json!({"query": "雨"})),
    ] {
        let server = calling(&[("f", json!({})), call]);
        for (stop, last) in [("雨", "incomplete"), ("雪", "completed")] {
            let output = output(&server, json!({"tools": tools, "stop": stop}));
            assert_eq!(Vec::from_iter(items(&output).map(|item| &item["status"])), ["completed", last]);
        }
    }
    let said = output(&hermes(Setup::new(says(&["а雨б"]))), json!({"tools": tools, "stop": "雨"}));
    assert_eq!(said[0]["status"], "completed");
}

#[test]
fn tools_that_only_messages_bring_are_listed() {
    let server = hermes(Setup::new(letters()));
    let input =
        json!([{"role": "user", "content": "hi"}, {"type": "additional_tools", "tools": [function("f")]}]);
    assert!(have_one_prompt(
        &server,
        json!({"input": input}),
        json!({"input": input, "tools": [function("f")]})
    ));
}
