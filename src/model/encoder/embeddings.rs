//! An encoder's tables of tokens, types and positions.
//!
//! No product uses them, so they stay in main memory row by row, where a lookup reads a few cache lines.

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::config::{EncoderConfig, Positions};
use crate::model::backbone::Excerpt;
use crate::model::weights::Weights;
use crate::ops::Matrix;

pub const TOKENS: &str = "embeddings.word_embeddings.weight";
const TYPES: &str = "embeddings.token_type_embeddings.weight";
const POSITIONS: &str = "embeddings.position_embeddings.weight";
/// The rows that are read from the file at a time.
const READ_ROWS: usize = 128;

pub struct Embeddings {
    width: usize,
    /// In 16 bits, since a multilingual vocabulary is most of a model.
    tokens: Vec<f16>,
    /// Each of these is empty if the model has no such table.
    types: Vec<f32>,
    positions: Vec<f32>,
    padding: Option<u32>,
}

impl Embeddings {
    pub fn load(weights: &Weights, prefix: &str, config: &EncoderConfig) -> Result<Self> {
        let (width, vocab_size) = (config.width(), config.vocab_size);
        let table = |name: &str, rows| weights.stack(&[(format!("{prefix}{name}"), vec![rows, width])]);
        let floats = |name, rows: Option<usize>| {
            rows.map_or(Ok(Vec::new()), |rows| table(name, rows)?.read_floats(0..rows))
        };
        let stored = table(TOKENS, vocab_size)?;
        let mut tokens = vec![f16::ZERO; vocab_size * width];
        for (rows, first) in tokens.chunks_mut(READ_ROWS * width).zip((0..).step_by(READ_ROWS)) {
            rows.convert_from_f32_slice(&stored.read_floats(first..first + rows.len() / width)?);
        }
        let (padding, positions) = match config.positions {
            Positions::Learned => (None, Some(config.max_tokens)),
            Positions::AfterPadding(token) => (Some(token), Some(token as usize + 1 + config.max_tokens)),
            Positions::Rotary(_) => (None, None),
        };
        let (types, positions) = (floats(TYPES, config.types)?, floats(POSITIONS, positions)?);
        Ok(Self { width, tokens, types, positions, padding })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.tokens) + size_of_val(&*self.types) + size_of_val(&*self.positions)
    }

    /// The sum of each token's embeddings, row after row. The tokens must exist, and fit the positions.
    pub fn sums(&self, excerpts: &[Excerpt]) -> Vec<f32> {
        let (width, last_type) = (self.width, (self.types.len() / self.width).saturating_sub(1));
        let mut sums = vec![0.0; excerpts.iter().map(|excerpt| excerpt.tokens.len() * width).sum()];
        let mut rows = sums.chunks_exact_mut(width);
        for Excerpt { tokens, types, .. } in excerpts {
            let mut next = self.padding.map_or(0, |token| token as usize + 1);
            for ((index, &token), sum) in tokens.iter().enumerate().zip(&mut rows) {
                let is_padding = self.padding == Some(token);
                let position = if is_padding { token as usize } else { next };
                next += usize::from(!is_padding);
                let kind = types.get(index).map_or(0, |&kind| last_type.min(kind as usize));
                self.tokens[token as usize * width..][..width].convert_to_f32_slice(sum);
                for (table, row) in [(&self.types, kind), (&self.positions, position)] {
                    let terms = table.get(row * width..).unwrap_or_default();
                    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                }
            }
        }
        sums
    }
}
