//! Between tokens and text: the tokenizer, token bytes, UTF-8, stop strings, banned phrases and loops.

mod channels;
mod fill;
mod guard;
mod passages;
mod phrases;
mod repeats;
mod stop;
mod tokenizer;
mod transcript;
mod utf8;

pub use channels::{Channels, Headers};
pub use guard::{GUARD, Guard};
pub use passages::{Excerpt, Frame, PassageTokenizer, Slot};
pub use phrases::{PhraseMatcher, Phrases};
pub use repeats::{OnLoop, Repeats};
pub use stop::{StopMatcher, StopStrings};
pub use tokenizer::Tokenizer;
pub use transcript::{Stop, TextRules, Transcript};
pub use utf8::Utf8Decoder;

/// An index into the vocabulary.
pub type TokenId = u32;

/// The markers around a model's reasoning, unless its chat template has others.
pub const REASONING_MARKERS: [&str; 2] = ["<think>", "</think>"];

/// Whether `needle`, which is not empty, occurs in `bytes`.
pub fn contains(bytes: &[u8], needle: &str) -> bool {
    bytes.windows(needle.len()).any(|window| window == needle.as_bytes())
}

/// The length of the longest end of `text` that `marker` could still grow from.
pub fn partial_marker_len(text: &str, marker: &str) -> usize {
    (1..marker.len())
        .rev()
        .find(|&len| marker.get(..len).is_some_and(|start| text.ends_with(start)))
        .unwrap_or(0)
}

/// The first marker of a text that starts with one, such as an opener that is several tokens long.
pub fn first_marker(text: &str) -> &str {
    text.split_inclusive('>').next().unwrap_or(text)
}
