//! Models that turn a whole input into one vector: an embedding, or a classifier's logits.
//!
//! An encoder or a decoder gives the final states of the tokens that count. Pooling makes those one row,
//! and a head may turn that into logits.

mod decoder;
mod head;
mod interface;
mod load;
mod nature;
mod pooler;
#[cfg(test)]
mod tests;

pub use self::interface::{Passage, PooledInfo, PooledModel, Pooling};
pub use self::load::{DECODER_TOKENS, load_pooled};
pub use self::nature::Nature;
