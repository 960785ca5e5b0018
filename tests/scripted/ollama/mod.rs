//! Ollama's routes.

mod chat;
mod clients;
mod embed;
mod fields;
mod generate;
mod models;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{BOT, Script, tokenizer};
use crate::server::{Server, Setup};
use crate::support::{Response, items, user, with};

const CHAT: &str = "/api/chat";
const GENERATE: &str = "/api/generate";
const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"雨\"}}\n</tool_call>";
const TEMPLATE: &str = "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}\
    {% if enable_thinking %}THINK{% endif %}{% for m in messages %}\
    [{{ m.role }}{% if m.reasoning %} {{ m.reasoning }}{% endif %}{% if m.tool_call_id %} {{ m.tool_call_id }}{% endif %}: {{ m.content }}\
    {% for c in m.tool_calls or [] %}{{ c.id }}={{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}]{% endfor %}\
    {% if add_generation_prompt %}<|bot|>{% endif %}";

fn setup(script: Script) -> Setup {
    Setup::new(script).template(TEMPLATE).flags(&["--tool-call-parser", "hermes"])
}

fn ask(fields: Value) -> Value {
    with(&with(&user("hi"), json!({"temperature": 0})), fields)
}

fn tool(name: &str) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}})
}

/// The script, and what tells the text that it saw last, up to the reply.
fn watched(script: Script) -> (Script, impl Fn() -> String) {
    let latest = Arc::new(Mutex::new(Vec::new()));
    let (seen, tokenizer) =
        (Arc::clone(&latest), sconce::internal::Tokenizer::from_json(&tokenizer()).unwrap());
    let watching = Arc::new(move |history: &[_]| {
        *seen.lock().unwrap() = history.to_vec();
        script(history)
    });
    let prompt = move || {
        let history = latest.lock().unwrap();
        let tokens = history.iter().take_while(|&&token| token != BOT);
        String::from_utf8_lossy(&Vec::from_iter(tokens.flat_map(|&token| tokenizer.bytes(token)).copied()))
            .into()
    };
    (watching, prompt)
}

#[track_caller]
fn lines(response: &Response) -> Vec<Value> {
    let head = (response.status, response.header("content-type"));
    assert_eq!(head, (200, Some("application/x-ndjson")), "{}", response.text);
    response.text.strip_suffix('\n').unwrap().split('\n').map(|line| line.parse().unwrap()).collect()
}

/// What a reply says and counts, joined as a client joins a stream.
#[track_caller]
fn joined(lines: &[Value]) -> Value {
    let (last, others) = lines.split_last().unwrap();
    assert!(last["done"] == true && others.iter().all(|line| line["done"] == false), "{lines:?}");
    let parts = || lines.iter().map(|line| line.get("message").unwrap_or(line));
    let sum = |key: &str| String::from_iter(parts().filter_map(|part| part[key].as_str()));
    let calls = parts().flat_map(|part| items(&part["tool_calls"])).map(|call| &call["function"]);
    json!({
        "text": sum("content") + &sum("response"), "thinking": sum("thinking"), "calls": Vec::from_iter(calls),
        "logprobs": Vec::from_iter(lines.iter().flat_map(|line| items(&line["logprobs"]))),
        "reason": last["done_reason"], "tokens": [last["prompt_eval_count"], last["eval_count"]],
    })
}

/// The reply to a repeatable request, which must be the same streamed and not.
#[track_caller]
fn reply(server: &Server, path: &str, body: &Value) -> Value {
    let whole = joined(&[server.post(path, &with(body, json!({"stream": false}))).json()]);
    assert_eq!(joined(&lines(&server.post(path, body))), whole, "{body}");
    whole
}

/// The message of an error, which must have Ollama's shape.
#[track_caller]
fn error(response: &Response, status: u16) -> String {
    assert_eq!(response.status, status, "{}", response.text);
    let body: Value = response.text.parse().unwrap();
    assert_eq!(body.as_object().unwrap().len(), 1, "{body}");
    body["error"].as_str().unwrap().to_owned()
}

#[track_caller]
fn refuses(response: &Response, path: &str) {
    let message = error(response, 400);
    assert!(message.starts_with(&format!("`{path}`")), "not {path}: {message}");
}
