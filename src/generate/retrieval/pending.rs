//! A retrieval request that the model has been given: its results, its metrics and its line in the log.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use super::batches::Outcome;
use super::inputs::Encoded;
use super::model::RetrievalModel;
use crate::engine::Failure;
use crate::generate::error::{Error, Field, Result};
use crate::generate::event::Timing;
use crate::generate::queue::Ticket;
use crate::generate::record::loggable;

/// As in PyTorch, it keeps a vector of zeros as it is.
const LEAST_NORM: f64 = 1e-12;

pub struct Retrieved {
    pub model: String,
    pub fingerprint: String,
    /// For each input its vector, or its one score.
    pub outputs: Vec<Vec<f32>>,
    /// All that the model read.
    pub tokens: usize,
    pub timing: Timing,
}

/// How a row of the model becomes a result.
pub struct Finishing {
    pub width: usize,
    pub normalizes: bool,
    pub has_sigmoid: bool,
}

/// Dropping it cancels the request, and gives back its share of the queue.
pub struct Pending {
    /// The parts of the request that have no effect.
    pub ignored: Vec<Field>,
    outcomes: UnboundedReceiver<Outcome>,
    model: Arc<RetrievalModel>,
    ticket: Ticket,
    id: String,
    /// In tokens, for each input.
    lengths: Vec<usize>,
    finishing: Finishing,
    /// `abort` until the request ends in another way.
    outcome: &'static str,
    /// Known from its first result on.
    queue_time: Option<Duration>,
}

impl Pending {
    pub(in crate::generate) fn start(
        model: &Arc<RetrievalModel>,
        ticket: Ticket,
        id: &str,
        inputs: Vec<Encoded>,
        priority: i64,
        finishing: Finishing,
        ignored: Vec<Field>,
    ) -> Self {
        let lengths = inputs.iter().map(|input| input.tokens.len()).collect();
        let outcomes = model.batcher.submit(inputs, priority);
        model.metrics.waiting.inc();
        Self {
            ignored,
            lengths,
            outcomes,
            model: Arc::clone(model),
            ticket,
            id: loggable(id).to_owned(),
            finishing,
            outcome: "abort",
            queue_time: None,
        }
    }

    pub async fn results(&mut self) -> Result<Retrieved> {
        let mut outputs = Vec::with_capacity(self.lengths.len());
        while let Some(&tokens) = self.lengths.get(outputs.len()) {
            let outcome = self.outcomes.recv().await.unwrap_or(Err(Failure::EngineStopped));
            let (row, began) = outcome.map_err(|failure| self.fail(failure))?;
            let metrics = &self.model.metrics;
            if self.queue_time.is_none() {
                let waited = self.queue_time.insert(began.duration_since(self.ticket.arrived));
                metrics.queue_time.observe(waited.as_secs_f64());
                metrics.waiting.dec();
                metrics.running.inc();
            }
            metrics.prompt_tokens.inc_by(tokens as u64);
            if !row.iter().all(|number| number.is_finite()) {
                let problem = format!("the result of input {} is not finite", outputs.len());
                return Err(self.fail(Failure::Fault(problem)));
            }
            outputs.push(self.finishing.apply(row));
        }
        self.outcome = "done";
        let (model, fingerprint) = (self.model.name().to_owned(), self.model.fingerprint.clone());
        Ok(Retrieved {
            model,
            fingerprint,
            outputs,
            tokens: self.lengths.iter().sum(),
            timing: self.ticket.timing(),
        })
    }

    /// A request that the server's shutdown cuts off counts as aborted.
    fn fail(&mut self, failure: Failure) -> Error {
        if failure != Failure::EngineStopped {
            self.outcome = "error";
        }
        failure.into()
    }
}

impl Finishing {
    fn apply(&self, mut row: Vec<f32>) -> Vec<f32> {
        row.truncate(self.width);
        if self.normalizes {
            let norm = row
                .iter()
                .map(|&number| f64::from(number) * f64::from(number))
                .sum::<f64>()
                .sqrt()
                .max(LEAST_NORM);
            row.iter_mut().for_each(|number| *number = (f64::from(*number) / norm) as f32);
        }
        if self.has_sigmoid {
            row.iter_mut().for_each(|number| *number = (1.0 / (1.0 + libm::exp(f64::from(-*number)))) as f32);
        }
        row
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // Whoever sees the request counted as ended can rely on its inputs being cancelled.
        self.outcomes.close();
        let (metrics, total) = (&self.model.metrics, self.ticket.arrived.elapsed());
        if self.queue_time.is_some() { &metrics.running } else { &metrics.waiting }.dec();
        if self.outcome == "done" {
            metrics.latency.observe(total.as_secs_f64());
        }
        metrics.finished(if self.outcome == "done" { "stop" } else { self.outcome }, self.lengths.len());
        tracing::info!(
            id = self.id,
            model = self.model.name(),
            outcome = self.outcome,
            inputs = self.lengths.len(),
            prompt_tokens = self.lengths.iter().sum::<usize>(),
            queue_ms = self.queue_time.map(|time| time.as_millis() as u64),
            total_ms = total.as_millis() as u64,
            "request"
        );
    }
}
