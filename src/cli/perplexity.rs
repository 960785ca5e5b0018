//! `sconce perplexity`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::load_flags::LoadFlags;
use super::metadata::read_tokenizer;
use super::read_text;
use super::values::positive;
use crate::model::{self, BlockId, Input, Model, Row, Span};
use crate::sampling::Logprobs;
use crate::text::TokenId;

/// Rows of one forward pass, whose logits are held at once.
const CHUNK_ROWS: usize = 192;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sconce perplexity HuggingFaceTB/SmolLM2-135M-Instruct book.txt --quantize q4"
)]
pub struct PerplexityFlags {
    /// A Hugging Face model id, a folder or a GGUF file
    model: String,

    /// A text in UTF-8
    file: PathBuf,

    /// The text is cut into windows of this many tokens, and each is scored by itself
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = positive)]
    window: usize,

    #[command(flatten)]
    load: LoadFlags,
}

pub fn run(flags: &PerplexityFlags) -> Result<()> {
    let text = read_text(&flags.file)?;
    let folder = model::locate(&flags.model)?;
    let tokenizer = read_tokenizer(&folder)?;
    // Such as BOS, without which some models predict badly.
    let opening: Vec<_> = tokenizer.encode("", true)?.into_iter().take(1).collect();
    let tokens = tokenizer.encode(&text, false)?;
    ensure!(tokens.len() >= 2 && flags.window >= 2, "the text and --window must each have at least 2 tokens");
    let options = flags.load.load_options(|| Ok(&tokenizer))?;
    let mut model = model::load(&folder, &options, &flags.load.device.start_workers()?)?;
    let context = model.info().context_len;
    ensure!(flags.window <= context, "--window is {}, but the context is {context}; lower it", flags.window);

    let (start, bar) = (Instant::now(), ProgressBar::new(tokens.len() as u64));
    let mut logprobs = Vec::new();
    for window in tokens.chunks(flags.window - opening.len()) {
        logprobs.extend(score(model.as_mut(), &[&opening, window].concat())?);
        bar.inc(window.len() as u64);
    }
    bar.finish_and_clear();
    let mean = logprobs.iter().copied().map(f64::from).sum::<f64>() / logprobs.len() as f64;
    let speed = logprobs.len() as f64 / start.elapsed().as_secs_f64();
    println!(
        "perplexity {:.4} over {} tokens in windows of {}, at {speed:.1} tokens/s",
        (-mean).exp(),
        logprobs.len(),
        flags.window
    );
    Ok(())
}

/// The logprob of each token but the first.
fn score(model: &mut dyn Model, tokens: &[TokenId]) -> Result<Vec<f32>> {
    let vocab_size = model.info().vocab_size;
    ensure!(
        tokens.iter().all(|&token| (token as usize) < vocab_size),
        "the text has a token that the model lacks"
    );
    let blocks = Vec::from_iter(0..tokens.len().div_ceil(model.info().block_tokens) as BlockId);
    let mut logprobs = Vec::new();
    for (inputs, targets) in tokens[..tokens.len() - 1].chunks(CHUNK_ROWS).zip(tokens[1..].chunks(CHUNK_ROWS))
    {
        let rows =
            inputs.iter().map(|&token| Row { input: Input::Token(token), wants_logits: true }).collect();
        model.forward(&[Span { start: logprobs.len(), rows, blocks: &blocks }])?;
        let mut logits = vec![0.0; inputs.len() * vocab_size];
        model.logits(0, &mut logits)?;
        for (row, &target) in logits.chunks_exact(vocab_size).zip(targets) {
            logprobs.push(Logprobs::new(row, 0)?.of(target));
        }
    }
    Ok(logprobs)
}
