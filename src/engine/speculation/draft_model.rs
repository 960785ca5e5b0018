//! Drafts with a small model.
//!
//! It reads every row that the large model does, into blocks of the same numbers in a cache of its
//! own. So forks, preemption and the prefix cache hold for both, with no more bookkeeping.

use anyhow::Result;

use super::Allowance;
use crate::engine::task::Task;
use crate::model::{Input, Model, Row, Span};
use crate::sampling::Logprobs;

/// Drafting stops where the small model gives all of its drafts together less chance than this.
const LEAST_PROBABILITY: f32 = 0.1;

struct Drafting {
    allowance: Allowance,
    probability: f32,
}

/// Drafts only tokens below `target_vocab_size`, which the large model can read.
pub fn draft(
    model: &mut dyn Model,
    tasks: &mut [Task],
    allowances: Vec<Allowance>,
    target_vocab_size: usize,
) -> Result<()> {
    let vocab_size = model.info().vocab_size;
    let mut batch = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        for (_, mut span) in task.spans() {
            // What the small model cannot read only makes its drafts worse.
            for row in &mut span.rows {
                let is_readable = matches!(row.input, Input::Token(token) if (token as usize) < vocab_size);
                *row =
                    Row { input: if is_readable { row.input } else { Input::Token(0) }, wants_logits: false };
            }
            if let Some(last) = span.rows.last_mut() {
                last.wants_logits = allowances.iter().any(|allowance| allowance.task == index);
            }
            batch.push(span);
        }
    }
    model.forward(&batch)?;

    let mut drafting: Vec<_> =
        allowances.into_iter().map(|allowance| Drafting { allowance, probability: 1.0 }).collect();
    while !drafting.is_empty() {
        let mut logits = vec![0.0; drafting.len() * vocab_size];
        model.logits(0, &mut logits)?;
        let mut rows = logits.chunks_exact(vocab_size).map(|row| &row[..vocab_size.min(target_vocab_size)]);
        drafting.retain_mut(|drafting| {
            rows.next().is_some_and(|logits| drafting.extend(&mut tasks[drafting.allowance.task], logits))
        });
        // A last draft is read too: should it be kept, the cache must have it.
        let batch: Vec<_> =
            drafting.iter().filter_map(|drafting| drafting.span(&tasks[drafting.allowance.task])).collect();
        if !batch.is_empty() {
            model.forward(&batch)?;
        }
        drafting.retain(|drafting| drafting.allowance.tokens > 0);
    }
    Ok(())
}

impl Drafting {
    /// Drafts the likeliest token, if it is likely enough.
    fn extend(&mut self, task: &mut Task, logits: &[f32]) -> bool {
        let best = Logprobs::new(logits, 1).ok().and_then(|logprobs| logprobs.best());
        let Some((token, logprob)) = best else { return false };
        self.probability *= logprob.exp();
        if self.probability < LEAST_PROBABILITY {
            return false;
        }
        self.allowance.tokens -= 1;
        task.pages().for_each(|pages| pages.drafts.push_back(token));
        true
    }

    /// The latest draft's row.
    fn span<'a>(&self, task: &'a Task) -> Option<Span<'a>> {
        let (_, span) = task.spans().next()?;
        let row = Row { wants_logits: self.allowance.tokens > 0, ..*span.rows.last()? };
        Some(Span { start: span.start + span.rows.len() - 1, rows: vec![row], blocks: span.blocks })
    }
}
