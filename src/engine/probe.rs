//! A fixed prompt, whose exported block shows how a model lays out its cache, and how it rounds.

use anyhow::{Result, ensure};

use crate::model::{Input, Model, Place, Row, Span};
use crate::text::TokenId;

/// Fills block 0 and slot 0 of every store. Call it before the first request.
pub fn read_probe(model: &mut dyn Model) -> Result<()> {
    let info = model.info();
    ensure!(info.context_len > info.block_tokens, "the context is too short to fill a KV block");
    let token = |index: usize| Input::Token((index * info.vocab_size / info.block_tokens) as TokenId);
    let rows = (0..info.block_tokens).map(|index| Row { input: token(index), wants_logits: false });
    let span = Span { start: 0, rows: rows.collect(), place: Place::of(&[0]) };
    model.forward(&[span])
}
