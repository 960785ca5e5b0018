//! `/v1/responses`.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{letters, says, spoken};
use crate::server::{Server, Setup};
use crate::support::{CHAT, items, user, with};

pub const RESPONSES: &str = "/v1/responses";
const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>";

pub fn events(server: &Server, body: &Value) -> Vec<Value> {
    let response = server.post(RESPONSES, &with(body, json!({"stream": true})));
    assert_eq!(response.header("content-type"), Some("text/event-stream"), "{}", response.text);
    let events = response.text.split_terminator("\n\n").zip(0..).map(|(event, number)| {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let event: Value = serde_json::from_str(data).unwrap();
        assert_eq!((&event["type"], &event["sequence_number"]), (&json!(name), &json!(number)));
        event
    });
    events.collect()
}

/// Their names, with each run of deltas as one.
pub fn names(events: &[Value]) -> String {
    let mut names: Vec<_> =
        events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    names.dedup();
    names.join(" ")
}

pub fn without_ids(output: &Value) -> Value {
    let bare = |item: &Value| {
        let fields = item.as_object().unwrap().clone().into_iter();
        fields.filter(|(key, _)| !key.ends_with("id")).collect::<Value>()
    };
    items(output).map(bare).collect()
}

#[test]
fn reasoning_text_and_calls_become_items_streamed_or_not() {
    let script = says(&["<think>", "hm", "</think>", "ok", CALL, &CALL.replace('1', "2")]);
    let server = Setup::new(script).flags(&["--tool-call-parser", "hermes"]).start();
    let tools = json!([{"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": null}]);
    let body = json!({"input": "hi", "tools": tools, "temperature": 0, "metadata": {"k": "v"}});
    let whole = server.post(RESPONSES, &body).json();
    let call = |arguments| json!({"type": "function_call", "arguments": arguments, "name": "f", "status": "completed"});
    let expected = json!([
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}], "status": "completed"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok", "annotations": [], "logprobs": []}], "status": "completed"},
        call("{\"a\": 1}"), call("{\"a\": 2}"),
    ]);
    assert_eq!(without_ids(&whole["output"]), expected);
    assert_eq!(
        [&whole["status"], &whole["tools"], &whole["metadata"]["k"]],
        [&json!("completed"), &tools, &json!("v")]
    );
    assert_eq!(whole["usage"]["output_tokens_details"]["reasoning_tokens"], 3);
    assert_ne!(whole["output"][2]["call_id"], whole["output"][3]["call_id"]);

    let events = events(&server, &body);
    let text = |kind| {
        format!(
            "output_item.added content_part.added {kind}.delta {kind}.done content_part.done output_item.done"
        )
    };
    let call =
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done";
    let (reasoning, message) = (text("reasoning_text"), text("output_text"));
    assert_eq!(names(&events), format!("created in_progress {reasoning} {message} {call} {call} completed"));
    let output = &events.last().unwrap()["response"]["output"];
    assert_eq!(without_ids(output), expected);
    for ((index, item), text) in items(output).enumerate().zip(["hm", "ok", "{\"a\": 1}", "{\"a\": 2}"]) {
        let own =
            events.iter().filter(|event| event["item_id"] == item["id"] && event["output_index"] == index);
        assert_eq!(own.filter_map(|event| event["delta"].as_str()).collect::<String>(), text);
    }
}

#[test]
fn input_items_give_the_prompt_of_the_same_chat() {
    let template = "{{ messages | tojson }}{{ reasoning_effort }}<|bot|>";
    let server = Setup::new(letters()).template(template).start();
    let input = json!([
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "b"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "c", "annotations": []}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"x\": 1}"},
        {"type": "function_call", "call_id": "2", "name": "g", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "d"},
        {"role": "assistant", "content": "e"},
        {"role": "assistant", "content": "f"},
    ]);
    let call = |id, name, arguments| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let messages = json!([
        {"role": "system", "content": "s"},
        {"role": "user", "content": "a"},
        {"role": "assistant", "reasoning": "b", "content": "c", "tool_calls": [call("1", "f", "{\"x\": 1}"), call("2", "g", "{}")]},
        {"role": "tool", "tool_call_id": "1", "content": "d"},
        {"role": "assistant", "content": "e"},
        {"role": "assistant", "content": "f"},
    ]);
    let body =
        json!({"instructions": "s", "input": input, "reasoning": {"effort": "low"}, "max_output_tokens": 1});
    let usage = server.post(RESPONSES, &body).json()["usage"].take();
    let chat =
        server.post(CHAT, &json!({"messages": messages, "reasoning_effort": "low", "max_tokens": 1})).json();

    // The chat finds all but its last block in the cache only if the tokens are the same.
    let tokens = usage["input_tokens"].as_u64().unwrap();
    assert_eq!(chat["usage"]["prompt_tokens"], tokens);
    assert_eq!(chat["usage"]["prompt_tokens_details"]["cached_tokens"], (tokens - 1) / 4 * 4);
    assert_eq!(
        usage["input_tokens_details"],
        json!({"cached_tokens": 0, "cache_write_tokens": tokens / 4 * 4})
    );
}

#[test]
fn instructions_need_no_input_and_a_refusal_is_text() {
    let server = Server::start(letters());
    let prompt_len = |fields| {
        let response = server.post(RESPONSES, &with(&json!({"max_output_tokens": 1}), fields)).json();
        response["usage"]["input_tokens"].clone()
    };
    let refusal = json!([{"role": "assistant", "content": [{"type": "refusal", "refusal": "Нет."}]}]);
    for fields in [
        json!({"instructions": "Нет."}),
        json!({"instructions": "Нет.", "input": []}),
        json!({"input": refusal}),
    ] {
        assert_eq!(prompt_len(fields), "Нет.".len() + 3);
    }
}

#[test]
fn allowed_tools_are_named_beside_their_type() {
    let server = Setup::new(letters()).flags(&["--tool-call-parser", "hermes"]).start();
    let [f, g] = ["f", "g"].map(|name| json!({"type": "function", "name": name}));
    for allowed in [&f, &g] {
        let choice = json!({"type": "allowed_tools", "mode": "required", "tools": [allowed]});
        let body = json!({"input": "hi", "tools": [f, g], "tool_choice": choice, "temperature": 0});
        let response = server.post(RESPONSES, &body).json();
        assert_eq!([&response["output"][0]["name"], &response["tool_choice"]], [&allowed["name"], &choice]);
    }
}

#[test]
fn controls_and_formats_take_effect_and_a_cut_reply_is_incomplete() {
    let server = Server::start(letters());
    let respond = |fields| server.post(RESPONSES, &with(&json!({"input": "hi", "temperature": 0}), fields));
    let text = |response: &Value| response["output"][0]["content"][0]["text"].clone();
    let cut = respond(json!({"max_output_tokens": 3, "presence_penalty": 2})).json();
    assert_eq!(
        [text(&cut), cut["status"].clone(), cut["output"][0]["status"].clone()],
        ["aba", "incomplete", "incomplete"]
    );
    assert_eq!(cut["incomplete_details"], json!({"reason": "max_output_tokens"}));
    assert!(
        names(&events(&server, &json!({"input": "hi", "max_output_tokens": 1}))).ends_with("done incomplete")
    );

    let format = json!({"type": "json_schema", "name": "n", "schema": {"const": "dc"}, "strict": true});
    let shaped =
        respond(json!({"text": {"format": format, "verbosity": "low"}, "store": true, "background": false}));
    assert_eq!(text(&shaped.json()), "\"dc\"");
    assert_eq!(shaped.header("x-sconce-ignored"), Some("text.verbosity, store"));
}

#[test]
fn the_tokens_of_the_text_have_the_logprobs_that_a_chat_gives_them() {
    let script = says(&["<think>", "hm", "</think>", "\n", "雨", " it", "<", "b", CALL]);
    let server = Setup::new(script).flags(&["--tool-call-parser", "hermes"]).start();
    let function = json!({"name": "f", "parameters": {"type": "object"}});
    let chat =
        json!({"tools": [{"type": "function", "function": function}], "logprobs": true, "top_logprobs": 2});
    let body =
        json!({"input": "hi", "tools": [with(&function, json!({"type": "function"}))], "temperature": 0});
    let chat = server.post(CHAT, &with(&with(&user("hi"), chat), json!({"temperature": 0}))).json();
    let expected = &chat["choices"][0]["logprobs"]["content"].as_array().unwrap()[5..11];
    let logprobs = |response: &Value| response["output"][1]["content"][0]["logprobs"].clone();

    let asked = with(&body, json!({"include": ["message.output_text.logprobs"], "top_logprobs": 2}));
    let response = server.post(RESPONSES, &asked);
    assert_eq!(response.header("x-sconce-ignored"), None);
    assert_eq!(response.json()["output"][1]["content"][0]["text"], "雨 it<b");
    assert_eq!(logprobs(&response.json()), json!(expected));
    let events = events(&server, &asked);
    for name in ["response.output_text.delta", "response.output_text.done"] {
        let own = events.iter().filter(|event| event["type"] == name);
        assert_eq!(
            Value::from_iter(own.flat_map(|event| items(&event["logprobs"]).cloned())),
            json!(expected)
        );
    }
    let bare = logprobs(&server.post(RESPONSES, &with(&asked, json!({"top_logprobs": 0}))).json());
    assert_eq!([&bare[3]["token"], &bare[3]["top_logprobs"]], [&json!(" it"), &json!([])]);
}

#[test]
fn refusals_name_this_routes_own_fields() {
    let server = Server::start(letters());
    for (fields, param, words) in [
        (json!({"previous_response_id": "resp_1"}), "previous_response_id", "stores nothing"),
        (json!({"background": true}), "background", "stores nothing"),
        (json!({"n": 2}), "n", "/v1/chat/completions"),
        (json!({"logprobs": true}), "logprobs", "`include`"),
        (json!({"top_logprobs": 100_000}), "top_logprobs", "`top_logprobs`"),
        (json!({"messages": []}), "messages", "`input`"),
        (json!({"tools": [{"name": "f"}]}), "tools", "`type`"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "tools", "`name`"),
        (json!({"tool_choice": {"type": "file_search"}}), "tool_choice", "not served"),
        (json!({"tool_choice": "always"}), "tool_choice", "required"),
        (json!({"input": null}), "input", "required"),
        (json!({"input": []}), "input", "at least one"),
        (json!({"input": [7]}), "input", "input[0]"),
        (json!({"input": [{"type": "item_reference", "id": "1"}]}), "input", "item_reference"),
        (json!({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}), "input", "input_file"),
        (
            json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}),
            "input",
            "image",
        ),
        (json!({"input": "a".repeat(2000)}), "input", "`input`"),
        (json!({"max_output_tokens": 0}), "max_output_tokens", "`max_output_tokens`"),
        (json!({"text": {"format": {"type": "json_schema"}}}), "text", "`schema`"),
        (json!({"text": {"format": {"type": "yaml"}}}), "text", "`text`"),
    ] {
        server.post(RESPONSES, &with(&json!({"input": "hi", "stream": true}), fields)).refuses(param, words);
    }
}

#[test]
fn a_refusal_names_the_item_at_fault_however_items_become_messages() {
    let template = "{% for m in messages %}{% for part in m.content %}\
        {{ '<bos>' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}<|bot|>";
    let server = Setup::new(letters()).seeing().template(template).start();
    let image = json!([{"type": "input_text", "text": "a"}, {"type": "input_image", "image_url": "data:,"}]);
    let call = json!({"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"});
    let thought = json!({"type": "reasoning", "summary": [{"text": "hm"}]});
    for (last, place) in [
        (json!({"role": "user", "content": image}), "`input[3].content[1]`"),
        (json!({"type": "function_call_output", "call_id": "1", "output": image}), "`input[3].output[1]`"),
        (json!({"role": "tool", "content": "sun"}), "`input[3]`"),
    ] {
        let input = json!([{"role": "user", "content": "hi"}, thought, call, last]);
        server.post(RESPONSES, &json!({"instructions": "Be brief.", "input": input})).refuses("input", place);
    }
}

#[test]
fn a_failure_ends_the_stream_with_failed() {
    let server = Server::start(Arc::new(|history| {
        assert!(spoken(history).len() < 2, "the model breaks");
        letters()(history)
    }));
    let body = json!({"input": "hi", "temperature": 0});
    server.post(RESPONSES, &body).error(500);
    let events = events(&server, &body);
    assert!(names(&events).ends_with("output_item.done failed"));
    let response = &events.last().unwrap()["response"];
    assert_eq!([&response["status"], &response["error"]["code"]], ["failed", "server_error"]);
}

#[test]
fn scores_count_against_the_queue_even_in_a_stream() {
    let server = Setup::new(letters()).flags(&["--max-queue-size", "70kB"]).start();
    for (asking, field, fitting) in [
        (json!({"top_logprobs": 19}), "top_logprobs", 23),
        (json!({"include": ["message.output_text.logprobs"]}), "include", 466),
    ] {
        let body = |most| with(&asking, json!({"input": "hi", "max_output_tokens": most}));
        assert!(names(&events(&server, &body(fitting))).ends_with("incomplete"));
        server.post(RESPONSES, &body(fitting + 1)).refuses(field, "--max-queue-size");
        let last = events(&server, &body(fitting + 1)).pop().unwrap();
        assert_eq!(last["type"], "response.failed");
        let message = last["response"]["error"]["message"].as_str().unwrap();
        assert!(message.starts_with(&format!("`{field}`: the scores")), "{message}");
    }
}
