//! Checks passages, runs them in groups, and reduces each one's states to a vector.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::head::Head;
use super::interface::{Passage, PooledInfo, PooledModel, Pooling};
use crate::model::backbone::{Backbone, Excerpt};
use crate::ops::BLOCK_TOKENS;

/// A group has a passage for every so many of its tokens at most, which bounds its partly filled blocks.
const TOKENS_PER_PASSAGE: usize = 8;

pub struct Pooler {
    pub backbone: Box<dyn Backbone>,
    pub is_encoder: bool,
    pub pooling: Pooling,
    pub head: Option<Head>,
    /// Of a state.
    pub hidden_size: usize,
    pub info: PooledInfo,
}

pub fn most_passages(batch_tokens: usize) -> usize {
    batch_tokens / TOKENS_PER_PASSAGE
}

/// The most blocks of a cache that a group fills.
pub fn most_blocks(batch_tokens: usize, max_tokens: usize) -> usize {
    max_tokens.div_ceil(BLOCK_TOKENS).max(batch_tokens / BLOCK_TOKENS + most_passages(batch_tokens))
}

impl Pooler {
    fn excerpt<'a>(&self, Passage { tokens, types, unpooled }: Passage<'a>) -> Result<Excerpt<'a>> {
        let (len, PooledInfo { max_tokens, vocab_size, .. }) = (tokens.len(), &self.info);
        ensure!(
            (1..=*max_tokens).contains(&len),
            "an input has {len} tokens, and must have from 1 to {max_tokens}"
        );
        ensure!(
            tokens.iter().all(|&token| (token as usize) < *vocab_size),
            "a token is outside the vocabulary"
        );
        Ok(Excerpt { tokens, types, wanted: self.wanted(unpooled.min(len - 1), len) })
    }

    fn wanted(&self, first: usize, len: usize) -> Range<usize> {
        match self.pooling {
            Pooling::Mean | Pooling::Max => first..len,
            Pooling::Cls => first..first + 1,
            Pooling::Classifier if self.is_encoder => 0..1,
            Pooling::Classifier | Pooling::LastToken | Pooling::YesNo { .. } => len - 1..len,
        }
    }

    /// How many of these go together. A long one goes alone.
    fn group_len(&self, excerpts: &[Excerpt]) -> usize {
        let totals = excerpts.iter().scan(0, |total, excerpt| {
            *total += excerpt.tokens.len();
            Some(*total)
        });
        let fitting = totals.take_while(|&total| total <= self.info.batch_tokens);
        fitting.take(most_passages(self.info.batch_tokens)).count().max(1)
    }

    /// Each element takes its terms in the order of the tokens.
    fn reduce(&self, states: &[f32]) -> Vec<f32> {
        let (first, rest) = states.split_at(self.hidden_size);
        let mut vector = first.to_vec();
        for state in rest.chunks_exact(self.hidden_size) {
            let pairs = vector.iter_mut().zip(state);
            match self.pooling {
                Pooling::Max => pairs.for_each(|(highest, &value)| *highest = highest.max(value)),
                _ => pairs.for_each(|(sum, value)| *sum += value),
            }
        }
        if self.pooling == Pooling::Mean {
            let count = (states.len() / self.hidden_size) as f32;
            vector.iter_mut().for_each(|sum| *sum /= count);
        }
        match &self.head {
            Some(head) => head.apply(vector),
            None => vector,
        }
    }
}

impl PooledModel for Pooler {
    fn info(&self) -> &PooledInfo {
        &self.info
    }

    fn pool(&mut self, batch: &[Passage]) -> Result<Vec<Vec<f32>>> {
        let excerpts = batch.iter().map(|&passage| self.excerpt(passage)).collect::<Result<Vec<_>>>()?;
        let mut vectors = Vec::with_capacity(batch.len());
        while vectors.len() < batch.len() {
            let rest = &excerpts[vectors.len()..];
            let group = &rest[..self.group_len(rest)];
            let (states, mut end) = (self.backbone.states(group)?, 0);
            for excerpt in group {
                let start = end;
                end += excerpt.wanted.len() * self.hidden_size;
                vectors.push(self.reduce(&states[start..end]));
            }
        }
        Ok(vectors)
    }
}
