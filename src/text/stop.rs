//! Finds stop strings in a stream of bytes, in time linear in the stream (Knuth-Morris-Pratt).

use std::sync::Arc;

struct Pattern {
    text: String,
    /// For each matched length, the next shorter length that then matches too.
    fallback: Vec<usize>,
}

impl Pattern {
    fn new(text: String) -> Self {
        let mut pattern = Self { fallback: vec![0; text.len() + 1], text };
        for len in 2..=pattern.text.len() {
            pattern.fallback[len] =
                pattern.advance(pattern.fallback[len - 1], pattern.text.as_bytes()[len - 1]);
        }
        pattern
    }

    fn advance(&self, mut matched: usize, byte: u8) -> usize {
        let extends = |matched: usize| self.text.as_bytes().get(matched) == Some(&byte);
        while matched > 0 && !extends(matched) {
            matched = self.fallback[matched];
        }
        matched + usize::from(extends(matched))
    }
}

/// A request's stop strings, none of them empty.
#[derive(Clone, Default)]
pub struct StopStrings(Arc<[Pattern]>);

impl StopStrings {
    pub fn new(stops: impl IntoIterator<Item = String>) -> Self {
        Self(stops.into_iter().map(Pattern::new).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|pattern| pattern.text.as_str())
    }

    pub fn matcher(&self) -> StopMatcher {
        StopMatcher { stops: self.clone(), matched: vec![0; self.0.len()] }
    }
}

/// How much of each stop string the output ends with.
#[derive(Clone)]
pub struct StopMatcher {
    stops: StopStrings,
    matched: Vec<usize>,
}

impl StopMatcher {
    /// Reads `bytes` until a stop string ends; returns that string and how many bytes were read.
    pub fn push(&mut self, bytes: &[u8]) -> Option<(&str, usize)> {
        for (index, &byte) in bytes.iter().enumerate() {
            for (pattern, matched) in self.stops.0.iter().zip(&mut self.matched) {
                *matched = pattern.advance(*matched, byte);
                if *matched == pattern.text.len() {
                    return Some((&pattern.text, index + 1));
                }
            }
        }
        None
    }

    /// How many of the latest bytes could turn out to start a stop string.
    pub fn undecided(&self) -> usize {
        self.matched.iter().copied().max().unwrap_or(0)
    }

    /// Every text that would complete a stop string which the output has begun.
    pub fn completions(&self) -> impl Iterator<Item = &[u8]> {
        self.stops.0.iter().zip(&self.matched).flat_map(|(pattern, &matched)| {
            std::iter::successors(Some(matched), |&len| Some(pattern.fallback[len]))
                .take_while(|&len| len > 0)
                .map(|len| &pattern.text.as_bytes()[len..])
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]
        #[test]
        fn the_match_that_ends_first_wins_then_list_order(
            stops in prop::collection::vec("[ab]{1,5}", 1..4),
            text in "[ab]{0,16}",
        ) {
            let expected = stops
                .iter()
                .filter_map(|stop| Some((stop.as_str(), text.find(stop)? + stop.len())))
                .min_by_key(|&(_, end)| end);
            let mut matcher = StopStrings::new(stops.clone()).matcher();
            prop_assert_eq!(matcher.push(text.as_bytes()), expected);
        }
    }
}
