//! `POST /v1/chat/completions`.

mod output;

use std::mem::take;

use axum::response::Response;
use schemars::JsonSchema;
use serde::Deserialize;

use self::output::{ChatCall, ChatFunction, ChatLogprobs, ChatMessage};
pub use self::output::{ChatOutput, Turn};
use super::body::{Body, RawBody};
use super::envelope::{FinishReason, Object};
use super::error::{Result, require};
use super::generation::{Prepared, generate};
use super::guidance::Readers;
use super::labels::ChatLogprob;
use super::lower::{Route, lower};
use super::reply::{Delivery, Dialect};
use super::service::{Ready, Service};
use super::{messages, tools};
use crate::chat::Split;
use crate::chat::tools::Piece;
use crate::engine::{Finish, Output};
use crate::sampling::Scored;
use crate::text::{Stop, TokenId};

#[derive(Deserialize, JsonSchema)]
pub struct ChatFields {
    /// Overrides max_tokens. With neither, a reply may run to the end of the context.
    max_completion_tokens: Option<i64>,
    /// Reports each token's logprob.
    logprobs: Option<bool>,
    /// With logprobs, reports this many of the likeliest tokens at each position.
    top_logprobs: Option<i64>,
}

pub async fn create(ready: Ready, body: RawBody) -> Result<Response> {
    generate(ready, body, measure, prepare).await
}

pub fn measure(service: &Service, body: &mut Body) -> Result<()> {
    service.limits.check_choices(1, body.peek_count("n").unwrap_or(1))?;
    messages::measure(service, body)
}

pub fn prepare(service: &Service, body: &mut Body) -> Result<Prepared<Chat>> {
    let ChatFields { max_completion_tokens, logprobs, top_logprobs } = body.read()?;
    let alternatives = service.alternatives("top_logprobs", top_logprobs.unwrap_or(0))?;
    require!(logprobs == Some(true) || alternatives == 0, "top_logprobs", "needs `logprobs`");
    let (descriptions, tools) = tools::read(service, body)?;
    let (prompt, thinking) = messages::prompt(service, body, descriptions)?;
    let route = Route {
        prompts: vec![prompt],
        prompt_param: "messages",
        is_open_ended: true,
        max_completion_tokens,
        logprobs: (logprobs == Some(true)).then_some(alternatives),
        thinking,
        tools,
        ..Route::default()
    };
    let (request, delivery) = lower(service, body, route)?;
    Ok((request, delivery, Chat))
}

pub struct Chat;

pub struct Draft {
    readers: Readers,
    is_new: bool,
    reasoning: String,
    content: String,
    calls: Vec<ChatCall>,
    logprobs: Vec<ChatLogprob>,
    calls_opened: usize,
    calls_closed: usize,
}

impl Draft {
    fn add(&mut self, split: Split) {
        self.reasoning += &split.reasoning;
        match &mut self.readers.calls {
            Some((parser, _)) => parser.push(&split.rest).into_iter().for_each(|piece| self.add_piece(piece)),
            None => self.content += &split.rest,
        }
    }

    fn add_piece(&mut self, piece: Piece) {
        match piece {
            Piece::Content(text) => self.content += &text,
            Piece::CallStart { name } => {
                self.calls.push(ChatCall {
                    id: self.readers.calls.as_ref().map(|(_, format)| format.call_id(&mut rand::rng())),
                    r#type: Some("function"),
                    function: ChatFunction { name: Some(name), arguments: String::new() },
                    index: Some(self.calls_opened),
                });
                self.calls_opened += 1;
            }
            Piece::Arguments(arguments) => match self.calls.last_mut() {
                Some(call) => call.function.arguments += &arguments,
                None => self.calls.push(ChatCall {
                    function: ChatFunction { name: None, arguments },
                    index: Some(self.calls_closed),
                    ..ChatCall::default()
                }),
            },
            Piece::CallEnd => self.calls_closed += 1,
        }
    }

    fn finish(&mut self, finish: &Finish) {
        let stop = if let Finish::Stop(Stop::String(stop)) = finish { Some(stop.as_str()) } else { None };
        let split = self.readers.reasoning.finish(stop);
        self.add(split);
        let is_cut_short = stop.is_some() || *finish == Finish::Length;
        let held = self.readers.calls.as_mut().map(|(parser, _)| parser.finish(is_cut_short));
        held.into_iter().flatten().for_each(|piece| self.add_piece(piece));
    }
}

impl Dialect for Chat {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: Object = Object::Chat;
    const CHUNK_OBJECT: Object = Object::ChatChunk;
    const PROMPT_IN_CHOICE: bool = false;
    type Draft = Draft;
    type Fields = ChatOutput;

    fn open(&self, delivery: &Delivery, _: &[TokenId], _: &[Scored]) -> Draft {
        Draft {
            readers: delivery.readers.clone(),
            is_new: true,
            reasoning: String::new(),
            content: String::new(),
            calls: Vec::new(),
            logprobs: Vec::new(),
            calls_opened: 0,
            calls_closed: 0,
        }
    }

    fn push(&self, delivery: &Delivery, draft: &mut Draft, output: &Output) {
        let split = draft.readers.reasoning.push(&output.text);
        draft.add(split);
        if let Some(finish) = &output.finish {
            draft.finish(finish);
        }
        if let (Some(_), Some(token), Some(score)) = (delivery.logprobs, output.token, &output.score) {
            draft.logprobs.push(delivery.labels.chat_entry(token, score));
        }
    }

    fn has_news(draft: &Draft) -> bool {
        let Draft { is_new, reasoning, content, calls, logprobs, .. } = draft;
        *is_new || !(reasoning.is_empty() && content.is_empty() && calls.is_empty() && logprobs.is_empty())
    }

    fn take(&self, delivery: &Delivery, draft: &mut Draft) -> ChatOutput {
        let [content, reasoning] =
            [&mut draft.content, &mut draft.reasoning].map(|text| (!text.is_empty()).then(|| take(text)));
        let is_new = take(&mut draft.is_new);
        let mut message = ChatMessage {
            role: is_new.then_some("assistant"),
            content: content.map(Some).or(is_new.then(|| draft.calls.is_empty().then(String::new))),
            reasoning: reasoning.clone(),
            reasoning_content: reasoning,
            tool_calls: take(&mut draft.calls),
        };
        let turn = if delivery.streaming.is_some() {
            Turn::Delta(message)
        } else {
            message.tool_calls.iter_mut().for_each(|call| call.index = None);
            Turn::Message(message)
        };
        let logprobs =
            (!draft.logprobs.is_empty()).then(|| ChatLogprobs { content: take(&mut draft.logprobs) });
        ChatOutput { turn, logprobs }
    }

    fn stopped(draft: &Draft) -> FinishReason {
        let has_called = draft.calls_closed > 0 && draft.calls_closed == draft.calls_opened;
        if has_called { FinishReason::ToolCalls } else { FinishReason::Stop }
    }
}
