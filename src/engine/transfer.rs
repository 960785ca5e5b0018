//! Moves full blocks out of and into the prefix cache, for another server with the same model.
//!
//! Nothing is pinned on either side. Blocks that are evicted before they are used are computed again.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Stepper;
use super::pages::Pages;
use crate::model::{Input, Row, Span};
use crate::text::TokenId;

/// What the prefix cache knows a prompt by.
#[derive(Clone)]
pub struct Prefix {
    pub tokens: Arc<[TokenId]>,
    pub salt: Option<String>,
}

impl Prefix {
    /// The blocks that a cache can supply: the last token must be computed, for its logits.
    pub fn blocks(&self, block_tokens: usize) -> usize {
        self.tokens.len().saturating_sub(1) / block_tokens
    }
}

impl Stepper {
    /// The block of a fixed prompt. Two servers agree on it only if their weights, quantization and
    /// kernels give the same keys and values. Call it before the first request.
    pub fn probe_block(&mut self) -> Result<Vec<u8>> {
        let info = self.model.info();
        ensure!(info.reuses_prefixes, "this model has no KV blocks that another server could use");
        ensure!(info.context_len > info.block_tokens, "the context is too short to fill a KV block");
        let token = |index: usize| Input::Token((index * info.vocab_size / info.block_tokens) as TokenId);
        let rows = (0..info.block_tokens).map(|index| Row { input: token(index), wants_logits: false });
        let span = Span { start: 0, rows: rows.collect(), blocks: &[0] };
        self.model.forward(&[span])?;
        self.model.export_block(0)
    }

    pub fn cached_blocks(&self, prefix: &Prefix) -> usize {
        self.holding(prefix, usize::MAX).blocks().len()
    }

    /// As many of these blocks as are cached, from the first on.
    pub fn export(&self, prefix: &Prefix, blocks: Range<usize>) -> Result<Vec<Vec<u8>>> {
        let pages = self.holding(prefix, blocks.end);
        pages.blocks().iter().skip(blocks.start).map(|&block| self.model.export_block(block)).collect()
    }

    /// Caches `blocks` as the prefix's, from number `first` on.
    pub fn import(&mut self, prefix: &Prefix, first: usize, blocks: &[Vec<u8>]) -> Result<()> {
        let (end, block_tokens) = (first + blocks.len(), self.info().block_tokens);
        ensure!(end <= prefix.blocks(block_tokens), "there are more blocks than the prompt has");
        let mut pages = self.holding(prefix, end);
        let held = pages.blocks().len();
        pages.tokens.truncate(end * block_tokens);
        ensure!(held >= first && pages.reserve(&mut Vec::new()), "the KV cache is full");
        for (&block, bytes) in pages.blocks()[held..].iter().zip(&blocks[held - first..]) {
            self.model.import_block(block, bytes)?;
        }
        pages.scheduled = pages.gap();
        pages.commit();
        Ok(())
    }

    /// A sequence that holds the prefix's cached blocks, or the first `most` of them.
    fn holding(&self, prefix: &Prefix, most: usize) -> Pages {
        let (pool, block_tokens) = (&self.scheduler.pool, self.info().block_tokens);
        let mut pages =
            Pages::new(prefix.tokens.to_vec(), pool.table(), block_tokens).cached(prefix.salt.as_deref());
        let (cached, _) = pool.find(if prefix.tokens.is_empty() { &[] } else { pages.reusable() });
        pages.adopt(cached.min(most));
        pages
    }
}
