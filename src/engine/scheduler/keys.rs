//! Names for the cache's blocks and states that hold outside this process.

use super::blocks::BlockHash;
use super::config::Config;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolName {
    Full,
    Window,
    States,
}

/// A block, or the state at its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key {
    pub pool: PoolName,
    /// The block's place in its sequence.
    pub number: usize,
    pub hash: BlockHash,
}

/// Something that the disk cache should have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    pub key: Key,
    /// That of the task which needed it.
    pub stamp: u64,
    /// Whether the disk is taken to lack it. If not, this is only a use.
    pub is_new: bool,
}

impl Key {
    pub fn full(hashes: &[BlockHash], number: usize) -> Self {
        Self { pool: PoolName::Full, number, hash: hashes[number] }
    }

    /// The parts of the checkpoint at the end of `hashes`, with the state last.
    pub fn checkpoint(config: &Config, hashes: &[BlockHash]) -> impl DoubleEndedIterator<Item = Self> {
        let window = if config.window_blocks > 0 { config.window_before(hashes.len()) } else { 0..0 };
        let state = hashes.len().checked_sub(1).filter(|_| config.slots > 0);
        let window = window.map(|number| (PoolName::Window, number));
        let parts = window.chain(state.map(|number| (PoolName::States, number)));
        parts.map(|(pool, number)| Self { pool, number, hash: hashes[number] })
    }
}
