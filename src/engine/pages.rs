//! A sequence as the scheduler sees it: tokens that are known, and how many of them are computed.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::blocks::{BlockHash, BlockTable};
use super::tile::{self, Tile};
use crate::model::{BlockId, Input};
use crate::text::TokenId;

/// Keyed anew in each process, so that nobody can craft two prefixes with one hash.
pub fn hash_of(value: impl Hash) -> BlockHash {
    static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
    KEYS.iter().fold(0, |hash, key| hash << 64 | BlockHash::from(key.hash_one(&value)))
}

#[derive(Clone)]
pub struct Pages {
    pub tokens: Vec<TokenId>,
    /// Tokens whose keys and values are in the blocks.
    pub computed: usize,
    /// Rows that the coming step computes.
    pub scheduled: usize,
    /// Guesses at the tokens after the known ones, which that step computes too.
    pub drafts: VecDeque<TokenId>,
    /// How many drafts in a row were wrong.
    pub missed_drafts: usize,
    tiles: Arc<[Tile]>,
    table: BlockTable,
    block_tokens: usize,
    /// The hash that the chain starts from. Absent for a sequence that stays out of the cache.
    root: Option<BlockHash>,
    hashes: Vec<BlockHash>,
}

impl Pages {
    pub fn new(tokens: Vec<TokenId>, table: BlockTable, block_tokens: usize) -> Self {
        Self {
            tokens,
            computed: 0,
            scheduled: 0,
            drafts: VecDeque::new(),
            missed_drafts: 0,
            tiles: Arc::default(),
            table,
            block_tokens,
            root: None,
            hashes: Vec::new(),
        }
    }

    /// Shares full blocks with the sequences of equal salt.
    pub fn cached(self, salt: Option<&str>) -> Self {
        Self { root: Some(hash_of(salt)), ..self }
    }

    pub fn with_tiles(self, tiles: Arc<[Tile]>) -> Self {
        Self { tiles, ..self }
    }

    /// The first tile whose rows are needed and not yet made, and a key for its pixels and the salt.
    pub fn awaited_tile(&self) -> Option<(BlockHash, &Tile)> {
        let needed = tile::among(&self.tiles, self.computed..self.tokens.len());
        let tile = needed.iter().find(|tile| tile.rows.get().is_none())?;
        Some((hash_of((self.root, tile.hash)), tile))
    }

    /// How much of the gap can be computed before the tower has done more.
    pub fn ready(&self) -> usize {
        self.awaited_tile().map_or(self.gap(), |(_, tile)| tile.positions.start.saturating_sub(self.computed))
    }

    pub fn input(&self, position: usize) -> Input<'_> {
        match tile::among(&self.tiles, position..position + 1) {
            [tile] => Input::Embedding(tile.row(position).expect("only ready rows are scheduled")),
            _ => Input::Token(self.tokens[position]),
        }
    }

    pub fn blocks(&self) -> &[BlockId] {
        self.table.ids()
    }

    pub fn gap(&self) -> usize {
        self.tokens.len() - self.computed
    }

    pub fn blocks_needed(&self) -> usize {
        self.tokens.len().div_ceil(self.block_tokens)
    }

    /// The blocks that the cache may supply: the last token must be computed, for its logits.
    pub fn reusable(&mut self) -> &[BlockHash] {
        self.hashes(0..(self.tokens.len() - 1) / self.block_tokens)
    }

    /// The blocks that the coming step fills.
    pub fn filling(&mut self) -> &[BlockHash] {
        self.hashes(self.computed / self.block_tokens..(self.computed + self.scheduled) / self.block_tokens)
    }

    fn hashes(&mut self, blocks: Range<usize>) -> &[BlockHash] {
        let Some(root) = self.root else { return &[] };
        for tokens in self.tokens.chunks_exact(self.block_tokens).take(blocks.end).skip(self.hashes.len()) {
            let start = self.hashes.len() * self.block_tokens;
            let tiles = tile::among(&self.tiles, start..start + self.block_tokens);
            let tiles = Vec::from_iter(tiles.iter().map(|tile| (tile.positions.start, tile.hash)));
            self.hashes.push(hash_of((self.hashes.last().unwrap_or(&root), tokens, tiles)));
        }
        &self.hashes[blocks]
    }

    /// Starts from the first `blocks` of the reusable ones.
    pub fn adopt(&mut self, blocks: usize) {
        self.table.adopt(&self.hashes[..blocks]);
        self.computed = self.table.ids().len() * self.block_tokens;
    }

    /// Makes room for all known tokens, if the pool has it.
    pub fn reserve(&mut self, copies: &mut Vec<(BlockId, BlockId)>) -> bool {
        self.table.reserve(self.blocks_needed(), self.computed / self.block_tokens, copies)
    }

    /// Makes room for this many drafts as well.
    pub fn reserve_ahead(&mut self, drafts: usize) -> bool {
        let blocks = (self.tokens.len() + drafts).div_ceil(self.block_tokens);
        self.table.reserve(blocks, blocks, &mut Vec::new())
    }

    /// Whether the row that the step computed at `position` is for the token that is now there.
    /// If a draft's row is, it counts as computed; if not, neither are those after it.
    pub fn confirm(&mut self, position: usize) -> bool {
        if position < self.computed {
            return true;
        }
        let Some(draft) = self.drafts.pop_front() else { return false };
        let is_right = self.tokens.get(position) == Some(&draft);
        if is_right {
            (self.scheduled, self.missed_drafts) = (1, 0);
            self.commit();
        } else {
            self.drafts.clear();
            self.missed_drafts += 1;
        }
        is_right
    }

    /// Counts the scheduled rows as computed.
    pub fn commit(&mut self) {
        let first = self.computed / self.block_tokens;
        for index in first..first + self.filling().len() {
            self.table.publish(index, self.hashes[index]);
        }
        self.computed += std::mem::take(&mut self.scheduled);
    }

    /// Gives the blocks back. The tokens stay, to be computed again.
    pub fn evict(&mut self) {
        self.table.clear();
        self.drafts.clear();
        (self.computed, self.scheduled) = (0, 0);
    }
}
