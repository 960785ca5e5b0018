//! Builds a response from the core's events, and tells each change to it as an event of its own.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::output::{
    Call, Change, Content, Event, IncompleteDetails, InputDetails, Item, News, OutputDetails, Part, Response,
    ResponseError, ResponseUsage, Settings, Status, Within,
};
use super::raw_input::RawInput;
use super::scores::Scores;
use super::tools::{CallKind, Callee};
use crate::dialects::error::{ApiError, TOO_LONG};
use crate::dialects::openai::logprobs::{ChatLogprob, Labels};
use crate::dialects::route::{Frame, Writer, to_json};
use crate::generate::{self, Delta, Finish, Header, Offer, Usage};

enum Kind {
    Reasoning,
    Message,
    Function(Call),
    Custom(Call, RawInput),
    Search(Call),
}

/// The item that is being written.
struct Open {
    kind: Kind,
    id: String,
    text: String,
    logprobs: Vec<ChatLogprob>,
}

pub struct ResponseWriter {
    /// With the items that are closed.
    response: Response,
    open: Option<Open>,
    /// By the name that the model knows each by.
    callees: HashMap<String, Callee>,
    scores: Scores,
    offer: Option<Offer>,
    is_cut_short: bool,
    is_streamed: bool,
    /// The events that have not been taken yet.
    frames: Vec<Frame>,
    sequence_number: usize,
}

impl Kind {
    /// What the events within it are called, if it has any.
    fn subject(&self) -> Option<&'static str> {
        match self {
            Self::Reasoning => Some("reasoning_text"),
            Self::Message => Some("output_text"),
            Self::Function(_) => Some("function_call_arguments"),
            Self::Custom(..) => Some("custom_tool_call_input"),
            Self::Search(_) => None,
        }
    }

    fn is_call(&self) -> bool {
        !matches!(self, Self::Reasoning | Self::Message)
    }

    fn id_prefix(&self) -> &'static str {
        match self {
            Self::Reasoning => "rs",
            Self::Message => "msg",
            Self::Function(_) => "fc",
            Self::Custom(..) => "ctc",
            Self::Search(_) => "tsc",
        }
    }
}

impl Open {
    fn part(&self) -> Option<Part> {
        let text = self.text.clone();
        match self.kind {
            Kind::Reasoning => Some(Part::ReasoningText { text }),
            Kind::Message => {
                Some(Part::OutputText { text, annotations: [], logprobs: self.logprobs.clone() })
            }
            _ => None,
        }
    }

    fn item(&self, content: Vec<Part>, status: Status) -> Item {
        let content = match &self.kind {
            Kind::Reasoning => Content::Reasoning { summary: [], content },
            Kind::Message => Content::Message { role: "assistant", content },
            Kind::Function(call) => {
                Content::FunctionCall { arguments: self.text.clone(), call: call.clone() }
            }
            Kind::Custom(call, _) => Content::CustomToolCall { input: self.text.clone(), call: call.clone() },
            Kind::Search(call) => Content::ToolSearchCall {
                arguments: serde_json::from_str(&self.text).unwrap_or_default(),
                call_id: call.call_id.clone(),
                execution: "client",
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
            let code = match error.code {
                // Codex knows an overflow by this code alone.
                Some(TOO_LONG) => TOO_LONG,
                _ if error.is_server_fault() => "server_error",
                _ => "invalid_prompt",
            };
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
    pub fn boxed(
        header: Header,
        mut settings: Settings,
        callees: HashMap<String, Callee>,
        is_streamed: bool,
    ) -> Box<dyn Writer> {
        // A request may leave these out of a function, but a response may not.
        for tool in
            settings.tools.iter_mut().filter(|tool| tool.get("type").is_some_and(|it| it == "function"))
        {
            for key in ["parameters", "strict"] {
                tool.entry(key).or_insert(Value::Null);
            }
        }
        let scores = Scores::new(Labels { text: Arc::clone(&header.text), as_ids: false });
        let response = Response {
            id: header.id,
            object: "response",
            created_at: header.created,
            model: header.model,
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            stop_reason: None,
            usage: None,
            settings,
            temperature: header.temperature,
            top_p: header.top_p,
            system_fingerprint: header.fingerprint,
            seed: header.seed,
            output: Vec::new(),
            withdrawn: Vec::new(),
            kv_transfer_params: None,
        };
        let (open, offer, frames) = (None, None, Vec::new());
        Box::new(Self {
            response,
            open,
            callees,
            scores,
            offer,
            is_cut_short: false,
            is_streamed,
            frames,
            sequence_number: 0,
        })
    }

    fn add(&mut self, delta: Delta) {
        if let Delta::Finish(finish) = &delta {
            self.response.stop_reason = finish.loop_reason();
        }
        match delta {
            Delta::Token { id, score: Some(score) } => self.scores.push(id, score),
            Delta::Start(_) | Delta::Token { .. } => {}
            Delta::Reasoning(text) => self.write_words(Kind::Reasoning, text),
            Delta::Text(text) => self.write_words(Kind::Message, text),
            Delta::CallStart { id, name } => self.open_call(id, name),
            Delta::CallArguments(text) => self.write(text),
            Delta::Withdrawn(withdrawn) => self.response.withdrawn.push(withdrawn.into()),
            Delta::Finish(Finish::Length) => self.is_cut_short = true,
            // Had the last call been whole, the finish would be `Calls`.
            Delta::Finish(Finish::Stop(_)) if self.open.as_ref().is_some_and(|open| open.kind.is_call()) => {
                self.close_item(Status::Incomplete)
            }
            Delta::Finish(_) => {}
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

    fn open_call(&mut self, call_id: String, name: String) {
        let Callee { kind, name, namespace } =
            self.callees.get(&name).cloned().unwrap_or(Callee { name, ..Callee::default() });
        let call = Call { call_id, name, namespace };
        self.open_item(match kind {
            CallKind::Function => Kind::Function(call),
            CallKind::Custom => Kind::Custom(call, RawInput::new()),
            CallKind::Search => Kind::Search(call),
        });
    }

    fn open_item(&mut self, kind: Kind) {
        self.close_item(Status::Completed);
        let id = format!("{}_{:032x}", kind.id_prefix(), rand::random::<u128>());
        let open = Open { kind, id, text: String::new(), logprobs: Vec::new() };
        self.emit_item("output_item.added", open.item(Vec::new(), Status::InProgress));
        if let Some(part) = open.part() {
            self.emit_within(&open, "content_part.added", News::Part(part), None);
        }
        self.open = Some(open);
    }

    fn write_words(&mut self, kind: Kind, text: String) {
        if text.is_empty() {
            return;
        }
        if self.open.as_ref().is_none_or(|open| open.kind.subject() != kind.subject()) {
            self.open_item(kind);
        }
        self.write(text);
    }

    /// Adds to the item that is open.
    fn write(&mut self, text: String) {
        let Some(mut open) = self.open.take() else { return };
        let text = if let Kind::Custom(_, input) = &mut open.kind { input.push(&text) } else { text };
        let logprobs = matches!(open.kind, Kind::Message).then(|| self.scores.take(&text));
        match &logprobs {
            Some(logprobs) => open.logprobs.extend_from_slice(logprobs),
            None => self.scores.clear(),
        }
        open.text += &text;
        if let Some(subject) = open.kind.subject().filter(|_| !text.is_empty()) {
            self.emit_within(&open, &format!("{subject}.delta"), News::Delta(text), logprobs);
        }
        self.open = Some(open);
    }

    fn close_item(&mut self, status: Status) {
        let Some(open) = self.open.take() else { return };
        if let Some(subject) = open.kind.subject() {
            let (whole, logprobs): (fn(String) -> News, _) = match open.kind {
                Kind::Message => (News::Text, Some(open.logprobs.clone())),
                Kind::Reasoning => (News::Text, None),
                Kind::Custom(..) => (News::Input, None),
                Kind::Function(_) | Kind::Search(_) => (News::Arguments, None),
            };
            self.emit_within(&open, &format!("{subject}.done"), whole(open.text.clone()), logprobs);
        }
        if let Some(part) = open.part() {
            self.emit_within(&open, "content_part.done", News::Part(part), None);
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

    fn emit_within(&mut self, open: &Open, name: &str, news: News, logprobs: Option<Vec<ChatLogprob>>) {
        let within = Within {
            name: match (&open.kind, &news) {
                (Kind::Function(call), News::Arguments(_)) => Some(call.name.clone()),
                _ => None,
            },
            news,
            item_id: open.id.clone(),
            output_index: self.response.output.len(),
            content_index: matches!(open.kind, Kind::Reasoning | Kind::Message).then_some(0),
            logprobs,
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
