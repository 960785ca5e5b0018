//! A cache of plain numbers.
//!
//! A block holds the tokens that were computed there, and a state all that it has read. So a fault in
//! paging, sharing, copying or rewinding shows as a chunk that does not find its own sequence.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::scheduler::{Chunk, Config, Plan, PoolName};

pub const BLOCK: usize = 4;

pub struct Cache {
    config: Config,
    /// These two have only the blocks that were ever written, and so take memory.
    pub full: BTreeMap<u32, [Option<u64>; BLOCK]>,
    pub window: BTreeMap<u32, [Option<u64>; BLOCK]>,
    states: BTreeMap<u32, Vec<u64>>,
}

impl Cache {
    pub fn new(config: Config) -> Self {
        Self { config, full: BTreeMap::new(), window: BTreeMap::new(), states: BTreeMap::new() }
    }

    pub fn export(&self, pool: PoolName, block: u32) -> Vec<u64> {
        match pool {
            PoolName::Full => self.full[&block].map(Option::unwrap).to_vec(),
            PoolName::Window => self.window[&block].map(Option::unwrap).to_vec(),
            PoolName::States => self.states[&block].clone(),
        }
    }

    pub fn import(&mut self, pool: PoolName, block: u32, tokens: &[u64]) {
        let filled = || std::array::from_fn(|index| Some(tokens[index]));
        match pool {
            PoolName::Full => _ = self.full.insert(block, filled()),
            PoolName::Window => _ = self.window.insert(block, filled()),
            PoolName::States => _ = self.states.insert(block, tokens.to_vec()),
        }
    }

    /// Each chunk has its sequence, up to its last row or draft.
    pub fn forward(&mut self, plan: &Plan, sequences: &[Vec<u64>]) {
        copy(&mut self.full, &plan.copies.blocks);
        copy(&mut self.window, &plan.copies.window_blocks);
        copy(&mut self.states, &plan.copies.states);
        let batch = Vec::from_iter(plan.chunks.iter().zip(sequences.iter().map(Vec::as_slice)));
        attend(&mut self.full, &batch, usize::MAX, |chunk| &chunk.tables.blocks);
        if self.config.window_blocks > 0 {
            attend(&mut self.window, &batch, self.config.window_reach, |chunk| &chunk.tables.window_blocks);
        }
        if self.config.slots > 0 {
            self.recur(&batch);
        }
        let Config { blocks, window_blocks, slots, .. } = self.config;
        assert!(
            self.full.len() <= blocks && self.window.len() <= window_blocks && self.states.len() <= slots
        );
    }

    fn recur(&mut self, batch: &[(&Chunk, &[u64])]) {
        let mut written = BTreeSet::new();
        for &(chunk, tokens) in batch {
            let (start, tables) = (chunk.positions.start, &chunk.tables);
            assert!(
                start == 0 || self.states[&tables.slot] == tokens[..start],
                "{chunk:?} has another's state"
            );
            assert!(tables.snapshots.is_sorted_by_key(|&(position, _)| position));
            for &(position, slot) in tables.snapshots.iter().chain(&[(tokens.len(), tables.slot)]) {
                assert!(position > start && written.insert(slot), "two states are written to one slot");
                self.states.insert(slot, tokens.get(..position).unwrap_or_default().to_vec());
            }
        }
    }

    /// A step that fails leaves its states anywhere between their start and their end.
    pub fn spoil(&mut self, plan: &Plan) {
        for tables in plan.chunks.iter().map(|chunk| &chunk.tables).filter(|_| self.config.slots > 0) {
            let slots = tables.snapshots.iter().map(|&(_, slot)| slot).chain([tables.slot]);
            self.states.extend(slots.map(|slot| (slot, Vec::new())));
        }
    }
}

fn copy<T: Clone>(store: &mut BTreeMap<u32, T>, copies: &[(u32, u32)]) {
    for (from, to) in copies {
        store.insert(*to, store[from].clone());
    }
}

fn attend(
    store: &mut BTreeMap<u32, [Option<u64>; BLOCK]>,
    batch: &[(&Chunk, &[u64])],
    reach: usize,
    table: impl Fn(&Chunk) -> &[u32],
) {
    let mut written = BTreeSet::new();
    for &(chunk, tokens) in batch {
        for position in chunk.positions.start..chunk.positions.end + chunk.drafts {
            let block = table(chunk)[position / BLOCK];
            assert!(written.insert((block, position % BLOCK)), "two rows write to one place");
            store.entry(block).or_default()[position % BLOCK] = tokens.get(position).copied();
        }
    }
    for &(chunk, tokens) in batch {
        let first = (chunk.positions.start / BLOCK).saturating_sub(reach) * BLOCK;
        let cached =
            (first..tokens.len()).map(|position| store[&table(chunk)[position / BLOCK]][position % BLOCK]);
        assert!(cached.eq(tokens[first..].iter().copied().map(Some)), "{chunk:?} has another's tokens");
    }
}
