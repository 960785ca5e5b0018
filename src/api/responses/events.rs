//! Builds a response from the chunks of a chat stream, and tells each change to it as an event.

use super::output::{
    Change, Content, Event, IncompleteDetails, InputDetails, Item, News, OutputDetails, Part, Response,
    ResponseError, ResponseUsage, Status, Within,
};
use crate::api::chat::{ChatOutput, Turn};
use crate::api::envelope::{Envelope, FinishReason, Usage};
use crate::api::error::{ApiError, ErrorDetails, Fault};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Reasoning,
    Message,
    Call,
}

/// The item that is being written.
struct Open {
    kind: Kind,
    id: String,
    /// Of a call.
    call_id: Option<String>,
    name: Option<String>,
    text: String,
}

pub struct Builder {
    /// With the items that are closed.
    pub response: Response,
    /// The prompt's tokens that fill whole blocks of the prefix cache.
    cacheable_tokens: usize,
    open: Option<Open>,
    reasoning_tokens: usize,
    is_cut_short: bool,
    events: Vec<Event>,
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

    fn id_prefix(self) -> &'static str {
        match self {
            Self::Reasoning => "rs",
            Self::Message => "msg",
            Self::Call => "fc",
        }
    }
}

impl Open {
    fn part(&self) -> Option<Part> {
        match self.kind {
            Kind::Reasoning => Some(Part::ReasoningText { text: self.text.clone() }),
            Kind::Message => Some(Part::OutputText { text: self.text.clone(), annotations: [] }),
            Kind::Call => None,
        }
    }

    fn item(&self, content: Vec<Part>, status: Status) -> Item {
        let content = match self.kind {
            Kind::Reasoning => Content::Reasoning { summary: [], content },
            Kind::Message => Content::Message { role: "assistant", content },
            Kind::Call => Content::FunctionCall {
                arguments: self.text.clone(),
                call_id: self.call_id.clone(),
                name: self.name.clone(),
            },
        };
        Item { id: self.id.clone(), content, status }
    }
}

impl Builder {
    pub fn new(response: Response, cacheable_tokens: usize) -> Self {
        let mut builder = Self {
            response,
            cacheable_tokens,
            open: None,
            reasoning_tokens: 0,
            is_cut_short: false,
            events: Vec::new(),
            events_taken: 0,
        };
        builder.announce("created", Status::InProgress);
        builder.announce("in_progress", Status::InProgress);
        builder
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.events_taken += self.events.len();
        std::mem::take(&mut self.events)
    }

    pub fn absorb(&mut self, mut chunk: Envelope<ChatOutput>) {
        let usage = chunk.usage.unwrap_or_default();
        let Some(choice) = chunk.choices.pop() else { return self.complete(&usage) };
        let (Turn::Delta(delta) | Turn::Message(delta)) = choice.fields.turn;
        if let Some(text) = delta.reasoning {
            self.reasoning_tokens = usage.completion_tokens;
            self.write(Kind::Reasoning, text);
        }
        self.write(Kind::Message, delta.content.flatten().unwrap_or_default());
        for call in delta.tool_calls {
            if call.id.is_some() {
                self.open(Kind::Call, call.id, call.function.name);
            }
            self.write(Kind::Call, call.function.arguments);
        }
        self.is_cut_short = choice.finish_reason == Some(FinishReason::Length);
    }

    pub fn fail(&mut self, error: &ApiError) {
        self.close(Status::Incomplete);
        let ErrorDetails { message, r#type, .. } = error.body().error;
        let code = match r#type {
            Fault::Server => "server_error",
            Fault::Request => "invalid_prompt",
        };
        self.response.error = Some(ResponseError { code, message });
        self.announce("failed", Status::Failed);
    }

    fn complete(&mut self, usage: &Usage) {
        let (name, status) = if self.is_cut_short {
            ("incomplete", Status::Incomplete)
        } else {
            ("completed", Status::Completed)
        };
        self.close(status);
        let cached_tokens = usage.prompt_tokens_details.cached_tokens;
        let cache_write_tokens = self.cacheable_tokens.saturating_sub(cached_tokens);
        self.response.incomplete_details =
            self.is_cut_short.then_some(IncompleteDetails { reason: "max_output_tokens" });
        self.response.usage = Some(ResponseUsage {
            input_tokens: usage.prompt_tokens,
            input_tokens_details: InputDetails { cached_tokens, cache_write_tokens },
            output_tokens: usage.completion_tokens,
            output_tokens_details: OutputDetails { reasoning_tokens: self.reasoning_tokens },
            total_tokens: usage.total_tokens,
        });
        self.announce(name, status);
    }

    fn open(&mut self, kind: Kind, call_id: Option<String>, name: Option<String>) {
        self.close(Status::Completed);
        let id = format!("{}_{:032x}", kind.id_prefix(), rand::random::<u128>());
        let open = Open { kind, id, call_id, name, text: String::new() };
        self.emit_item("output_item.added", open.item(Vec::new(), Status::InProgress));
        if let Some(part) = open.part() {
            self.emit_within(&open, "content_part.added", News::Part(part));
        }
        self.open = Some(open);
    }

    fn write(&mut self, kind: Kind, text: String) {
        if text.is_empty() {
            return;
        }
        if self.open.as_ref().is_none_or(|open| open.kind != kind) {
            self.open(kind, None, None);
        }
        let Some(mut open) = self.open.take() else { return };
        open.text += &text;
        self.emit_within(&open, &format!("{}.delta", kind.subject()), News::Delta(text));
        self.open = Some(open);
    }

    fn close(&mut self, status: Status) {
        let Some(open) = self.open.take() else { return };
        let done = format!("{}.done", open.kind.subject());
        if let Some(part) = open.part() {
            self.emit_within(&open, &done, News::Text(open.text.clone()));
            self.emit_within(&open, "content_part.done", News::Part(part));
        } else {
            self.emit_within(&open, &done, News::Arguments(open.text.clone()));
        }
        let item = open.item(Vec::from_iter(open.part()), status);
        self.emit_item("output_item.done", item.clone());
        self.response.output.push(item);
    }

    fn announce(&mut self, name: &str, status: Status) {
        self.response.status = status;
        self.emit(name, Change::Response { response: self.response.clone().into() });
    }

    fn emit_item(&mut self, name: &str, item: Item) {
        self.emit(name, Change::Item { output_index: self.response.output.len(), item });
    }

    fn emit_within(&mut self, open: &Open, name: &str, news: News) {
        let within = Within {
            news,
            item_id: open.id.clone(),
            output_index: self.response.output.len(),
            content_index: (open.kind != Kind::Call).then_some(0),
            logprobs: name.starts_with(Kind::Message.subject()).then_some([]),
        };
        self.emit(name, Change::Within(within));
    }

    fn emit(&mut self, name: &str, change: Change) {
        let sequence_number = self.events_taken + self.events.len();
        self.events.push(Event { r#type: format!("response.{name}"), sequence_number, change });
    }
}
