//! Drafts with a small model.
//!
//! It reads every row that the large model does, into blocks and slots of the same numbers in a cache of
//! its own. So forks, preemption and the prefix cache hold for both, with no more bookkeeping.

use anyhow::Result;

use crate::model::{Input, Model, Row, Span};
use crate::sampling::Logprobs;
use crate::text::TokenId;

/// Drafting stops where the small model gives all of its drafts together less chance than this.
const LEAST_PROBABILITY: f32 = 0.1;

/// Up to `most[i]` drafts after span `i`. They are below `target_vocab_size`, so the large model can read them.
pub fn draft(
    model: &mut dyn Model,
    batch: &[Span],
    most: &[usize],
    target_vocab_size: usize,
) -> Result<Vec<Vec<TokenId>>> {
    let vocab_size = model.info().vocab_size;
    let own_batch = batch.iter().zip(most).map(|(span, &most)| readable(span, vocab_size, most > 0));
    model.forward(&Vec::from_iter(own_batch))?;

    let mut drafts = vec![Vec::new(); batch.len()];
    // The spans that are still drafting, each with the probability of its drafts so far.
    let mut drafting =
        Vec::from_iter((0..batch.len()).filter(|&span| most[span] > 0).map(|span| (span, 1.0)));
    while !drafting.is_empty() {
        let mut logits = vec![0.0; drafting.len() * vocab_size];
        model.logits(0, &mut logits)?;
        let mut rows = logits.chunks_exact(vocab_size).map(|row| &row[..vocab_size.min(target_vocab_size)]);
        // A last draft is read too: should it be kept, the cache must have it.
        let mut next_batch = Vec::new();
        drafting.retain_mut(|(index, probability)| {
            let Some(token) = rows.next().and_then(|logits| likeliest(logits, probability)) else {
                return false;
            };
            let (span, drafts) = (&batch[*index], &mut drafts[*index]);
            let start = span.start + span.rows.len() + drafts.len();
            drafts.push(token);
            let goes_on = drafts.len() < most[*index];
            let rows = vec![Row { input: Input::Token(token), wants_logits: goes_on }];
            next_batch.push(Span { start, rows, place: span.place });
            goes_on
        });
        if !next_batch.is_empty() {
            model.forward(&next_batch)?;
        }
    }
    Ok(drafts)
}

/// The span with token 0 for what the small model cannot read, which only makes its drafts worse.
fn readable<'a>(span: &Span<'a>, vocab_size: usize, wants_last_logits: bool) -> Span<'a> {
    let rows = span.rows.iter().zip(1..).map(|(row, count)| {
        let is_readable = matches!(row.input, Input::Token(token) if (token as usize) < vocab_size);
        Row {
            input: if is_readable { row.input } else { Input::Token(0) },
            wants_logits: wants_last_logits && count == span.rows.len(),
        }
    });
    Span { rows: rows.collect(), ..*span }
}

/// The likeliest token, if `probability` is still high enough once multiplied by that token's.
fn likeliest(logits: &[f32], probability: &mut f32) -> Option<TokenId> {
    let (token, logprob) = Logprobs::new(logits, 1).ok()?.best()?;
    *probability *= libm::expf(logprob);
    (*probability >= LEAST_PROBABILITY).then_some(token)
}
