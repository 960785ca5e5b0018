//! A sequence as the scheduler sees it: how many tokens are known, how many of them are computed, and
//! the blocks and the slot that hold those.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::{BlockHash, BlockId, BlockTable, Pool};
use super::keys::{Key, PoolName};
use super::outcome::Progress;
use super::plan::{Copies, Tables};
use super::pools::{Hit, Pools};
use super::recurrent::Recurrent;

/// A clone is a fork, which shares the blocks and the state.
#[derive(Clone)]
pub struct PagedSequence {
    pub known: usize,
    /// Tokens that are in the blocks and the state.
    pub computed: usize,
    /// One for each full block of known tokens, or none if the sequence stays out of the prefix cache.
    hashes: Vec<BlockHash>,
    /// After how many blocks it leaves a checkpoint, besides those at intervals.
    checkpoints: Vec<usize>,
    pools: Arc<Pools>,
    full: BlockTable,
    window: Option<BlockTable>,
    state: Option<Recurrent>,
    /// The window blocks and states that the disk has supplied, while it is being restored.
    restored: Vec<BlockTable>,
    /// How many of its blocks were offered to the disk.
    offered: usize,
}

impl PagedSequence {
    pub fn new(known: usize, hashes: Vec<BlockHash>, pools: &Arc<Pools>) -> Self {
        Self {
            known,
            computed: 0,
            hashes,
            checkpoints: Vec::new(),
            pools: Arc::clone(pools),
            full: pools.full.table(),
            window: pools.window.as_ref().map(Pool::table),
            state: pools.states.as_ref().map(Recurrent::new),
            restored: Vec::new(),
            offered: 0,
        }
    }

    fn block_tokens(&self) -> usize {
        self.pools.config.block_tokens
    }

    pub fn blocks(&self) -> &[BlockId] {
        self.full.ids()
    }

    /// Those that it still holds.
    pub fn window_blocks(&self) -> &[BlockId] {
        self.window.as_ref().map_or(&[], BlockTable::held)
    }

    pub fn tables(&self) -> Tables {
        Tables {
            blocks: self.blocks().to_vec(),
            window_blocks: self.window.as_ref().map_or(Vec::new(), |table| table.ids().to_vec()),
            slot: self.state.as_ref().map_or(0, Recurrent::slot),
            snapshots: self.state.as_ref().map_or(Vec::new(), Recurrent::snapshots),
        }
    }

    /// Tokens that are known and not yet computed.
    pub fn gap(&self) -> usize {
        self.known - self.computed
    }

    /// How many of those have their blocks. Window blocks are taken as the window moves.
    pub fn room(&self) -> usize {
        let end = self.window.as_ref().map_or(self.known, |table| table.ids().len() * self.block_tokens());
        end.min(self.known) - self.computed
    }

    pub fn blocks_needed(&self) -> usize {
        self.known.div_ceil(self.block_tokens())
    }

    /// The numbers of the window blocks that it holds once this many whole blocks are computed.
    pub fn window_needed(&self, blocks: usize) -> Range<usize> {
        let first = self.pools.config.window_before(blocks).start;
        first..self.blocks_needed().min(first + self.pools.config.window_span())
    }

    pub fn computed_blocks(&self) -> usize {
        self.computed / self.block_tokens()
    }

    /// The blocks that the cache may supply: the last token must be computed, for its logits.
    pub fn reusable(&self) -> &[BlockHash] {
        &self.hashes[..self.hashes.len().min((self.known - 1) / self.block_tokens())]
    }

    /// Whether it has yet to compute a block that others could use.
    pub fn has_blocks_to_fill(&self) -> bool {
        self.computed_blocks() < self.hashes.len()
    }

    /// How many blocks it has in common with a sequence that has these hashes.
    pub fn shared_with(&self, hashes: &[BlockHash]) -> usize {
        // A hash covers all before it, so the equal ones come first.
        let (mut shared, mut most) = (0, self.hashes.len().min(hashes.len()));
        while shared < most {
            let middle = shared.midpoint(most);
            if self.hashes[middle] == hashes[middle] { shared = middle + 1 } else { most = middle }
        }
        shared
    }

    /// Asks for a checkpoint after this many blocks, if the model has any use for one.
    pub fn want_checkpoint(&mut self, blocks: usize) {
        let is_possible = self.pools.config.has_checkpoints() && (1..=self.hashes.len()).contains(&blocks);
        if is_possible && !self.checkpoints.contains(&blocks) {
            self.checkpoints.push(blocks);
        }
    }

    /// The numbers of the blocks that computing this many more rows would fill, if they have hashes.
    fn filling(&self, rows: usize) -> Range<usize> {
        self.computed_blocks()..self.hashes.len().min((self.computed + rows) / self.block_tokens())
    }

    fn has_checkpoint_after(&self, block: usize) -> bool {
        self.checkpoints.contains(&(block + 1))
            || (block + 1).is_multiple_of(self.pools.config.checkpoint_interval)
    }

    /// Starts from what the prefix cache has.
    pub fn adopt(&mut self, hit: Hit) {
        let hashes = &self.hashes[..hit.blocks];
        self.full.adopt(hashes);
        if let Some(table) = &mut self.window {
            let window = self.pools.config.window_before(hit.blocks);
            table.leave(window.start);
            table.adopt(&hashes[window]);
        }
        if let Some((state, &hash)) = self.state.as_mut().zip(hashes.last()) {
            state.adopt(hash);
        }
        self.used_checkpoints(hit.blocks).for_each(|blocks| self.pools.keep_checkpoint(&hashes[..blocks]));
        (self.computed, self.offered) = (hit.blocks * self.block_tokens(), hit.blocks);
        // Two prompts part here, so a third is likely to.
        self.want_checkpoint(hit.seen);
    }

    /// The one that it starts from, and earlier ones. The system prompt's is still what a new conversation needs.
    fn used_checkpoints(&self, start: usize) -> impl Iterator<Item = usize> {
        self.checkpoints.iter().copied().filter(move |&blocks| blocks < start).chain([start])
    }

    /// What it has just adopted.
    pub fn used_keys(&self) -> impl Iterator<Item = Key> {
        let checkpoint = |blocks| Key::checkpoint(&self.pools.config, &self.hashes[..blocks]);
        let blocks = (0..self.offered).map(|number| Key::full(&self.hashes, number));
        blocks.chain(self.used_checkpoints(self.offered).flat_map(checkpoint))
    }

    /// The blocks and checkpoints that it has computed since the last call.
    pub fn take_new_keys(&mut self) -> Vec<Key> {
        let (mut keys, end) = (Vec::new(), self.filling(0).end);
        for number in std::mem::replace(&mut self.offered, end)..end {
            keys.push(Key::full(&self.hashes, number));
            if self.has_checkpoint_after(number) {
                keys.extend(Key::checkpoint(&self.pools.config, &self.hashes[..=number]));
            }
        }
        keys
    }

    /// Holds all that the prefix cache has, and full blocks for the disk to fill.
    pub fn begin_restore(&mut self, hit: Hit) -> bool {
        self.adopt(hit);
        self.full.adopt(&self.hashes[hit.blocks..hit.seen]);
        self.full.reserve(self.blocks_needed(), hit.seen, &mut Vec::new())
    }

    /// See [`super::Scheduler::restore`].
    pub fn restore(&mut self, key: Key, fill: impl FnOnce(BlockId) -> bool) -> bool {
        if key.pool == PoolName::Full {
            return fill(self.full.ids()[key.number])
                .then(|| self.full.publish(key.number, key.hash))
                .is_some();
        }
        // The checkpoint that it had makes room for a later one.
        self.release_checkpoint();
        let Some(mut table) = self.pools.named(key.pool).map(Pool::table) else { return false };
        table.adopt(&[key.hash]);
        if table.ids().is_empty() {
            if !table.reserve(1, 0, &mut Vec::new()) || !fill(table.ids()[0]) {
                return false;
            }
            table.publish(0, key.hash);
        }
        self.restored.push(table);
        true
    }

    fn release_checkpoint(&mut self) {
        self.window.iter_mut().for_each(BlockTable::clear);
        self.state = self.pools.states.as_ref().map(Recurrent::new);
    }

    /// Makes room for all known tokens, or in a window for a step's worth of them, if the pools have it.
    pub fn reserve(&mut self, copies: &mut Copies) -> bool {
        let (first_written, blocks) = (self.computed_blocks(), self.blocks_needed());
        let window_end = self.window_needed(first_written).end;
        self.full.reserve(blocks, first_written, &mut copies.blocks)
            && (self.window.as_mut())
                .is_none_or(|table| table.reserve(window_end, first_written, &mut copies.window_blocks))
            && self.state.as_mut().is_none_or(|state| state.reserve(&mut copies.states))
    }

    /// Takes slots, as far as there are any, for the checkpoints among the next `rows`.
    pub fn reserve_checkpoints(&mut self, rows: usize) {
        let Some(mut state) = self.state.take() else { return };
        for block in self.filling(rows).filter(|&block| self.has_checkpoint_after(block)) {
            if !self.pools.has_state(self.hashes[block]) {
                state.reserve_checkpoint((block + 1) * self.block_tokens(), self.hashes[block]);
            }
        }
        self.state = Some(state);
    }

    /// Makes room for up to `wanted` drafts, and returns for how many. Drafts take none of the last
    /// `spared` blocks of a pool, which sequences are about to need.
    pub fn reserve_drafts(&mut self, wanted: usize, spared: usize) -> usize {
        let drafts = self.state.as_ref().map_or(wanted, |state| wanted.min(state.room_for_drafts()));
        let blocks = (self.known + drafts).div_ceil(self.block_tokens());
        let grow = |table: &mut BlockTable, pool: &Pool| {
            pool.available() > spared && table.reserve(blocks, blocks, &mut Vec::new())
        };
        let has_room = drafts > 0
            && grow(&mut self.full, &self.pools.full)
            && self
                .window
                .as_mut()
                .zip(self.pools.window.as_ref())
                .is_none_or(|(table, pool)| grow(table, pool));
        if !has_room {
            return 0;
        }
        if let Some(state) = &mut self.state {
            state.reserve_rewinds(self.known..self.known + drafts);
        }
        drafts
    }

    /// Records a step that computed `rows` known tokens, and then `drafts` guesses.
    pub fn commit(&mut self, rows: usize, drafts: usize) {
        self.count_computed(rows);
        if let Some(state) = &mut self.state {
            state.commit(self.computed + drafts);
        }
    }

    /// Offers the blocks that the rows fill to later sequences, and moves the window on.
    fn count_computed(&mut self, rows: usize) {
        for block in self.filling(rows) {
            self.full.publish(block, self.hashes[block]);
            self.window.iter().for_each(|table| table.publish(block, self.hashes[block]));
            if self.has_checkpoint_after(block) {
                self.pools.keep_checkpoint(&self.hashes[..=block]);
            }
        }
        self.computed += rows;
        let first = self.pools.config.window_before(self.computed_blocks()).start;
        self.window.iter_mut().for_each(|table| table.leave(first));
    }

    /// Keeps what was computed of the tokens that it now has, but for the last, whose logits are needed.
    pub fn advance(&mut self, progress: &Progress) {
        self.known = progress.known;
        self.hashes.truncate(self.known / self.block_tokens() - progress.hashes.len());
        self.hashes.extend(&progress.hashes);
        if self.computed >= self.known {
            self.go_back();
        } else if self.computed > 0 {
            // The drafts' rows are gone if the blocks were given back in the meantime.
            self.count_computed(progress.kept_drafts.min(self.gap() - 1));
            self.state.iter_mut().for_each(|state| state.rewind(self.computed));
        }
    }

    /// Forgets the rows from its last token on. A state cannot, nor a window that has moved on since: such a
    /// sequence gives everything back, and starts again from the latest checkpoint in the prefix cache.
    fn go_back(&mut self) {
        self.computed = self.known - 1;
        self.offered = self.offered.min(self.computed_blocks());
        let (first, len) = (self.window_needed(self.computed_blocks()).start, self.blocks_needed());
        let is_in_place = self.state.is_none()
            && self.window.as_mut().is_none_or(|table| table.go_back(first, len))
            && self.full.go_back(0, len);
        if !is_in_place {
            self.evict(self.known);
        }
    }

    /// Gives everything back, and keeps the first `known` tokens to be computed again.
    pub fn evict(&mut self, known: usize) {
        self.full.clear();
        self.release_checkpoint();
        self.restored.clear();
        self.hashes.truncate(known / self.block_tokens());
        (self.known, self.computed) = (known, 0);
    }
}
