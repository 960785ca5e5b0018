//! Turns the engine's events into a reply.
//!
//! Each choice has a draft that gathers its output. A stream takes what is in the draft after every
//! event, and an unstreamed reply takes it once at the end, so the two cannot differ.

use std::collections::BTreeMap;

use serde::Serialize;

use super::envelope::{Choice, Envelope, FinishReason, Object, PromptReport, StopReason, Usage};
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
    const OBJECT: Object;
    const CHUNK_OBJECT: Object;
    /// Whether the prompt's ids and logprobs go in each choice, or else at the top.
    const PROMPT_IN_CHOICE: bool;
    type Draft: Send;
    /// The route's own fields of a choice.
    type Fields: Serialize + Send + 'static;

    fn open(&self, delivery: &Delivery, prompt: &[TokenId], scores: &[Scored]) -> Self::Draft;
    fn push(&self, delivery: &Delivery, draft: &mut Self::Draft, output: &Output);
    fn has_news(draft: &Self::Draft) -> bool;
    /// All that was pushed since the draft was last taken.
    fn take(&self, delivery: &Delivery, draft: &mut Self::Draft) -> Self::Fields;

    /// The `finish_reason` of a choice that was not cut short.
    fn stopped(_draft: &Self::Draft) -> FinishReason {
        FinishReason::Stop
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
    choices: BTreeMap<usize, Progress<D::Draft>>,
}

struct Progress<Draft> {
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

    pub fn whole(mut self) -> Envelope<D::Fields> {
        let indices: Vec<_> = self.choices.keys().copied().collect();
        self.take(&indices, Some(self.total_usage()))
    }

    /// Returns the chunks that the event gives rise to, in a stream.
    pub fn absorb(&mut self, event: Event) -> Result<Vec<Envelope<D::Fields>>> {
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
                Progress { draft, generated: 0, finish: None, new_tokens: Vec::new(), was_taken: false },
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

    fn chunk(&mut self, index: usize) -> Option<Envelope<D::Fields>> {
        let (streaming, choice) = (self.delivery.streaming?, &self.choices[&index]);
        if !D::has_news(&choice.draft) && choice.finish.is_none() && choice.new_tokens.is_empty() {
            return None;
        }
        let (prompt, &(cached_tokens, _)) = self.prompt_of(index);
        let running =
            streaming.running_usage.then(|| Usage::new(prompt.rows(), cached_tokens, choice.generated));
        Some(self.take(&[index], running))
    }

    pub fn usage_chunk(&mut self) -> Option<Envelope<D::Fields>> {
        self.delivery.streaming.filter(|streaming| streaming.total_usage)?;
        Some(self.take(&[], Some(self.total_usage())))
    }

    /// The envelope, around what is new in these choices.
    fn take(&mut self, indices: &[usize], usage: Option<Usage>) -> Envelope<D::Fields> {
        let prompt = indices.first().filter(|_| !D::PROMPT_IN_CHOICE).map(|&index| self.prompt_report(index));
        Envelope {
            id: self.id.clone(),
            object: if self.is_streamed() { D::CHUNK_OBJECT } else { D::OBJECT },
            created: self.created,
            model: self.model.clone(),
            choices: indices.iter().filter_map(|&index| self.take_choice(index)).collect(),
            usage,
            service_tier: (),
            system_fingerprint: (),
            kv_transfer_params: None,
            prompt,
        }
    }

    /// Only a choice's first chunk tells of its prompt.
    fn prompt_report(&self, index: usize) -> PromptReport {
        let (is_first, (prompt, (_, scores))) = (!self.choices[&index].was_taken, self.prompt_of(index));
        let Delivery { token_ids, prompt_logprobs, ref labels, .. } = self.delivery;
        PromptReport {
            prompt_token_ids: (is_first && token_ids).then(|| prompt.tokens().to_vec()),
            prompt_logprobs: prompt_logprobs
                .filter(|_| is_first)
                .map(|count| labels.prompt_logprobs(prompt.tokens(), scores, count)),
        }
    }

    fn take_choice(&mut self, index: usize) -> Option<Choice<D::Fields>> {
        let prompt = D::PROMPT_IN_CHOICE.then(|| self.prompt_report(index));
        let choice = self.choices.get_mut(&index)?;
        choice.was_taken = true;
        Some(Choice {
            index,
            fields: self.dialect.take(&self.delivery, &mut choice.draft),
            finish_reason: choice.finish.as_ref().map(|finish| match finish {
                Finish::Length => FinishReason::Length,
                Finish::Stop(_) => D::stopped(&choice.draft),
            }),
            stop_reason: match &choice.finish {
                Some(Finish::Stop(Stop::Token(token))) => Some(StopReason::Token(*token)),
                Some(Finish::Stop(Stop::String(text))) => Some(StopReason::String(text.clone())),
                Some(Finish::Stop(Stop::Natural) | Finish::Length) | None => None,
            },
            token_ids: self.delivery.token_ids.then(|| std::mem::take(&mut choice.new_tokens)),
            prompt,
        })
    }

    fn total_usage(&self) -> Usage {
        Usage::new(
            self.delivery.prompts.iter().map(PromptInput::rows).sum(),
            self.prompts.values().map(|(cached_tokens, _)| cached_tokens).sum(),
            self.choices.values().map(|choice| choice.generated).sum(),
        )
    }
}
