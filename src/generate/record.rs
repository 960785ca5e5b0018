//! What a running request adds to the metrics, and its line in the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::{Error, ErrorKind};
use super::event::PromptProgress;
use super::loaded::LoadedModel;
use crate::engine::{Finish, Output};

const MAX_LOGGED_ID_BYTES: usize = 200;
/// A prompt has a line in the log each time that this many more of its tokens are computed.
const TOKENS_PER_LINE: usize = 1024;

/// It writes the log line when it is dropped, so a request that is abandoned has one too.
pub struct Record {
    model: Arc<LoadedModel>,
    id: String,
    arrived: Instant,
    /// For each choice, when its latest token came.
    latest_tokens: Vec<Option<Instant>>,
    unfinished: usize,
    /// `abort` until the request ends in another way.
    outcome: &'static str,
    prompt_tokens: usize,
    cached_tokens: usize,
    /// For each prompt that has left the queue, how far it was read then, or at its latest line.
    logged_progress: BTreeMap<usize, usize>,
    completion_tokens: usize,
    queue_time: Option<Duration>,
    first_token: Option<Duration>,
}

impl Record {
    pub fn new(
        model: &Arc<LoadedModel>,
        id: &str,
        arrived: Instant,
        prompt_tokens: usize,
        choices: usize,
    ) -> Self {
        Self {
            model: Arc::clone(model),
            id: loggable(id).to_owned(),
            arrived,
            latest_tokens: vec![None; choices],
            unfinished: choices,
            outcome: "abort",
            prompt_tokens,
            cached_tokens: 0,
            logged_progress: BTreeMap::new(),
            completion_tokens: 0,
            queue_time: None,
            first_token: None,
        }
    }

    pub fn progress(&mut self, progress: &PromptProgress, admitted: Instant) {
        let &PromptProgress { choice, len, cached_tokens, read_tokens, time, .. } = progress;
        self.queue_time.get_or_insert(admitted.duration_since(self.arrived));
        let logged = self.logged_progress.entry(choice).or_insert_with(|| {
            self.cached_tokens += cached_tokens;
            read_tokens
        });
        if read_tokens >= *logged + TOKENS_PER_LINE && read_tokens < len {
            *logged = read_tokens;
            let reading_ms = time.as_millis() as u64;
            tracing::info!(
                id = self.id,
                prompt_tokens = len,
                cached_tokens,
                read_tokens,
                reading_ms,
                "reading"
            );
        }
    }

    pub fn prompt_read(&mut self, tokens: usize, cached_tokens: usize, admitted: Instant) {
        let (metrics, waited) = (&self.model.metrics, admitted.duration_since(self.arrived));
        metrics.prompt_tokens.inc_by(tokens as u64);
        metrics.cache_queries.inc_by(tokens as u64);
        metrics.cache_hits.inc_by(cached_tokens as u64);
        metrics.queue_time.observe(waited.as_secs_f64());
    }

    pub fn output(&mut self, choice: usize, output: &Output) {
        let (metrics, now) = (&self.model.metrics, Instant::now());
        if output.token.is_some() {
            match self.latest_tokens[choice].replace(now) {
                Some(before) => metrics.between_tokens.observe((now - before).as_secs_f64()),
                None => metrics.first_token.observe((now - self.arrived).as_secs_f64()),
            }
            metrics.generation_tokens.inc();
            self.completion_tokens += 1;
            self.first_token.get_or_insert(now - self.arrived);
        }
        if let Some(finish) = &output.finish {
            metrics.finished(if *finish == Finish::Length { "length" } else { "stop" }, 1);
            self.unfinished -= 1;
        }
    }

    /// A request that the server's shutdown cuts off counts as aborted.
    pub fn failed(&mut self, error: &Error) {
        if error.kind != ErrorKind::Unavailable {
            self.outcome = "error";
        }
    }

    pub fn failed_transfer(&self, error: &anyhow::Error) {
        self.model.metrics.failed_transfers.inc();
        tracing::warn!(id = self.id, "computing a prompt whose KV transfer failed: {error:#}");
    }

    pub fn is_complete(&self) -> bool {
        self.unfinished == 0
    }

    pub fn complete(&mut self) {
        self.unfinished = 0;
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (metrics, total) = (&self.model.metrics, self.arrived.elapsed());
        match self.unfinished {
            0 => metrics.latency.observe(total.as_secs_f64()),
            choices => metrics.finished(self.outcome, choices),
        }
        let milliseconds = |time: Duration| time.as_millis() as u64;
        tracing::info!(
            id = self.id,
            outcome = if self.is_complete() { "done" } else { self.outcome },
            prompt_tokens = self.prompt_tokens,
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
