//! Builds a response from the core's events, and tells each change to it as an event of its own.

use serde_json::Value;

use super::output::{
    Change, Content, Event, IncompleteDetails, InputDetails, Item, News, OutputDetails, Part, Response,
    ResponseError, ResponseUsage, Settings, Status, Within,
};
use crate::dialects::error::ApiError;
use crate::dialects::route::{Frame, Writer, to_json};
use crate::generate::{self, Delta, Finish, Header, Offer, Usage};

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

pub struct ResponseWriter {
    /// With the items that are closed.
    response: Response,
    open: Option<Open>,
    offer: Option<Offer>,
    is_cut_short: bool,
    is_streamed: bool,
    /// The events that have not been taken yet.
    frames: Vec<Frame>,
    sequence_number: usize,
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
            Kind::Message => {
                Some(Part::OutputText { text: self.text.clone(), annotations: [], logprobs: [] })
            }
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

impl Writer for ResponseWriter {
    fn open(&mut self) -> Vec<Frame> {
        self.announce("created", Status::InProgress);
        self.announce("in_progress", Status::InProgress);
        std::mem::take(&mut self.frames)
    }

    fn take_over(&mut self, frames: usize) {
        self.sequence_number = frames;
    }

    fn keep_alive(&mut self) -> Vec<Frame> {
        // SDKs take an announced response for all that there is, and would forget the open item.
        match (&self.open, self.response.status) {
            (None, Status::InProgress) => self.announce("in_progress", Status::InProgress),
            (Some(_), _) => self.emit_as("keepalive".to_owned(), Change::Nothing {}),
            (None, _) => {}
        }
        std::mem::take(&mut self.frames)
    }

    fn push(&mut self, events: Vec<generate::Event>) -> Vec<Frame> {
        for event in events {
            match event {
                generate::Event::Progress(_) => {}
                generate::Event::Choice { delta, .. } => self.add(delta),
                generate::Event::Offer(offer) => self.offer = Some(offer),
                generate::Event::Usage(usage) => self.complete(usage),
            }
        }
        std::mem::take(&mut self.frames)
    }

    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Frame> {
        if let Some(error) = failure {
            self.close_item(Status::Incomplete);
            let code = if error.is_server_fault() { "server_error" } else { "invalid_prompt" };
            self.response.error = Some(ResponseError { code, message: error.message.clone() });
            self.announce("failed", Status::Failed);
        }
        std::mem::take(&mut self.frames)
    }

    fn whole(self: Box<Self>) -> String {
        to_json(&Response { kv_transfer_params: self.offer, ..self.response })
    }
}

impl ResponseWriter {
    pub fn boxed(header: Header, mut settings: Settings, is_streamed: bool) -> Box<dyn Writer> {
        // A request may leave these out of a tool, but a response may not.
        for tool in &mut settings.tools {
            for key in ["parameters", "strict"] {
                tool.entry(key).or_insert(Value::Null);
            }
        }
        let response = Response {
            id: header.id,
            object: "response",
            created_at: header.created,
            model: header.model,
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            usage: None,
            settings,
            temperature: header.temperature,
            top_p: header.top_p,
            output: Vec::new(),
            kv_transfer_params: None,
        };
        let (open, offer, frames) = (None, None, Vec::new());
        Box::new(Self { response, open, offer, is_cut_short: false, is_streamed, frames, sequence_number: 0 })
    }

    fn add(&mut self, delta: Delta) {
        match delta {
            Delta::Start(_) | Delta::Token { .. } => {}
            Delta::Reasoning(text) => self.write(Kind::Reasoning, text),
            Delta::Text(text) => self.write(Kind::Message, text),
            Delta::CallStart { id, name } => self.open_item(Kind::Call, Some(id), Some(name)),
            Delta::CallArguments(text) => self.write(Kind::Call, text),
            Delta::Finish(finish) => self.is_cut_short = matches!(finish, Finish::Length),
        }
    }

    fn complete(&mut self, usage: Usage) {
        let (name, status) = if self.is_cut_short {
            ("incomplete", Status::Incomplete)
        } else {
            ("completed", Status::Completed)
        };
        self.close_item(status);
        let Usage { prompt_tokens, cached_tokens, cache_write_tokens, completion_tokens, reasoning_tokens } =
            usage;
        self.response.incomplete_details =
            self.is_cut_short.then_some(IncompleteDetails { reason: "max_output_tokens" });
        self.response.usage = Some(ResponseUsage {
            input_tokens: prompt_tokens,
            input_tokens_details: InputDetails { cached_tokens, cache_write_tokens },
            output_tokens: completion_tokens,
            output_tokens_details: OutputDetails { reasoning_tokens },
            total_tokens: prompt_tokens + completion_tokens,
        });
        self.announce(name, status);
    }

    fn open_item(&mut self, kind: Kind, call_id: Option<String>, name: Option<String>) {
        self.close_item(Status::Completed);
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
            self.open_item(kind, None, None);
        }
        let Some(mut open) = self.open.take() else { return };
        open.text += &text;
        self.emit_within(&open, &format!("{}.delta", kind.subject()), News::Delta(text));
        self.open = Some(open);
    }

    fn close_item(&mut self, status: Status) {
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
            name: open.name.clone().filter(|_| matches!(news, News::Arguments(_))),
            news,
            item_id: open.id.clone(),
            output_index: self.response.output.len(),
            content_index: (open.kind != Kind::Call).then_some(0),
            logprobs: name.starts_with(Kind::Message.subject()).then_some([]),
        };
        self.emit(name, Change::Within(within));
    }

    fn emit(&mut self, name: &str, change: Change) {
        self.emit_as(format!("response.{name}"), change);
    }

    fn emit_as(&mut self, r#type: String, change: Change) {
        if self.is_streamed {
            let event = Event { r#type, sequence_number: self.sequence_number, change };
            self.frames.push(Frame { name: Some(event.r#type.clone()), ..Frame::new(&event) });
            self.sequence_number += 1;
        }
    }
}
