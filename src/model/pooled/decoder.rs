//! Reads whole inputs with the decoder, for its final states in place of logits.

use anyhow::Result;

use crate::model::backbone::{Backbone, Excerpt, block_ranges};
use crate::model::decoder::Decoder;
use crate::model::{ForwardPass, Input, Place, Row, Span};
use crate::ops::{BlockId, Ops};

pub struct DecoderBackbone<O: Ops> {
    /// Each store of its cache has room for a whole group.
    pub decoder: Decoder<O>,
    /// An input that is longer is alone in its group, and is read in chunks.
    pub chunk_tokens: usize,
}

impl<O: Ops> Backbone for DecoderBackbone<O> {
    fn states(&mut self, excerpts: &[Excerpt]) -> Result<Vec<f32>> {
        let tables =
            block_ranges(excerpts).map(|blocks| Vec::from_iter(blocks.map(|block| block as BlockId)));
        let (tables, mut states) = (Vec::from_iter(tables), Vec::new());
        let longest = excerpts.iter().map(|excerpt| excerpt.tokens.len()).max().unwrap_or(0);
        for start in (0..longest).step_by(self.chunk_tokens) {
            let spans = excerpts.iter().zip(&tables).zip(0..).map(|((excerpt, blocks), slot)| {
                let tokens = excerpt.tokens.iter().enumerate().skip(start).take(self.chunk_tokens);
                let rows = tokens.map(|(position, &token)| Row {
                    input: Input::Token(token),
                    wants_logits: excerpt.wanted.contains(&position),
                });
                Span { start, rows: rows.collect(), place: Place { slot, ..Place::of(blocks) } }
            });
            self.decoder.forward(&Vec::from_iter(spans))?;
            states.extend(self.decoder.final_states()?);
        }
        Ok(states)
    }
}
