//! A request in the engine's hands. Its events pass through here, into the metrics and its log line.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Service;
use super::body::Admission;
use super::error::Result;
use super::transfer::{Offer, Transfer, offer, pull};
use crate::engine::{Event, Events, Failure, Finish, Output, PromptInput, Request};

/// What one logprob takes while a reply is put together.
const SCORE_BYTES: usize = 150;
const MAX_LOGGED_ID_BYTES: usize = 200;

/// Dropping it cancels the request.
pub struct Job {
    service: Arc<Service>,
    /// The request, while it has KV blocks to pull.
    held: Option<Request>,
    events: Option<Events>,
    admission: Arc<Admission>,
    reply_bytes: usize,
    id: String,
    prompts: Vec<PromptInput>,
    transfer: Transfer,
    /// For each choice, when its latest token came.
    latest_tokens: Vec<Option<Instant>>,
    unfinished: usize,
    /// `abort` until the request ends in another way.
    outcome: &'static str,
    cached_tokens: usize,
    completion_tokens: usize,
    queue_time: Option<Duration>,
    first_token: Option<Duration>,
}

impl Job {
    pub fn start(
        service: &Arc<Service>,
        request: Request,
        admission: Arc<Admission>,
        transfer: Transfer,
        id: &str,
    ) -> Result<Self> {
        let prompts: Vec<_> = request.prompts.iter().map(|prompt| prompt.input.clone()).collect();
        admission.ticket.enter(prompts.len())?;
        admission.ticket.hold(prompts.iter().map(PromptInput::bytes).sum())?;
        let rows = prompts.iter().map(PromptInput::rows).sum::<usize>() * request.search.choices();
        let scores =
            request.prompt_logprobs.map_or(0, |others| rows.saturating_mul(others.saturating_add(1)));
        let reply_bytes = scores.saturating_mul(SCORE_BYTES);
        admission.ticket.hold_reply(reply_bytes, reply_bytes)?;
        let choices = prompts.len() * request.search.choices();
        // Scoring a prompt computes every row of it anyway.
        let (held, events) = if transfer.pulls() && request.prompt_logprobs.is_none() {
            (Some(request), None)
        } else {
            (None, Some(service.engine.submit(request)))
        };
        Ok(Self {
            service: Arc::clone(service),
            admission,
            reply_bytes,
            id: loggable(id).to_owned(),
            prompts,
            transfer,
            latest_tokens: vec![None; choices],
            unfinished: choices,
            outcome: "abort",
            cached_tokens: 0,
            completion_tokens: 0,
            queue_time: None,
            first_token: None,
            held,
            events,
        })
    }

    /// `None` once the request is complete.
    pub async fn next(&mut self) -> Option<Event> {
        // The pull waits until here, where a stream has begun and sends its keep-alives.
        if let Some(request) = self.held.take() {
            if let Err(error) = pull(&self.service, &self.transfer, &self.prompts).await {
                self.service.metrics.failed_transfers.inc();
                tracing::warn!(id = self.id, "computing a prompt whose KV transfer failed: {error:#}");
            }
            self.events = Some(self.service.engine.submit(request));
        }
        let event = self.events.as_mut()?.next().await;
        match &event {
            Some(Event::PromptRead { prompt, admitted, cached_tokens, .. }) => {
                self.note_prompt(self.prompts[*prompt].rows(), *cached_tokens, *admitted);
            }
            Some(Event::Output { choice, output }) => {
                output.token.inspect(|_| self.note_token(*choice));
                output.finish.as_ref().inspect(|finish| self.note_finish(finish));
            }
            Some(Event::Failed(Failure::EngineStopped)) => {}
            Some(Event::Failed(_)) => self.outcome = "error",
            // A beam search may find fewer choices than were asked for.
            None => self.unfinished = 0,
        }
        event
    }

    /// Counts the scores of an event that is kept until the reply is whole.
    pub fn keep(&mut self, event: &Event) -> Result<()> {
        let Event::Output { output: Output { score: Some(score), .. }, .. } = event else { return Ok(()) };
        let bytes = (1 + score.top.len()) * SCORE_BYTES;
        self.reply_bytes += bytes;
        self.admission.ticket.hold_reply(bytes, self.reply_bytes).map_err(|error| {
            self.outcome = "error";
            error.started()
        })
    }

    /// The reply's `kv_transfer_params`, once every choice has finished.
    pub fn offer(&self) -> Option<Offer> {
        let connector = self.service.connector.as_ref().filter(|_| self.unfinished == 0)?;
        offer(connector, &self.transfer, &self.prompts)
    }

    fn note_prompt(&mut self, tokens: usize, cached_tokens: usize, admitted: Instant) {
        let (metrics, waited) = (&self.service.metrics, admitted.duration_since(self.admission.arrived));
        self.admission.ticket.advance();
        metrics.prompt_tokens.inc_by(tokens as u64);
        metrics.cache_queries.inc_by(tokens as u64);
        metrics.cache_hits.inc_by(cached_tokens as u64);
        metrics.queue_time.observe(waited.as_secs_f64());
        self.cached_tokens += cached_tokens;
        self.queue_time.get_or_insert(waited);
    }

    fn note_token(&mut self, choice: usize) {
        let (metrics, now) = (&self.service.metrics, Instant::now());
        match self.latest_tokens[choice].replace(now) {
            Some(before) => metrics.between_tokens.observe((now - before).as_secs_f64()),
            None => metrics.first_token.observe((now - self.admission.arrived).as_secs_f64()),
        }
        metrics.generation_tokens.inc();
        self.completion_tokens += 1;
        self.first_token.get_or_insert(now - self.admission.arrived);
    }

    fn note_finish(&mut self, finish: &Finish) {
        self.service.metrics.finished(if *finish == Finish::Length { "length" } else { "stop" }, 1);
        self.unfinished -= 1;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (metrics, total) = (&self.service.metrics, self.admission.arrived.elapsed());
        match self.unfinished {
            0 => metrics.latency.observe(total.as_secs_f64()),
            choices => metrics.finished(self.outcome, choices),
        }
        let milliseconds = |time: Duration| time.as_millis() as u64;
        tracing::info!(
            id = self.id,
            outcome = if self.unfinished == 0 { "done" } else { self.outcome },
            prompt_tokens = self.prompts.iter().map(PromptInput::rows).sum::<usize>(),
            cached_tokens = self.cached_tokens,
            completion_tokens = self.completion_tokens,
            queue_ms = self.queue_time.map(milliseconds),
            first_token_ms = self.first_token.map(milliseconds),
            total_ms = milliseconds(total),
            "request"
        );
    }
}

/// Clients choose ids, so they are cut short. The log quotes and escapes them.
pub fn loggable(id: &str) -> &str {
    &id[..id.floor_char_boundary(MAX_LOGGED_ID_BYTES)]
}
