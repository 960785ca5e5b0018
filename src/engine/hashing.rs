//! The hashes by which the caches know a block. They are the same in every process, and on disk.

use std::ops::Range;

use super::scheduler::BlockHash;
use crate::text::TokenId;

/// A key for BLAKE3. Blocks are shared only within one scope: one model, and one salt.
#[derive(Clone, Copy)]
pub struct Scope(pub [u8; 32]);

impl Scope {
    pub fn new(fingerprint: &[u8]) -> Self {
        Self(blake3::derive_key("sconce prefix cache", fingerprint))
    }

    /// A scope that shares nothing with this one, or with one for other bytes.
    pub fn narrowed(self, bytes: &[u8]) -> Self {
        Self(blake3::keyed_hash(&self.0, bytes).into())
    }

    pub fn salted(self, salt: Option<&str>) -> Self {
        salt.map_or(self.narrowed(b"no salt"), |salt| self.narrowed(b"salt").narrowed(salt.as_bytes()))
    }

    pub fn hash(self, bytes: &[u8]) -> BlockHash {
        shortened(blake3::keyed_hash(&self.0, bytes))
    }
}

pub fn shortened(hash: blake3::Hash) -> BlockHash {
    BlockHash::from_le_bytes(hash.as_bytes().as_chunks().0[0])
}

/// Hashes a growing sequence block by block. Each hash covers all that came before.
#[derive(Clone, Copy)]
pub struct HashChain {
    scope: Scope,
    last: BlockHash,
    hashed_tokens: usize,
    block_tokens: usize,
}

impl HashChain {
    pub fn new(scope: Scope, block_tokens: usize) -> Self {
        Self { scope, last: 0, hashed_tokens: 0, block_tokens }
    }

    /// The hashes of the blocks that `tokens` has filled since the last call. `tiles_at` gives the
    /// start and the hash of each image tile that has a row among some positions.
    pub fn extend(
        &mut self,
        tokens: &[TokenId],
        tiles_at: impl Fn(Range<usize>) -> Vec<(usize, BlockHash)>,
    ) -> Vec<BlockHash> {
        let blocks = tokens[self.hashed_tokens..].chunks_exact(self.block_tokens);
        Vec::from_iter(blocks.map(|block| {
            let positions = self.hashed_tokens..self.hashed_tokens + block.len();
            self.hashed_tokens = positions.end;
            let mut bytes = self.last.to_le_bytes().to_vec();
            bytes.extend(block.iter().flat_map(|token| token.to_le_bytes()));
            for (start, tile) in tiles_at(positions) {
                bytes.extend((start as u64).to_le_bytes().into_iter().chain(tile.to_le_bytes()));
            }
            self.last = self.scope.hash(&bytes);
            self.last
        }))
    }
}
