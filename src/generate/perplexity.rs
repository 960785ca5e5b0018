//! Measures how well a model predicts a text. It drives the model directly, with no engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::loaded::read_tokenizer;
use crate::model::{self, Input, LoadOptions, Model, Row, Solo, Span, Workers};
use crate::sampling::{Logprobs, ban_padding};
use crate::text::TokenId;

/// Rows of one forward pass, whose logits are held at once.
const CHUNK_ROWS: usize = 192;

pub struct Perplexity {
    pub value: f64,
    /// How many tokens were scored, and how long that took.
    pub tokens: usize,
    pub time: Duration,
}

/// Scores `text` in windows of `window` tokens, each by itself. `progress` is told how many of how
/// many tokens are done.
pub fn perplexity(
    source: &str,
    weights: &LoadOptions,
    workers: &Arc<Workers>,
    text: &str,
    window: usize,
    progress: impl Fn(usize, usize),
) -> Result<Perplexity> {
    let folder = model::locate(source)?;
    let tokenizer = read_tokenizer(&folder)?;
    // Such as BOS, without which some models predict badly.
    let opening: Vec<_> = tokenizer.encode("", true)?.into_iter().take(1).collect();
    let tokens = tokenizer.encode(text, false)?;
    ensure!(tokens.len() >= 2 && window >= 2, "the text and --window must each have at least 2 tokens");
    let mut model = model::load(&folder, &weights.calibrated(|text| tokenizer.encode(text, true))?, workers)?;
    let context = model.info().context_len;
    ensure!(window <= context, "--window is {window}, but the context is {context}; lower it");

    let (start, mut logprobs, mut done) = (Instant::now(), Vec::new(), 0);
    for window in tokens.chunks(window - opening.len()) {
        logprobs.extend(score(model.as_mut(), &[&opening, window].concat(), tokenizer.vocab_size())?);
        done += window.len();
        progress(done, tokens.len());
    }
    let mean = logprobs.iter().copied().map(f64::from).sum::<f64>() / logprobs.len() as f64;
    Ok(Perplexity { value: libm::exp(-mean), tokens: logprobs.len(), time: start.elapsed() })
}

/// The logprob of each token but the first, among the `known` tokens of the tokenizer.
fn score(model: &mut dyn Model, tokens: &[TokenId], known: usize) -> Result<Vec<f32>> {
    let vocab_size = model.info().vocab_size;
    ensure!(
        tokens.iter().all(|&token| (token as usize) < vocab_size),
        "the text has a token that the model lacks"
    );
    let solo = Solo::new(model.info(), tokens.len());
    let chunk = CHUNK_ROWS.min(solo.most_rows);
    let mut logprobs = Vec::new();
    for (inputs, targets) in tokens[..tokens.len() - 1].chunks(chunk).zip(tokens[1..].chunks(chunk)) {
        let rows =
            inputs.iter().map(|&token| Row { input: Input::Token(token), wants_logits: true }).collect();
        model.forward(&[Span { start: logprobs.len(), rows, place: solo.place() }])?;
        let mut logits = vec![0.0; inputs.len() * vocab_size];
        model.logits(0, &mut logits)?;
        for (row, &target) in logits.chunks_exact_mut(vocab_size).zip(targets) {
            ban_padding(row, known);
            logprobs.push(Logprobs::new(&*row, 0)?.of(target));
        }
    }
    Ok(logprobs)
}
