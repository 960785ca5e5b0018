//! `POST /v1/chat/completions`.

use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{Body, RawBody};
use super::error::{Result, require};
use super::lower::{Route, lower};
use super::messages;
use super::reply::{Delivery, Dialect, generate};
use super::service::{Ready, Service};
use crate::chat::{Reasoning, ReasoningSplitter, Split};
use crate::engine::{Finish, Output, PromptInput, Request};
use crate::sampling::Scored;
use crate::text::{Stop, THINK_CLOSE, THINK_OPEN, TokenId};

#[derive(Deserialize)]
struct ChatFields {
    max_completion_tokens: Option<i64>,
    logprobs: Option<bool>,
    top_logprobs: Option<i64>,
}

pub async fn create(ready: Ready, body: RawBody) -> Result<Response> {
    generate(ready, body, prepare).await
}

fn prepare(service: &Service, body: &mut Body) -> Result<(Request, Delivery, Chat)> {
    let ChatFields { max_completion_tokens, logprobs, top_logprobs } = body.read()?;
    let alternatives = service.alternatives("top_logprobs", top_logprobs.unwrap_or(0))?;
    require!(logprobs == Some(true) || alternatives == 0, "top_logprobs", "needs `logprobs`");
    let (tokens, reasoning) = messages::prompt(service, body, Vec::new())?;
    let markers = if reasoning == Reasoning::Over { &[][..] } else { &[THINK_OPEN, THINK_CLOSE] };
    let route = Route {
        prompts: vec![PromptInput::Tokens(tokens.into())],
        prompt_param: "messages",
        is_open_ended: true,
        max_completion_tokens,
        logprobs: (logprobs == Some(true)).then_some(alternatives),
        markers: markers.iter().filter_map(|marker| service.tokenizer.id_of(marker)).collect(),
        ..Route::default()
    };
    let (request, delivery) = lower(service, body, route)?;
    Ok((request, delivery, Chat { reasoning }))
}

struct Chat {
    reasoning: Reasoning,
}

struct Draft {
    splitter: ReasoningSplitter,
    is_new: bool,
    reasoning: String,
    content: String,
    logprobs: Vec<Value>,
}

impl Draft {
    fn add(&mut self, split: Split) {
        self.reasoning += &split.reasoning;
        self.content += &split.rest;
    }
}

impl Dialect for Chat {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const PROMPT_IN_CHOICE: bool = false;
    type Draft = Draft;

    fn open(&self, _: &Delivery, _: &[TokenId], _: &[Scored]) -> Draft {
        let splitter = ReasoningSplitter::new(self.reasoning);
        Draft {
            splitter,
            is_new: true,
            reasoning: String::new(),
            content: String::new(),
            logprobs: Vec::new(),
        }
    }

    fn push(&self, delivery: &Delivery, draft: &mut Draft, output: &Output) {
        let split = draft.splitter.push(&output.text);
        draft.add(split);
        if let Some(finish) = &output.finish {
            let stop = if let Finish::Stop(Stop::String(stop)) = finish { Some(stop.as_str()) } else { None };
            let split = draft.splitter.finish(stop);
            draft.add(split);
        }
        if let (Some(_), Some(token), Some(score)) = (delivery.logprobs, output.token, &output.score) {
            draft.logprobs.push(delivery.labels.chat_entry(token, score));
        }
    }

    fn has_news(draft: &Draft) -> bool {
        draft.is_new || !draft.reasoning.is_empty() || !draft.content.is_empty() || !draft.logprobs.is_empty()
    }

    fn take(&self, delivery: &Delivery, draft: &mut Draft) -> Value {
        let is_new = std::mem::take(&mut draft.is_new);
        let mut message = if is_new { json!({"role": "assistant"}) } else { json!({}) };
        if is_new || !draft.content.is_empty() {
            message["content"] = std::mem::take(&mut draft.content).into();
        }
        if !draft.reasoning.is_empty() {
            message["reasoning"] = draft.reasoning.clone().into();
            message["reasoning_content"] = std::mem::take(&mut draft.reasoning).into();
        }
        let logprobs =
            (!draft.logprobs.is_empty()).then(|| json!({"content": std::mem::take(&mut draft.logprobs)}));
        let key = if delivery.streaming.is_some() { "delta" } else { "message" };
        json!({key: message, "logprobs": logprobs})
    }
}
