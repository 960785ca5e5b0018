//! Turns the items of `input` into chat messages.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::error::{ApiError, Result, require};
use crate::chat::Role;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object")]
enum Item {
    Message { role: Role, content: Value },
    FunctionCall { call_id: String, name: String, arguments: Value },
    FunctionCallOutput { call_id: String, output: Value },
    Reasoning { content: Option<Vec<Thought>>, summary: Option<Vec<Thought>> },
}

#[derive(Deserialize)]
struct Thought {
    text: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "a content part")]
enum Part {
    #[serde(alias = "output_text")]
    InputText {
        text: String,
    },
    InputImage {
        image_url: String,
        detail: Option<String>,
    },
}

pub fn messages(instructions: Option<&str>, input: Value) -> Result<Vec<Value>> {
    let items = match input {
        Value::String(text) => vec![json!({"role": "user", "content": text})],
        Value::Array(items) => items,
        _ => return Err(ApiError::invalid("input", "must be a string or a list of items")),
    };
    require!(!items.is_empty(), "input", "needs at least one item");
    let mut messages = Vec::from_iter(instructions.map(|text| json!({"role": "system", "content": text})));
    for (index, item) in items.into_iter().enumerate() {
        add(&mut messages, item)
            .map_err(|problem| ApiError::invalid(&format!("input[{index}]"), problem).param("input"))?;
    }
    Ok(messages)
}

fn add(messages: &mut Vec<Value>, mut item: Value) -> serde_json::Result<()> {
    if item.is_object() && item["type"].is_null() {
        item["type"] = "message".into();
    }
    match serde_json::from_value(item)? {
        Item::Reasoning { content, summary } => {
            let thoughts = content.filter(|thoughts| !thoughts.is_empty()).or(summary).unwrap_or_default();
            let text: String = thoughts.into_iter().map(|thought| thought.text).collect();
            messages.push(json!({"role": "assistant", "reasoning": text}));
        }
        Item::Message { role: Role::Assistant, content } => {
            assistant_turn(messages, &["content", "tool_calls"])["content"] = chat_content(content)?;
        }
        Item::Message { role, content } => {
            messages.push(json!({"role": role, "content": chat_content(content)?}))
        }
        Item::FunctionCall { call_id, name, arguments } => {
            let call = json!({"id": call_id, "function": {"name": name, "arguments": arguments}});
            match &mut assistant_turn(messages, &[])["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                none => *none = json!([call]),
            }
        }
        Item::FunctionCallOutput { call_id, output } => {
            messages.push(json!({"role": "tool", "tool_call_id": call_id, "content": chat_content(output)?}));
        }
    }
    Ok(())
}

/// The items of one reply are one message. It is the last, unless that already has one of `closers`.
fn assistant_turn<'a>(messages: &'a mut Vec<Value>, closers: &[&str]) -> &'a mut Value {
    let is_open =
        |last: &Value| last["role"] == "assistant" && closers.iter().all(|&key| last[key].is_null());
    if !messages.last().is_some_and(is_open) {
        messages.push(json!({"role": "assistant"}));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}

fn chat_content(content: Value) -> serde_json::Result<Value> {
    if content.is_string() {
        return Ok(content);
    }
    let parts = serde_json::from_value::<Vec<Part>>(content)?.into_iter().map(|part| match part {
        Part::InputText { text } => json!({"type": "text", "text": text}),
        Part::InputImage { image_url, detail } => {
            json!({"type": "image_url", "image_url": {"url": image_url, "detail": detail}})
        }
    });
    Ok(parts.collect())
}
