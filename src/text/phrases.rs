//! Finds banned phrases in a stream of tokens, in any letter case.

use std::ops::Range;
use std::sync::Arc;

use super::Utf8Decoder;

/// Unicode's full case folding, under which `ß` is `SS` and `ς` is `Σ`.
fn folded(character: char) -> impl Iterator<Item = char> {
    // The dotless ı is a letter of its own, although its capital is I.
    let own = (character == 'ı').then_some(character);
    let lower = own.is_none().then_some(character).into_iter().flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).chain(own)
}

/// A request's phrases, none of them empty. They are folded and sorted, so those that a text has begun are a range.
#[derive(Clone, Default)]
pub struct Phrases(Arc<[Vec<char>]>);

impl Phrases {
    pub fn new(phrases: &[String]) -> Self {
        let fold = |phrase: &String| Vec::from_iter(phrase.chars().flat_map(folded));
        let mut phrases = Vec::from_iter(phrases.iter().map(fold));
        phrases.sort_unstable();
        Self(phrases.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        let mut matcher = self.matcher();
        matcher.push(text.as_bytes());
        matcher.found().is_some()
    }

    pub fn matcher(&self) -> PhraseMatcher {
        PhraseMatcher {
            phrases: self.clone(),
            tokens: 0,
            decoder: Utf8Decoder::default(),
            unfinished_since: None,
            begun: Vec::new(),
            found_at: None,
        }
    }
}

/// The phrases that the output has begun. It counts positions in tokens.
#[derive(Clone)]
pub struct PhraseMatcher {
    phrases: Phrases,
    tokens: usize,
    decoder: Utf8Decoder,
    /// The token with the first byte of a character that is not whole yet.
    unfinished_since: Option<usize>,
    /// Earliest first.
    begun: Vec<Begun>,
    found_at: Option<usize>,
}

#[derive(Clone)]
struct Begun {
    token: usize,
    characters: usize,
    phrases: Range<usize>,
}

impl PhraseMatcher {
    /// Reads the bytes of one token.
    pub fn push(&mut self, bytes: &[u8]) {
        let token = self.tokens;
        self.tokens += 1;
        if self.phrases.is_empty() {
            return;
        }
        for &byte in bytes {
            let mut start = self.unfinished_since.unwrap_or(token);
            for character in self.decoder.push(&[byte]).chars() {
                self.read(character, std::mem::replace(&mut start, token));
            }
            self.unfinished_since = self.decoder.is_unfinished().then_some(start);
        }
    }

    /// Reads the replacement character of a text that ends inside a character.
    pub fn finish(&mut self) {
        if let Some(start) = self.unfinished_since.take() {
            self.read(char::REPLACEMENT_CHARACTER, start);
        }
    }

    fn read(&mut self, character: char, token: usize) {
        let all = &self.phrases.0;
        for character in folded(character) {
            self.begun.push(Begun { token, characters: 0, phrases: 0..all.len() });
            self.begun.retain_mut(|Begun { token, characters, phrases }| {
                let count = |is_before: fn(Option<&char>, Option<&char>) -> bool| {
                    all[phrases.clone()]
                        .partition_point(|it| is_before(it.get(*characters), Some(&character)))
                };
                *phrases = phrases.start + count(|a, b| a < b)..phrases.start + count(|a, b| a <= b);
                *characters += 1;
                let Some(shortest) = all[phrases.clone()].first() else { return false };
                if shortest.len() == *characters {
                    self.found_at = Some(self.found_at.map_or(*token, |found| found.min(*token)));
                }
                true
            });
        }
    }

    /// If the text has a phrase: how many tokens there are from the one that it starts in.
    pub fn found(&self) -> Option<usize> {
        self.found_at.map(|start| self.tokens - start)
    }

    /// How many of the latest tokens could turn out to be part of a phrase.
    pub fn undecided(&self) -> usize {
        let start = self.begun.first().map(|begun| begun.token).or(self.unfinished_since);
        start.map_or(0, |start| self.tokens - start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn letter_case_is_unicodes() {
        let occurs = |phrase: &str, text| Phrases::new(&[phrase.to_owned()]).occur_in(text);
        let equal =
            [("straße", "STRASSE"), ("ẞ", "ss"), ("ΟΔΟΣ", "οδος"), ("Ёж", "ёЖ"), ("ǆ", "ǅ"), ("ﬁn", "FIN")];
        for (one, other) in equal {
            assert!(occurs(one, other) && occurs(other, one), "{one}");
        }
        assert!(!occurs("sik", "sık") && !occurs("é", "e"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn a_phrase_is_found_from_its_first_token_however_the_bytes_are_cut(
            phrases in prop::collection::vec("[aя雨]{1,4}", 1..4),
            text in "[aAяЯ雨]{0,12}",
            token_bytes in 1..5usize,
        ) {
            let (mut matcher, lower) = (Phrases::new(&phrases).matcher(), text.to_lowercase());
            for (token, bytes) in text.as_bytes().chunks(token_bytes).enumerate() {
                matcher.push(bytes);
                let end = token * token_bytes + bytes.len();
                let whole = &lower[..lower.floor_char_boundary(end)];
                let tokens_from = |start: usize| token + 1 - start / token_bytes;
                let found = phrases.iter().filter_map(|phrase| whole.find(phrase)).min();
                prop_assert_eq!(matcher.found(), found.map(tokens_from));
                let is_begun = |rest: &str| phrases.iter().any(|phrase| phrase.starts_with(rest));
                let begun = (0..end).find(|&start| whole.get(start..).is_some_and(is_begun));
                prop_assert_eq!(matcher.undecided(), begun.map_or(0, tokens_from));
            }
        }
    }
}
