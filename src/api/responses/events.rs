//! Builds a response from the chunks of a chat stream, and tells each change to it as an event.

use serde_json::{Value, json};

use crate::api::error::ApiError;
use crate::api::reply::merge;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Reasoning,
    Message,
    Call,
}

/// The item that is being written.
struct Item {
    kind: Kind,
    /// All but its text and status.
    head: Value,
    text: String,
}

pub struct Builder {
    /// With no `output` yet.
    response: Value,
    /// The prompt's tokens that fill whole blocks of the prefix cache.
    cacheable_tokens: u64,
    output: Vec<Value>,
    open: Option<Item>,
    reasoning_tokens: u64,
    is_cut_short: bool,
    events: Vec<Value>,
    events_taken: usize,
}

impl Kind {
    /// What its events are called.
    fn subject(self) -> &'static str {
        match self {
            Self::Reasoning => "reasoning_text",
            Self::Message => "output_text",
            Self::Call => "function_call_arguments",
        }
    }

    fn part(self, text: &str) -> Option<Value> {
        match self {
            Self::Reasoning => Some(json!({"type": self.subject(), "text": text})),
            Self::Message => Some(json!({"type": self.subject(), "text": text, "annotations": []})),
            Self::Call => None,
        }
    }

    fn head(self) -> Value {
        let id = |prefix| format!("{prefix}_{:032x}", rand::random::<u128>());
        match self {
            Self::Reasoning => json!({"id": id("rs"), "type": "reasoning", "summary": [], "content": []}),
            Self::Message => json!({"id": id("msg"), "type": "message", "role": "assistant", "content": []}),
            Self::Call => json!({"id": id("fc"), "type": "function_call", "arguments": ""}),
        }
    }
}

impl Builder {
    /// `identity` is the response's id, model and time, and `settings` what it repeats of the request.
    pub fn new(mut identity: Value, settings: Value, cacheable_tokens: u64) -> Self {
        merge(
            &mut identity,
            json!({"status": null, "error": null, "incomplete_details": null, "usage": null}),
        );
        merge(&mut identity, settings);
        let mut builder = Self {
            response: identity,
            cacheable_tokens,
            output: Vec::new(),
            open: None,
            reasoning_tokens: 0,
            is_cut_short: false,
            events: Vec::new(),
            events_taken: 0,
        };
        builder.announce("created", "in_progress");
        builder.announce("in_progress", "in_progress");
        builder
    }

    pub fn take_events(&mut self) -> Vec<Value> {
        self.events_taken += self.events.len();
        std::mem::take(&mut self.events)
    }

    pub fn response(&self) -> Value {
        let mut response = self.response.clone();
        response["output"] = self.output.clone().into();
        response
    }

    pub fn absorb(&mut self, chunk: &Value) {
        let Some(choice) = chunk["choices"].get(0) else { return self.complete(&chunk["usage"]) };
        let delta = &choice["delta"];
        if let Some(text) = delta["reasoning"].as_str() {
            self.reasoning_tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or_default();
            self.write(Kind::Reasoning, text);
        }
        self.write(Kind::Message, delta["content"].as_str().unwrap_or_default());
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            if call["id"].is_string() {
                self.open(Kind::Call, json!({"call_id": call["id"], "name": call["function"]["name"]}));
            }
            self.write(Kind::Call, call["function"]["arguments"].as_str().unwrap_or_default());
        }
        self.is_cut_short = choice["finish_reason"] == "length";
    }

    pub fn fail(&mut self, error: &ApiError) {
        self.close("incomplete");
        let error = error.body()["error"].take();
        let code = if error["type"] == "server_error" { "server_error" } else { "invalid_prompt" };
        self.response["error"] = json!({"code": code, "message": error["message"]});
        self.announce("failed", "failed");
    }

    fn complete(&mut self, usage: &Value) {
        let status = if self.is_cut_short { "incomplete" } else { "completed" };
        self.close(status);
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or_default();
        let written = self.cacheable_tokens.saturating_sub(cached);
        self.response["incomplete_details"] =
            self.is_cut_short.then(|| json!({"reason": "max_output_tokens"})).into();
        self.response["usage"] = json!({
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": usage["total_tokens"],
        });
        self.announce(status, status);
    }

    fn open(&mut self, kind: Kind, fields: Value) {
        self.close("completed");
        let mut item = Item { kind, head: kind.head(), text: String::new() };
        merge(&mut item.head, fields);
        item.head["status"] = "in_progress".into();
        self.emit("output_item.added", json!({"output_index": self.output.len(), "item": item.head}));
        if let Some(part) = kind.part("") {
            self.emit_within(&item, "content_part.added", json!({"part": part}));
        }
        self.open = Some(item);
    }

    fn write(&mut self, kind: Kind, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.open.as_ref().is_none_or(|item| item.kind != kind) {
            self.open(kind, Value::Null);
        }
        let Some(mut item) = self.open.take() else { return };
        item.text += text;
        self.emit_within(&item, &format!("{}.delta", kind.subject()), json!({"delta": text}));
        self.open = Some(item);
    }

    fn close(&mut self, status: &str) {
        let Some(mut item) = self.open.take() else { return };
        let done = format!("{}.done", item.kind.subject());
        if let Some(part) = item.kind.part(&item.text) {
            self.emit_within(&item, &done, json!({"text": item.text}));
            self.emit_within(&item, "content_part.done", json!({"part": part}));
            item.head["content"] = json!([part]);
        } else {
            self.emit_within(&item, &done, json!({"arguments": item.text}));
            item.head["arguments"] = item.text.into();
        }
        item.head["status"] = status.into();
        self.emit("output_item.done", json!({"output_index": self.output.len(), "item": item.head}));
        self.output.push(item.head);
    }

    fn announce(&mut self, name: &str, status: &str) {
        self.response["status"] = status.into();
        self.emit(name, json!({"response": self.response()}));
    }

    fn emit_within(&mut self, item: &Item, name: &str, mut fields: Value) {
        merge(&mut fields, json!({"item_id": item.head["id"], "output_index": self.output.len()}));
        if item.kind != Kind::Call {
            fields["content_index"] = 0.into();
        }
        if name.starts_with(Kind::Message.subject()) {
            fields["logprobs"] = json!([]);
        }
        self.emit(name, fields);
    }

    fn emit(&mut self, name: &str, fields: Value) {
        let number = self.events_taken + self.events.len();
        let mut event = json!({"type": format!("response.{name}"), "sequence_number": number});
        merge(&mut event, fields);
        self.events.push(event);
    }
}
