//! Builds a message from the core's events, and tells each change to it as an event of its own.

use serde_json::value::RawValue;

use super::output::{Block, Ending, Event, Message, News, StopReason, Usage};
use super::signature;
use crate::dialects::error::ApiError;
use crate::dialects::route::{Frame, Writer, to_json};
use crate::generate::{self, Delta, Finish, Header, PromptProgress};
use crate::text::Stop;

#[derive(Clone, Copy)]
pub struct Settings {
    pub is_streamed: bool,
    pub hides_thinking: bool,
    pub max_tokens: Option<i64>,
}

#[derive(Clone, PartialEq)]
enum Kind {
    Thinking,
    Text,
    Call { id: String, name: String },
}

pub struct MessageWriter {
    settings: Settings,
    /// With the blocks that are closed.
    message: Message,
    has_started: bool,
    /// The block that is being written, and its text so far.
    open: Option<(Kind, String)>,
    outbox: Outbox,
}

/// The events that have not been taken yet. Absent unless the reply is streamed.
struct Outbox(Option<Vec<Frame>>);

impl Outbox {
    fn add(&mut self, event: Event) {
        if let Some(frames) = &mut self.0 {
            frames.push(Frame { name: Some(event.name().to_owned()), ..Frame::new(&event) });
        }
    }

    fn take(&mut self) -> Vec<Frame> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl Kind {
    fn block(self, text: String, signature: String) -> Block {
        match self {
            Self::Thinking => Block::Thinking { thinking: text, signature },
            Self::Text => Block::Text { text },
            Self::Call { id, name } => {
                let input = RawValue::from_string(text).or_else(|_| RawValue::from_string("{}".to_owned()));
                Block::ToolUse { id, name, input: input.expect("an empty object is JSON") }
            }
        }
    }
}

impl Writer for MessageWriter {
    fn keep_alive(&mut self) -> Vec<Frame> {
        if self.message.ending.stop_reason.is_none() {
            self.outbox.add(Event::Ping);
        }
        self.outbox.take()
    }

    fn push(&mut self, events: Vec<generate::Event>) -> Vec<Frame> {
        for event in events {
            match event {
                generate::Event::Progress(progress) => self.start(progress),
                generate::Event::Choice { delta, .. } => self.add(delta),
                generate::Event::Offer(offer) => self.message.kv_transfer_params = Some(offer),
                generate::Event::Usage(usage) => self.complete(usage),
            }
        }
        self.outbox.take()
    }

    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Frame> {
        self.outbox.add(failure.map_or(Event::MessageStop, |error| Event::Error { error: error.into() }));
        self.outbox.take()
    }

    fn whole(self: Box<Self>) -> String {
        to_json(&self.message)
    }
}

impl MessageWriter {
    pub fn boxed(header: Header, settings: Settings) -> Box<dyn Writer> {
        let message = Message {
            id: header.id,
            r#type: "message",
            role: "assistant",
            model: header.model,
            content: Vec::new(),
            ending: Ending::default(),
            usage: Usage::default(),
            system_fingerprint: header.fingerprint,
            seed: header.seed,
            kv_transfer_params: None,
        };
        let outbox = Outbox(settings.is_streamed.then(Vec::new));
        Box::new(Self { settings, message, has_started: false, open: None, outbox })
    }

    /// Clients take the prompt's counts from the first event, so that waits until the cache has been searched.
    fn start(&mut self, PromptProgress { len, cached_tokens, cache_write_tokens, .. }: PromptProgress) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.message.usage = Usage {
                input_tokens: len - cached_tokens - cache_write_tokens,
                cache_creation_input_tokens: cache_write_tokens,
                cache_read_input_tokens: cached_tokens,
                ..Usage::default()
            };
            self.outbox.add(Event::MessageStart { message: &self.message });
        }
    }

    fn add(&mut self, delta: Delta) {
        match delta {
            Delta::Start(_) | Delta::Token { .. } => {}
            Delta::Reasoning(text) => self.write_in(Kind::Thinking, &text),
            Delta::Text(text) => self.write_in(Kind::Text, &text),
            Delta::CallStart { id, name } => self.open_block(Kind::Call { id, name }),
            Delta::CallArguments(text) => self.write(&text),
            Delta::Withdrawn(withdrawn) if withdrawn.is_reasoning && self.settings.hides_thinking => {}
            Delta::Withdrawn(withdrawn) => self.message.ending.withdrawn.push(withdrawn.into()),
            Delta::Finish(finish) => {
                let (reason, stop_sequence) = match finish {
                    Finish::Calls(_) => (StopReason::ToolUse, None),
                    Finish::Stop(Stop::String(stop)) => (StopReason::StopSequence, Some(stop)),
                    Finish::Stop(Stop::Loop) => (StopReason::StopSequence, Some("loop".to_owned())),
                    Finish::Stop(_) => (StopReason::EndTurn, None),
                    Finish::Length => (StopReason::MaxTokens, None),
                };
                let ending = &mut self.message.ending;
                (ending.stop_reason, ending.stop_sequence) = (Some(reason), stop_sequence);
            }
        }
    }

    fn complete(&mut self, totals: generate::Usage) {
        self.close_block();
        let Message { ending, usage, .. } = &mut self.message;
        usage.output_tokens = totals.completion_tokens;
        usage.output_tokens_details.thinking_tokens = totals.reasoning_tokens;
        let is_below_limit = self.settings.max_tokens.is_none_or(|most| (usage.output_tokens as i64) < most);
        if ending.stop_reason == Some(StopReason::MaxTokens) && is_below_limit {
            ending.stop_reason = Some(StopReason::ModelContextWindowExceeded);
        }
        self.outbox.add(Event::MessageDelta { delta: ending.clone(), usage: *usage });
    }

    fn open_block(&mut self, kind: Kind) {
        self.close_block();
        let content_block = kind.clone().block(String::new(), String::new());
        self.outbox.add(Event::ContentBlockStart { index: self.message.content.len(), content_block });
        self.open = Some((kind, String::new()));
    }

    fn write_in(&mut self, kind: Kind, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.open.as_ref().is_none_or(|(open, _)| *open != kind) {
            self.open_block(kind);
        }
        self.write(text);
    }

    fn write(&mut self, more: &str) {
        let Some((kind, text)) = &mut self.open else { return };
        *text += more;
        let delta = match kind {
            Kind::Thinking if self.settings.hides_thinking => return,
            Kind::Thinking => News::Thinking { thinking: more },
            Kind::Text => News::Text { text: more },
            Kind::Call { .. } => News::Input { partial_json: more },
        };
        self.outbox.add(Event::ContentBlockDelta { index: self.message.content.len(), delta });
    }

    fn close_block(&mut self) {
        let Some((kind, mut text)) = self.open.take() else { return };
        let (index, mut signature) = (self.message.content.len(), String::new());
        if kind == Kind::Thinking {
            let hidden = if self.settings.hides_thinking { std::mem::take(&mut text) } else { String::new() };
            signature = signature::carrying(&hidden);
            self.outbox
                .add(Event::ContentBlockDelta { index, delta: News::Signature { signature: &signature } });
        }
        self.outbox.add(Event::ContentBlockStop { index });
        self.message.content.push(kind.block(text, signature));
    }
}
