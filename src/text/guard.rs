//! Keeps a user's text from being read as control tokens.
//!
//! A guard character goes inside each spelling of such a token. It survives the chat template and
//! hides the spelling from the tokenizer's search for added tokens; `Tokenizer::encode_guarded`
//! removes it before the text is split into ordinary tokens.

/// A Unicode noncharacter. Where the text itself has one, it is doubled.
pub const GUARD: char = '\u{FDD0}';

/// A set of spellings to keep as plain text.
pub struct Guard {
    sorted_spellings: Vec<String>,
}

impl Guard {
    pub fn new(spellings: impl IntoIterator<Item = String>) -> Self {
        let mut spellings: Vec<_> = spellings.into_iter().filter(|text| !text.trim().is_empty()).collect();
        spellings.sort();
        // Whatever guards a spelling also guards the longer ones that start with it.
        spellings.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
        Self { sorted_spellings: spellings }
    }

    pub fn protect(&self, text: &str) -> String {
        let trimmed = text.trim_end();
        let mut guarded = String::with_capacity(text.len());
        for (start, character) in text.char_indices() {
            guarded.push(character);
            let rest = trimmed.get(start..).unwrap_or_default();
            if character == GUARD || (!character.is_whitespace() && self.may_spell(rest)) {
                guarded.push(GUARD);
            }
        }
        guarded
    }

    /// Whether `rest` starts with a spelling, or would once a template joins more text to it.
    fn may_spell(&self, rest: &str) -> bool {
        let (before, after) = self
            .sorted_spellings
            .split_at(self.sorted_spellings.partition_point(|text| text.as_str() < rest));
        before.last().is_some_and(|text| rest.starts_with(text))
            || after.first().is_some_and(|text| text.starts_with(rest))
    }
}

/// A filter for the characters of guarded text that keeps those of the original.
pub(super) fn original_characters() -> impl Fn(char) -> bool {
    let after_guard = std::cell::Cell::new(false);
    move |character| {
        let is_guard = character == GUARD && !after_guard.get();
        after_guard.set(is_guard);
        !is_guard
    }
}
