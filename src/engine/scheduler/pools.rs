//! The three pools of the cache, and what the prefix cache can supply from them together.
//!
//! A *checkpoint* is what a sequence needs to go on from the end of a block, beyond its full-attention
//! blocks: the window blocks just before that position, and the state there. Each part is cached in
//! its own pool, under the hash of the block that it ends with.

use super::blocks::{BlockHash, Pool};
use super::config::Config;
use super::keys::PoolName;

pub struct Pools {
    pub config: Config,
    pub full: Pool,
    pub window: Option<Pool>,
    pub states: Option<Pool>,
}

/// What the prefix cache has of a sequence, in blocks.
#[derive(Clone, Copy)]
pub struct Hit {
    /// The longest prefix from which it can go on.
    pub blocks: usize,
    /// The longest that an earlier sequence shared. Beyond `blocks`, it lacks a checkpoint.
    pub seen: usize,
}

impl Pools {
    pub fn new(config: Config) -> Self {
        let pool = |capacity| (capacity > 0).then(|| Pool::new(capacity));
        Self {
            config,
            full: Pool::new(config.blocks),
            window: pool(config.window_blocks),
            states: pool(config.slots),
        }
    }

    pub fn named(&self, name: PoolName) -> Option<&Pool> {
        match name {
            PoolName::Full => Some(&self.full),
            PoolName::Window => self.window.as_ref(),
            PoolName::States => self.states.as_ref(),
        }
    }

    pub fn hit(&self, hashes: &[BlockHash]) -> Hit {
        let seen = self.full.cached(hashes).len();
        let mut blocks = seen;
        while blocks > 0 {
            let window = self.config.window_before(blocks);
            if self.states.is_some() && !self.has_state(hashes[blocks - 1]) {
                blocks -= 1;
            } else if let Some(missing) =
                self.window.as_ref().and_then(|pool| pool.last_missing(&hashes[window.clone()]))
            {
                blocks = window.start + missing;
            } else {
                break;
            }
        }
        Hit { blocks, seen }
    }

    pub fn has_state(&self, hash: BlockHash) -> bool {
        self.states.as_ref().is_some_and(|pool| pool.last_missing(&[hash]).is_none())
    }

    /// Keeps what is cached of the checkpoint at the end of `hashes`, and counts that as a use.
    pub fn keep_checkpoint(&self, hashes: &[BlockHash]) {
        if let Some(pool) = &self.window {
            pool.keep(&hashes[self.config.window_before(hashes.len())]);
        }
        if let Some(pool) = &self.states {
            pool.keep(&hashes[hashes.len().saturating_sub(1)..]);
        }
    }
}
