//! Between tokens and text: the tokenizer, token bytes, UTF-8 and stop strings.

mod guard;
mod stop;
mod tokenizer;
mod utf8;

pub use guard::{GUARD, Guard};
pub use stop::{StopMatcher, StopStrings};
pub use tokenizer::Tokenizer;
pub use utf8::Utf8Decoder;

/// An index into the vocabulary.
pub type TokenId = u32;

/// The length of the longest end of `text` that `marker` could still grow from.
pub fn partial_marker_len(text: &str, marker: &str) -> usize {
    (1..marker.len()).rev().find(|&len| marker.get(..len).is_some_and(|start| text.ends_with(start))).unwrap_or(0)
}
