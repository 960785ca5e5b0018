//! What the cache holds: keys and values for attention, and states for recurrences.

use anyhow::{Context, Result, ensure};

use super::capacity::{Capacity, Store};
use super::layout::{CacheShape, Layout};
use super::runs::Runs;
use crate::ops::{BlockId, Ops, Run};

pub struct Memory<O: Ops> {
    caches: Vec<(CacheShape, O::Cache)>,
    /// As in [`Layout::keys`].
    keys: Vec<Option<(usize, usize)>>,
    states: Option<O::States>,
}

/// Where one attention layer finds its keys and values.
pub struct Keys<'a, O: Ops> {
    pub cache: &'a mut O::Cache,
    /// Within that cache.
    pub layer: usize,
    pub runs: &'a [Run<'a>],
}

impl<O: Ops> Memory<O> {
    pub fn new(ops: &O, layout: &Layout, capacity: &Capacity) -> Result<Self> {
        let cache = |shape: CacheShape| {
            let store = if shape.store == Store::Window { capacity.window } else { capacity.full };
            Ok((shape, ops.new_cache(shape.heads, shape.layers, store.count)?))
        };
        let parts = Some(&layout.state_parts).filter(|parts| !parts.is_empty());
        Ok(Self {
            states: parts.map(|parts| ops.new_states(parts, capacity.states.count)).transpose()?,
            caches: layout.caches.iter().copied().map(cache).collect::<Result<_>>()?,
            keys: layout.keys.clone(),
        })
    }

    pub fn keys<'a>(&'a mut self, layer: usize, runs: &'a Runs) -> Result<Keys<'a, O>> {
        let (cache, layer) = self.keys[layer].context("the layer has no keys to read")?;
        let (shape, cache) = &mut self.caches[cache];
        Ok(Keys { cache, layer, runs: runs.in_store(shape.store) })
    }

    /// Every cache, with the runs that go through it.
    pub fn caches<'a>(&'a mut self, runs: &'a Runs) -> Vec<(&'a mut O::Cache, &'a [Run<'a>])> {
        self.caches.iter_mut().map(|(shape, cache)| (cache, runs.in_store(shape.store))).collect()
    }

    pub fn states(&mut self) -> Result<&mut O::States> {
        self.states.as_mut().context("the model has no recurrent layers")
    }

    fn in_store(&mut self, store: Store) -> impl Iterator<Item = &mut (CacheShape, O::Cache)> {
        self.caches.iter_mut().filter(move |(shape, _)| shape.store == store)
    }

    /// Does nothing in a store that the model does not use.
    pub fn copy(&mut self, ops: &O, store: Store, from: BlockId, to: BlockId) -> Result<()> {
        if let (Store::States, Some(states)) = (store, &mut self.states) {
            return ops.copy_state(states, from, to);
        }
        self.in_store(store).try_for_each(|(_, cache)| ops.copy_block(cache, from, to))
    }

    /// Empty for a store that the model does not use.
    pub fn export_block(&self, ops: &O, store: Store, block: BlockId) -> Result<Vec<u8>> {
        if let (Store::States, Some(states)) = (store, &self.states) {
            return ops.export_state(states, block);
        }
        let caches = self.caches.iter().filter(|(shape, _)| shape.store == store);
        let mut parts = caches.map(|(_, cache)| ops.export_block(cache, block));
        // Most models have one cache, whose bytes are not copied again.
        let mut bytes = parts.next().transpose()?.unwrap_or_default();
        for part in parts {
            bytes.extend(part?);
        }
        Ok(bytes)
    }

    pub fn import_block(&mut self, ops: &O, store: Store, block: BlockId, mut bytes: &[u8]) -> Result<()> {
        if let (Store::States, Some(states)) = (store, &mut self.states) {
            return ops.import_state(states, block, bytes);
        }
        const OTHER_SIZE: &str = "the KV block is of another size";
        for (shape, cache) in self.in_store(store) {
            ops.import_block(cache, block, bytes.split_off(..shape.block_bytes(ops)).context(OTHER_SIZE)?)?;
        }
        ensure!(bytes.is_empty(), OTHER_SIZE);
        Ok(())
    }
}
