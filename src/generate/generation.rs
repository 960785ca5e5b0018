//! A request on its way through the engine, and the events that come of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::choice::ChoiceReader;
use super::error::{Error, Result};
use super::event::{Delta, Event, Header, PromptProgress, ReadPrompt, Usage};
use super::loaded::LoadedModel;
use super::queue::Ticket;
use super::record::Record;
use super::transfer::{TransferRole, offer, pull};
use crate::engine::{self, Output, PromptInput};
use crate::text::TokenId;

/// What one logprob takes while a reply is put together.
const SCORE_BYTES: usize = 150;

/// A request that has passed every check, so that the engine can run it.
pub struct Prepared {
    pub(super) model: Arc<LoadedModel>,
    pub(super) ticket: Ticket,
    pub(super) request: engine::Request,
    pub(super) header: Header,
    pub(super) reader: ChoiceReader,
    pub(super) role: TransferRole,
    /// Whether the reply's scores stay in memory until it ends.
    pub(super) keeps_scores: bool,
}

/// Dropping it cancels the request.
pub struct Generation {
    model: Arc<LoadedModel>,
    record: Record,
    /// It is dropped after the record, whose last counts must come before the model can be unloaded.
    ticket: Ticket,
    stage: Stage,
    role: TransferRole,
    keeps_scores: bool,
    prompts: Vec<PromptInput>,
    /// For each prompt, the tokens that healing took off. They still count as the prompt's.
    healed: Vec<Vec<TokenId>>,
    choices_per_prompt: usize,
    read_prompts: BTreeMap<usize, Arc<ReadPrompt>>,
    /// What each choice starts from.
    fresh_reader: ChoiceReader,
    choices: BTreeMap<usize, ChoiceReader>,
}

enum Stage {
    /// The request waits for KV blocks from another replica.
    Pulling(Box<engine::Request>),
    Running(engine::Events),
    Over,
}

impl Prepared {
    /// Hands the request to the engine, unless the queue has no room for it.
    pub fn start(self) -> Result<(Header, Generation)> {
        let Self { model, mut ticket, request, header, reader, role, keeps_scores } = self;
        let prompts = Vec::from_iter(request.prompts.iter().map(|prompt| prompt.input.clone()));
        let healed = Vec::from_iter(request.prompts.iter().map(|prompt| prompt.healed.clone()));
        let prompt_tokens =
            prompts.iter().map(PromptInput::rows).chain(healed.iter().map(Vec::len)).sum::<usize>();
        let choices_per_prompt = request.search.choices();
        ticket.enter(prompts.len())?;
        ticket.hold(prompts.iter().map(PromptInput::bytes).sum())?;
        let scores_per_token = request.prompt_logprobs.map_or(0, |others| others.saturating_add(1));
        let prompt_scores = (prompt_tokens * choices_per_prompt).saturating_mul(scores_per_token);
        ticket.hold_reply(prompt_scores.saturating_mul(SCORE_BYTES))?;

        let choices = prompts.len() * choices_per_prompt;
        let record = Record::new(&model, &header.id, ticket.arrived, prompt_tokens, choices);
        // Scoring a prompt computes every row of it anyway.
        let stage = if role.pulls() && request.prompt_logprobs.is_none() {
            Stage::Pulling(Box::new(request))
        } else {
            Stage::Running(model.engine.submit(request))
        };
        let generation = Generation {
            model,
            ticket,
            record,
            stage,
            role,
            keeps_scores,
            prompts,
            healed,
            choices_per_prompt,
            read_prompts: BTreeMap::new(),
            fresh_reader: reader,
            choices: BTreeMap::new(),
        };
        Ok((header, generation))
    }
}

impl Generation {
    /// A prompt's progress, or the events that the next token gives rise to, all for one choice, or else
    /// the closing ones. `None` follows those, and follows an error.
    pub async fn next(&mut self) -> Option<Result<Vec<Event>>> {
        self.pull_blocks().await;
        let Stage::Running(events) = &mut self.stage else { return None };
        let outcome = match events.next().await {
            Some(engine::Event::Progress { prompt, admitted, cached_tokens, read_tokens }) => {
                Ok(self.progress(prompt, admitted, cached_tokens, read_tokens))
            }
            Some(engine::Event::PromptRead { prompt, admitted, cached_tokens, scores }) => {
                let tokens = [self.prompts[prompt].tokens(), &self.healed[prompt]].concat();
                let len = self.prompt_len(prompt);
                self.ticket.advance();
                self.record.prompt_read(len, cached_tokens, admitted);
                self.read_prompts.insert(prompt, Arc::new(ReadPrompt { tokens, len, cached_tokens, scores }));
                Ok(self.progress(prompt, admitted, cached_tokens, len))
            }
            Some(engine::Event::Output { choice, output }) => self.read_output(choice, output),
            Some(engine::Event::Failed(failure)) => Err(failure.into()),
            None => Ok(self.close()),
        };
        if let Err(error) = &outcome {
            self.record.failed(error);
            self.stage = Stage::Over;
        }
        Some(outcome)
    }

    fn prompt_len(&self, prompt: usize) -> usize {
        self.prompts[prompt].rows() + self.healed[prompt].len()
    }

    fn progress(
        &mut self,
        prompt: usize,
        admitted: Instant,
        cached_tokens: usize,
        read_tokens: usize,
    ) -> Vec<Event> {
        let (choice, len) = (prompt * self.choices_per_prompt, self.prompt_len(prompt));
        let cache_write_tokens = self.cache_writes(len, cached_tokens);
        let progress = PromptProgress {
            choice,
            len,
            cached_tokens,
            cache_write_tokens,
            read_tokens,
            time: admitted.elapsed(),
        };
        self.record.progress(&progress, admitted);
        vec![Event::Progress(progress)]
    }

    /// This waits for the first call of `next`, by when a stream has begun and sends its keep-alives.
    async fn pull_blocks(&mut self) {
        if !matches!(self.stage, Stage::Pulling(_)) {
            return;
        }
        if let Err(error) = pull(&self.model, &self.role, &self.prompts).await {
            self.record.failed_transfer(&error);
        }
        if let Stage::Pulling(request) = std::mem::replace(&mut self.stage, Stage::Over) {
            self.stage = Stage::Running(self.model.engine.submit(*request));
        }
    }

    fn read_output(&mut self, index: usize, output: Output) -> Result<Vec<Event>> {
        self.record.output(index, &output);
        if let Some(score) = output.score.as_ref().filter(|_| self.keeps_scores) {
            let held = self.ticket.hold_reply((1 + score.top.len()) * SCORE_BYTES);
            held.map_err(|error| Error { was_started: true, ..error })?;
        }
        let is_new = !self.choices.contains_key(&index);
        let start =
            is_new.then(|| Delta::Start(Arc::clone(&self.read_prompts[&(index / self.choices_per_prompt)])));
        let deltas = self.choices.entry(index).or_insert_with(|| self.fresh_reader.clone()).read(output);
        let events = start.into_iter().chain(deltas).map(|delta| Event::Choice { index, delta });
        Ok(events.chain(self.record.is_complete().then(|| self.offer()).flatten()).collect())
    }

    fn close(&mut self) -> Vec<Event> {
        // A beam search may find fewer choices than were asked for, and then no finish was the last.
        let offer = (!self.record.is_complete()).then(|| self.offer()).flatten();
        self.record.complete();
        self.stage = Stage::Over;
        offer.into_iter().chain([Event::Usage(self.usage())]).collect()
    }

    fn offer(&self) -> Option<Event> {
        offer(self.model.connector.as_ref()?, &self.role, &self.prompts).map(Event::Offer)
    }

    fn cache_writes(&self, len: usize, cached_tokens: usize) -> usize {
        let info = self.model.engine.info();
        let cacheable = if info.reuses_prefixes { len - len % info.block_tokens } else { 0 };
        cacheable.saturating_sub(cached_tokens)
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for prompt in self.read_prompts.values() {
            usage.prompt_tokens += prompt.len;
            usage.cached_tokens += prompt.cached_tokens;
            usage.cache_write_tokens += self.cache_writes(prompt.len, prompt.cached_tokens);
        }
        for choice in self.choices.values() {
            usage.completion_tokens += choice.tokens;
            usage.reasoning_tokens += choice.reasoning_tokens;
        }
        usage
    }
}
