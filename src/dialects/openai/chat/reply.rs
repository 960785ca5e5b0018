//! Gathers one choice of a chat.

use std::mem::take;

use super::output::{ChatCall, ChatFunction, ChatLogprobs, ChatMessage, ChatOutput, Turn};
use crate::dialects::openai::choices::{Buffer, ChoiceWriter, Reply};
use crate::dialects::openai::delivery::Delivery;
use crate::dialects::openai::envelope::Object;
use crate::dialects::openai::logprobs::ChatLogprob;
use crate::dialects::route::Writer;
use crate::generate::{Delta, Header};

pub fn writer(header: Header, delivery: Delivery) -> Box<dyn Writer> {
    ChoiceWriter::<ChatBuffer>::boxed(header, delivery)
}

#[derive(Default)]
struct ChatBuffer {
    is_new: bool,
    reasoning: String,
    content: String,
    calls: Vec<ChatCall>,
    logprobs: Vec<ChatLogprob>,
    calls_started: usize,
}

impl Buffer for ChatBuffer {
    const OBJECT: Object = Object::Chat;
    const CHUNK_OBJECT: Object = Object::ChatChunk;
    const PROMPT_IN_CHOICE: bool = false;
    type Fields = ChatOutput;

    fn push(&mut self, reply: &Reply, delta: Delta) {
        match delta {
            Delta::Start(_) => self.is_new = true,
            Delta::Token { id, score } => {
                let score = score.filter(|_| reply.header.logprobs.is_some());
                self.logprobs.extend(score.map(|score| reply.labels.chat_entry(id, &score)));
            }
            Delta::Reasoning(text) => self.reasoning += &text,
            Delta::Text(text) => self.content += &text,
            Delta::CallStart { id, name } => {
                self.calls.push(ChatCall {
                    id: Some(id),
                    r#type: Some("function"),
                    function: ChatFunction { name: Some(name), arguments: String::new() },
                    index: Some(self.calls_started),
                });
                self.calls_started += 1;
            }
            Delta::CallArguments(arguments) => match self.calls.last_mut() {
                Some(call) => call.function.arguments += &arguments,
                None => self.calls.push(ChatCall {
                    function: ChatFunction { name: None, arguments },
                    index: self.calls_started.checked_sub(1),
                    ..ChatCall::default()
                }),
            },
            Delta::Withdrawn(_) | Delta::Finish(_) => {}
        }
    }

    fn has_news(&self) -> bool {
        let Self { is_new, reasoning, content, calls, logprobs, .. } = self;
        *is_new || !(reasoning.is_empty() && content.is_empty() && calls.is_empty() && logprobs.is_empty())
    }

    fn take(&mut self, reply: &Reply) -> ChatOutput {
        let [content, reasoning] =
            [&mut self.content, &mut self.reasoning].map(|text| (!text.is_empty()).then(|| take(text)));
        let is_new = take(&mut self.is_new);
        let mut message = ChatMessage {
            role: is_new.then_some("assistant"),
            content: content.map(Some).or(is_new.then(|| self.calls.is_empty().then(String::new))),
            refusal: None,
            reasoning: reasoning.clone(),
            reasoning_content: reasoning,
            tool_calls: take(&mut self.calls),
        };
        let turn = if reply.delivery.streaming.is_some() {
            Turn::Delta(message)
        } else {
            message.tool_calls.iter_mut().for_each(|call| call.index = None);
            Turn::Message(ChatMessage { refusal: Some(()), ..message })
        };
        let logprobs = (!self.logprobs.is_empty())
            .then(|| ChatLogprobs { content: take(&mut self.logprobs), refusal: () });
        ChatOutput { turn, logprobs }
    }
}
