//! A pool of KV blocks, or of slots for states: reference counts, and the prefix cache.
//!
//! A [`BlockTable`] holds its blocks for as long as it lives, so none can leak. The lock is what
//! lets a table reach the pool when it is cloned or dropped; only the engine's thread takes it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A block's place in the model's cache, or the number of a slot.
pub type BlockId = u32;

/// Identifies a full block by all the tokens up to its end.
pub type BlockHash = u128;

#[derive(Clone)]
pub struct Pool(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    capacity: usize,
    /// The blocks that were ever used. The others have not taken up memory yet.
    blocks: Vec<Block>,
    empty: Vec<BlockId>,
    by_hash: HashMap<BlockHash, BlockId>,
    /// Cached blocks that nobody holds, by when they were released.
    idle: BTreeMap<u64, BlockId>,
    /// Likewise, those that have left a window. They are used again before any new memory is.
    spent: BTreeMap<u64, BlockId>,
    clock: u64,
}

#[derive(Default)]
struct Block {
    holders: usize,
    hash: Option<BlockHash>,
    released_at: u64,
    /// Whether it is part of a checkpoint, and so stays cached when it leaves a window.
    is_kept: bool,
}

impl State {
    fn available(&self) -> usize {
        self.capacity - self.blocks.len() + self.empty.len() + self.spent.len() + self.idle.len()
    }

    /// An empty block if there is one, and the least recently used of the cached ones last of all.
    fn allocate(&mut self) -> BlockId {
        let id = self.empty.pop().or_else(|| Some(self.spent.pop_first()?.1)).unwrap_or_else(|| {
            if self.blocks.len() < self.capacity {
                self.blocks.push(Block::default());
                return self.blocks.len() as BlockId - 1;
            }
            self.idle.pop_first().expect("the caller checked that a block is available").1
        });
        let old = std::mem::replace(&mut self.blocks[id as usize], Block { holders: 1, ..Block::default() });
        old.hash.map(|hash| self.by_hash.remove(&hash));
        id
    }

    fn hold(&mut self, id: BlockId) {
        let block = &mut self.blocks[id as usize];
        if block.holders == 0 {
            self.idle.remove(&block.released_at).or_else(|| self.spent.remove(&block.released_at));
        }
        block.holders += 1;
    }

    fn release(&mut self, id: BlockId) {
        self.release_as(id, false);
    }

    fn release_as(&mut self, id: BlockId, has_left_window: bool) {
        let block = &mut self.blocks[id as usize];
        block.holders -= 1;
        if block.holders == 0 && block.hash.is_some() {
            self.clock += 1;
            block.released_at = self.clock;
            let queue = if has_left_window && !block.is_kept { &mut self.spent } else { &mut self.idle };
            queue.insert(self.clock, id);
        } else if block.holders == 0 {
            self.empty.push(id);
        }
    }
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ..State::default() })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks that no sequence holds.
    pub fn available(&self) -> usize {
        self.lock().available()
    }

    /// Blocks that can be taken without evicting anything.
    pub fn unused(&self) -> usize {
        let state = self.lock();
        state.available() - state.idle.len()
    }

    pub fn held(&self) -> usize {
        let state = self.lock();
        state.capacity - state.available()
    }

    /// The place of the last of `hashes` that is not cached.
    pub fn last_missing(&self, hashes: &[BlockHash]) -> Option<usize> {
        let state = self.lock();
        hashes.iter().rposition(|hash| !state.by_hash.contains_key(hash))
    }

    /// Makes those of `hashes` that are cached part of a checkpoint, and counts that as a use.
    pub fn keep(&self, hashes: &[BlockHash]) {
        let mut state = self.lock();
        for hash in hashes {
            let Some(&id) = state.by_hash.get(hash) else { continue };
            state.blocks[id as usize].is_kept = true;
            state.hold(id);
            state.release(id);
        }
    }

    /// The blocks of the first `hashes`, as far as they are cached.
    pub fn cached(&self, hashes: &[BlockHash]) -> Vec<BlockId> {
        let state = self.lock();
        hashes.iter().map_while(|hash| state.by_hash.get(hash).copied()).collect()
    }

    /// How many of these blocks a sequence holds.
    pub fn held_among(&self, blocks: &[BlockId]) -> usize {
        let state = self.lock();
        blocks.iter().filter(|&&id| state.blocks[id as usize].holders > 0).count()
    }

    pub fn table(&self) -> BlockTable {
        BlockTable { pool: self.clone(), ids: Vec::new(), left: 0 }
    }
}

/// One sequence's blocks. A clone shares them.
pub struct BlockTable {
    pool: Pool,
    ids: Vec<BlockId>,
    /// How many of the first `ids` have left a window. Those are no longer held, and mean nothing.
    left: usize,
}

impl BlockTable {
    pub fn ids(&self) -> &[BlockId] {
        &self.ids
    }

    pub fn held(&self) -> &[BlockId] {
        &self.ids[self.left..]
    }

    /// Gives up the blocks before number `first`, or starts an empty table there.
    pub fn leave(&mut self, first: usize) {
        if first > self.left {
            let mut state = self.pool.lock();
            self.ids.iter().take(first).skip(self.left).for_each(|&id| state.release_as(id, true));
            self.ids.resize(self.ids.len().max(first), 0);
            self.left = first;
        }
    }

    /// Goes back to its first `len` blocks, unless it has given up some from number `first` on.
    pub fn go_back(&mut self, first: usize, len: usize) -> bool {
        let mut state = self.pool.lock();
        if first >= self.left {
            self.ids.drain(len.min(self.ids.len())..).rev().for_each(|id| state.release(id));
        }
        first >= self.left
    }

    /// Appends the cached blocks of the first `hashes`.
    pub fn adopt(&mut self, hashes: &[BlockHash]) {
        let mut state = self.pool.lock();
        for hash in hashes {
            let Some(&id) = state.by_hash.get(hash) else { break };
            state.hold(id);
            self.ids.push(id);
        }
    }

    /// Grows to `len` blocks, with those from `first_written` on for this table alone, and notes
    /// the copies that this takes. If the pool is short, changes nothing and returns false.
    pub fn reserve(
        &mut self,
        len: usize,
        first_written: usize,
        copies: &mut Vec<(BlockId, BlockId)>,
    ) -> bool {
        let mut state = self.pool.lock();
        let shared: Vec<_> = (first_written..self.ids.len())
            .filter(|&index| {
                let block = &state.blocks[self.ids[index] as usize];
                block.holders > 1 || block.hash.is_some()
            })
            .collect();
        if shared.len() + len.saturating_sub(self.ids.len()) > state.available() {
            return false;
        }
        for index in shared {
            let (from, to) = (self.ids[index], state.allocate());
            state.release(from);
            self.ids[index] = to;
            copies.push((from, to));
        }
        while self.ids.len() < len {
            self.ids.push(state.allocate());
        }
        true
    }

    /// Offers a full block to later sequences. It replaces an equal one that nobody holds, which
    /// might be evicted while this one is still here.
    pub fn publish(&self, index: usize, hash: BlockHash) {
        let (mut state, id) = (self.pool.lock(), self.ids[index]);
        if let Some(&old) = state.by_hash.get(&hash) {
            if state.blocks[old as usize].holders > 0 {
                return;
            }
            state.hold(old);
            state.blocks[old as usize].hash = None;
            state.blocks[id as usize].is_kept = state.blocks[old as usize].is_kept;
            state.release(old);
        }
        state.by_hash.insert(hash, id);
        state.blocks[id as usize].hash = Some(hash);
    }

    /// Takes its blocks out of the prefix cache, so that they can be written without a copy.
    pub fn withdraw(&self) {
        let mut state = self.pool.lock();
        for &id in self.held() {
            state.blocks[id as usize].hash.take().map(|hash| state.by_hash.remove(&hash));
        }
    }

    /// Last block first, so that a prefix outlives what follows it.
    pub fn clear(&mut self) {
        let mut state = self.pool.lock();
        self.ids.drain(..).skip(std::mem::take(&mut self.left)).rev().for_each(|id| state.release(id));
    }
}

impl Clone for BlockTable {
    fn clone(&self) -> Self {
        let mut state = self.pool.lock();
        self.held().iter().for_each(|&id| state.hold(id));
        Self { pool: self.pool.clone(), ids: self.ids.clone(), left: self.left }
    }
}

impl Drop for BlockTable {
    fn drop(&mut self) {
        self.clear();
    }
}
