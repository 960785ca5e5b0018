//! The markers with which a model fills in the middle of a text.

use super::TokenId;
use super::tokenizer::Tokenizer;

/// The tokens that go before the prefix, the suffix and the middle, in the families that have them.
const FILL_MARKERS: [[&str; 3]; 3] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
];

impl Tokenizer {
    /// The first set that it has, with their ids.
    pub fn fill_markers(&self) -> Option<([&'static str; 3], Vec<TokenId>)> {
        FILL_MARKERS.into_iter().find_map(|markers| {
            Some((markers, markers.iter().map(|marker| self.id_of(marker)).collect::<Option<_>>()?))
        })
    }
}
