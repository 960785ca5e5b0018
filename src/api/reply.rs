//! Turns the engine's events into a reply.
//!
//! Each choice has a draft that gathers its output. A stream takes what is in the draft after every
//! event, and an unstreamed reply takes it once at the end, so the two cannot differ.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::error::Result;
use super::guidance::Readers;
use super::labels::Labels;
use super::transfer::Transfer;
use crate::engine::{Event, Finish, Output, PromptInput};
use crate::sampling::Scored;
use crate::text::{Stop, TokenId};

/// What a request asked of its reply.
pub struct Delivery {
    pub id: String,
    pub streaming: Option<Streaming>,
    pub prompts: Vec<PromptInput>,
    /// For each prompt.
    pub choices: usize,
    pub token_ids: bool,
    pub logprobs: Option<usize>,
    pub prompt_logprobs: Option<usize>,
    pub labels: Labels,
    pub readers: Readers,
    pub transfer: Transfer,
}

#[derive(Clone, Copy)]
pub struct Streaming {
    pub total_usage: bool,
    pub running_usage: bool,
}

/// The part of a reply that differs between routes.
pub trait Dialect: Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;
    /// Whether the prompt's ids and logprobs go in each choice, or else at the top.
    const PROMPT_IN_CHOICE: bool;
    type Draft: Send;

    fn open(&self, delivery: &Delivery, prompt: &[TokenId], scores: &[Scored]) -> Self::Draft;
    fn push(&self, delivery: &Delivery, draft: &mut Self::Draft, output: &Output);
    fn has_news(draft: &Self::Draft) -> bool;
    /// The route's own fields of a choice, holding all that was pushed since they were last taken.
    fn take(&self, delivery: &Delivery, draft: &mut Self::Draft) -> Value;

    /// The `finish_reason` of a choice that was not cut short.
    fn stopped(_draft: &Self::Draft) -> &'static str {
        "stop"
    }
}

pub struct Reply<D: Dialect> {
    pub id: String,
    pub created: i64,
    delivery: Delivery,
    dialect: D,
    model: String,
    /// For each prompt that has been read, its cached tokens and its scores.
    prompts: BTreeMap<usize, (usize, Vec<Scored>)>,
    choices: BTreeMap<usize, Choice<D::Draft>>,
}

struct Choice<Draft> {
    draft: Draft,
    generated: usize,
    finish: Option<Finish>,
    new_tokens: Vec<TokenId>,
    was_taken: bool,
}

impl<D: Dialect> Reply<D> {
    pub fn new(id_prefix: &str, model: String, delivery: Delivery, dialect: D) -> Self {
        let (id, created) = (format!("{id_prefix}{}", delivery.id), chrono::Utc::now().timestamp());
        Self { id, created, delivery, dialect, model, prompts: BTreeMap::new(), choices: BTreeMap::new() }
    }

    pub fn is_streamed(&self) -> bool {
        self.delivery.streaming.is_some()
    }

    pub fn whole(mut self) -> Value {
        let indices: Vec<_> = self.choices.keys().copied().collect();
        let mut body = self.take(&indices);
        body["usage"] = self.total_usage();
        body
    }

    /// Returns the chunks that the event gives rise to, in a stream.
    pub fn absorb(&mut self, event: Event) -> Result<Vec<Value>> {
        let (index, output) = match event {
            Event::Output { choice, output } => (choice, output),
            Event::Failed(failure) => return Err(failure.into()),
            Event::PromptRead { prompt, cached_tokens, scores, .. } => {
                self.prompts.insert(prompt, (cached_tokens, scores));
                return Ok(Vec::new());
            }
        };
        let mut chunks = Vec::new();
        if !self.choices.contains_key(&index) {
            let (prompt, (_, scores)) = self.prompt_of(index);
            let draft = self.dialect.open(&self.delivery, prompt.tokens(), scores);
            self.choices.insert(
                index,
                Choice { draft, generated: 0, finish: None, new_tokens: Vec::new(), was_taken: false },
            );
            chunks.extend(self.chunk(index));
        }
        if let Some(choice) = self.choices.get_mut(&index) {
            self.dialect.push(&self.delivery, &mut choice.draft, &output);
            choice.generated += usize::from(output.token.is_some());
            choice.new_tokens.extend(output.token.filter(|_| self.delivery.token_ids));
            choice.finish = output.finish;
        }
        chunks.extend(self.chunk(index));
        Ok(chunks)
    }

    fn prompt_of(&self, choice: usize) -> (&PromptInput, &(usize, Vec<Scored>)) {
        let number = choice / self.delivery.choices;
        (&self.delivery.prompts[number], &self.prompts[&number])
    }

    fn chunk(&mut self, index: usize) -> Option<Value> {
        let (streaming, choice) = (self.delivery.streaming?, &self.choices[&index]);
        if !D::has_news(&choice.draft) && choice.finish.is_none() && choice.new_tokens.is_empty() {
            return None;
        }
        let (prompt, &(cached_tokens, _)) = self.prompt_of(index);
        let running = streaming.running_usage.then(|| usage(prompt.rows(), cached_tokens, choice.generated));
        let mut chunk = self.take(&[index]);
        chunk["usage"] = running.into();
        Some(chunk)
    }

    pub fn usage_chunk(&mut self) -> Option<Value> {
        self.delivery.streaming.filter(|streaming| streaming.total_usage)?;
        let mut chunk = self.take(&[]);
        chunk["usage"] = self.total_usage();
        Some(chunk)
    }

    /// The envelope, around what is new in these choices.
    fn take(&mut self, indices: &[usize]) -> Value {
        let mut envelope = json!({
            "id": self.id,
            "object": if self.delivery.streaming.is_some() { D::CHUNK_OBJECT } else { D::OBJECT },
            "created": self.created, "model": self.model, "choices": [], "usage": null,
            "service_tier": null, "system_fingerprint": null, "kv_transfer_params": null,
        });
        let mut choices = Vec::new();
        for &index in indices {
            let about_prompt = self.about_prompt(index);
            let mut choice = self.take_choice(index);
            merge(if D::PROMPT_IN_CHOICE { &mut choice } else { &mut envelope }, about_prompt);
            choices.push(choice);
        }
        envelope["choices"] = choices.into();
        envelope
    }

    fn about_prompt(&self, index: usize) -> Value {
        let (is_first, (prompt, (_, scores))) = (!self.choices[&index].was_taken, self.prompt_of(index));
        let Delivery { token_ids, prompt_logprobs, ref labels, .. } = self.delivery;
        json!({
            "prompt_token_ids": (is_first && token_ids).then(|| prompt.tokens()),
            "prompt_logprobs": prompt_logprobs.filter(|_| is_first).map(|count| labels.prompt_logprobs(prompt.tokens(), scores, count)),
        })
    }

    fn take_choice(&mut self, index: usize) -> Value {
        let mut fields = json!({"index": index});
        let Some(choice) = self.choices.get_mut(&index) else { return fields };
        choice.was_taken = true;
        merge(&mut fields, self.dialect.take(&self.delivery, &mut choice.draft));
        (fields["finish_reason"], fields["stop_reason"]) = match &choice.finish {
            None => (Value::Null, Value::Null),
            Some(Finish::Length) => ("length".into(), Value::Null),
            Some(Finish::Stop(Stop::Natural)) => (D::stopped(&choice.draft).into(), Value::Null),
            Some(Finish::Stop(Stop::Token(token))) => (D::stopped(&choice.draft).into(), json!(token)),
            Some(Finish::Stop(Stop::String(text))) => (D::stopped(&choice.draft).into(), json!(text)),
        };
        fields["token_ids"] = self.delivery.token_ids.then(|| std::mem::take(&mut choice.new_tokens)).into();
        fields
    }

    fn total_usage(&self) -> Value {
        usage(
            self.delivery.prompts.iter().map(PromptInput::rows).sum(),
            self.prompts.values().map(|(cached_tokens, _)| cached_tokens).sum(),
            self.choices.values().map(|choice| choice.generated).sum(),
        )
    }
}

fn usage(prompt: usize, cached: usize, completion: usize) -> Value {
    json!({
        "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    })
}

pub fn merge(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}
