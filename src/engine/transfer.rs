//! Moves full blocks out of and into the prefix cache, for another server with the same model.
//!
//! Nothing is pinned on either side. Blocks that are evicted before they are used are computed again.
//!
//! Where a model has windows, each block starts with a byte that says whether its window block is still
//! cached, and ends with that or with as many zeros.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::hashing::HashChain;
use super::probe::read_probe;
use super::scheduler::BlockHash;
use super::stepper::Stepper;
use crate::model::{BlockId, CacheStore, Store};
use crate::text::TokenId;

const FULL: &str = "the KV cache is full";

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
    /// The hashes of a prefix's blocks, or of the first `most` of them.
    fn hashes(&self, prefix: &Prefix, most: usize) -> Vec<BlockHash> {
        let block_tokens = self.info().block_tokens;
        let tokens = &prefix.tokens[..prefix.blocks(block_tokens).min(most) * block_tokens];
        HashChain::new(self.scope.salted(prefix.salt.as_deref()), block_tokens).extend(tokens, |_| Vec::new())
    }

    /// The block of a fixed prompt, which shows that the model can export blocks, and how large they are.
    /// Call it before the first request.
    pub fn probe_block(&mut self) -> Result<Vec<u8>> {
        ensure!(
            self.info().cache.states.count == 0,
            "the model or its draft model has recurrent layers, whose states cannot be sent to another server"
        );
        read_probe(self.executor.model.as_mut())?;
        if self.info().cache.window.count > 0 {
            self.exported_window_bytes = self.executor.model.export_block(Store::Window, 0)?.len();
        }
        self.export_block(0, Some(0))
    }

    /// After how many of the prefix's blocks a sequence could go on.
    pub fn cached_blocks(&self, prefix: &Prefix) -> usize {
        self.scheduler.cached_blocks(&self.hashes(prefix, usize::MAX))
    }

    /// As many of these blocks as are cached, from the first on.
    pub fn export(&self, prefix: &Prefix, blocks: Range<usize>) -> Result<Vec<Vec<u8>>> {
        let hashes = self.hashes(prefix, blocks.end);
        let cached = self.scheduler.plan_export(&hashes).into_iter().zip(hashes).skip(blocks.start);
        cached
            .map(|(block, hash)| self.export_block(block, self.scheduler.plan_window_export(hash)))
            .collect()
    }

    fn export_block(&self, block: BlockId, window_block: Option<BlockId>) -> Result<Vec<u8>> {
        let store: &dyn CacheStore = self.executor.model.as_ref();
        let full = store.export_block(Store::Full, block)?;
        Ok(match (self.exported_window_bytes, window_block) {
            (0, _) => full,
            (_, Some(block)) => [vec![1], full, store.export_block(Store::Window, block)?].concat(),
            (bytes, None) => [vec![0], full, vec![0; bytes]].concat(),
        })
    }

    /// The full block and the window block in what [`Self::export_block`] gave.
    fn parts<'a>(&self, bytes: &'a [u8]) -> Result<(&'a [u8], Option<&'a [u8]>)> {
        if self.exported_window_bytes == 0 {
            return Ok((bytes, None));
        }
        ensure!(bytes.len() > self.exported_window_bytes, "the KV block is of another size");
        let (full, window) = bytes[1..].split_at(bytes.len() - 1 - self.exported_window_bytes);
        Ok((full, (bytes[0] != 0).then_some(window)))
    }

    /// Caches `blocks` as the prefix's, from number `first` on.
    pub fn import(&mut self, prefix: &Prefix, first: usize, blocks: &[Vec<u8>]) -> Result<()> {
        let (end, block_tokens) = (first + blocks.len(), self.info().block_tokens);
        ensure!(end <= prefix.blocks(block_tokens), "there are more blocks than the prompt has");
        // Blocks before `first` that were evicted since they came cannot be filled again.
        let hashes = self.hashes(prefix, end);
        ensure!(self.scheduler.plan_export(&hashes[..first]).len() == first, FULL);
        let plan = self.scheduler.plan_import(&hashes).context(FULL)?;
        let parts = blocks.iter().map(|bytes| self.parts(bytes)).collect::<Result<Vec<_>>>()?;
        let store: &mut dyn CacheStore = self.executor.model.as_mut();
        for (&block, (bytes, _)) in plan.blocks().iter().zip(&parts[plan.first - first..]) {
            store.import_block(Store::Full, block, bytes)?;
        }
        self.scheduler.apply_import(plan);
        for (&hash, &(_, window)) in hashes[first..].iter().zip(&parts) {
            let Some(bytes) = window else { continue };
            let plan = self.scheduler.plan_window_import(hash).context(FULL)?;
            plan.blocks().iter().try_for_each(|&block| store.import_block(Store::Window, block, bytes))?;
            self.scheduler.apply_import(plan);
        }
        Ok(())
    }
}
