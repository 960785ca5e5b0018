//! Looks ahead in a parser without moving it.

use std::ops::RangeInclusive;

use llguidance::earley::{BiasComputer, Parser, ParserRecognizer};
use llguidance::toktrie::{Recognizer, SimpleVob, TokTrie};
use regex_syntax::utf8::{Utf8Range, Utf8Sequences};

/// Lets `look` push bytes into the parser without changing it.
pub fn speculate<T>(parser: &mut Parser, look: impl FnOnce(&mut ParserRecognizer) -> T) -> T {
    parser.with_recognizer(|recognizer| {
        recognizer.trie_started("speculate");
        let seen = look(recognizer);
        recognizer.trie_finished();
        seen
    })
}

/// As [`speculate`], but from the end of the output, which the parser may have run ahead of.
pub fn look_ahead<T>(parser: &mut Parser, look: impl FnOnce(Lookahead) -> T) -> T {
    let fixed = parser.currently_forced_bytes().to_vec();
    speculate(parser, |recognizer| look(Lookahead { recognizer, fixed, text: Vec::new() }))
}

/// What `look` sees after `text`, if that text is allowed.
pub fn after<R: Recognizer, T>(recognizer: &mut R, text: &[u8], look: impl FnOnce(&mut R) -> T) -> Option<T> {
    let pushed = text.iter().take_while(|&&byte| recognizer.try_push_byte(byte)).count();
    let seen = (pushed == text.len()).then(|| look(recognizer));
    recognizer.pop_bytes(pushed);
    seen
}

/// Gives the lexer the fuel for one step. If it runs out it fails for good, and only a mask refuels it.
pub fn refuel(parser: &mut Parser, trie: &TokTrie) {
    parser.compute_bias(&NoTokens(trie), b"-");
}

/// Computes an empty mask, at no cost.
struct NoTokens<'a>(&'a TokTrie);

impl BiasComputer for NoTokens<'_> {
    fn compute_bias(&self, _: &mut ParserRecognizer<'_>, _: &[u8]) -> SimpleVob {
        self.0.alloc_token_set()
    }

    fn trie(&self) -> &TokTrie {
        self.0
    }
}

/// The parser, from the end of the output so far.
pub struct Lookahead<'a, 'parser> {
    recognizer: &'a mut ParserRecognizer<'parser>,
    /// The fixed text ahead, which the recognizer has read already.
    fixed: Vec<u8>,
    /// What has been pushed.
    pub text: Vec<u8>,
}

impl Lookahead<'_, '_> {
    /// Pushes all of `text` or nothing.
    pub fn push(&mut self, text: &[u8]) -> bool {
        let pushed = text.iter().take_while(|&&byte| self.try_push_byte(byte)).count();
        if pushed < text.len() {
            self.pop_bytes(pushed);
        }
        pushed == text.len()
    }

    pub fn allows(&mut self, text: &[u8]) -> bool {
        after(self, text, |_| ()).is_some()
    }

    /// Whether one of these characters may come next. The grammar writes those of ASCII as `spell` does.
    pub fn allows_one_of(&mut self, characters: &[RangeInclusive<char>], spell: fn(char) -> Vec<u8>) -> bool {
        characters.iter().any(|range| {
            let (first, last) = (*range.start(), *range.end());
            let beyond_ascii = first.max('\u{80}');
            (beyond_ascii <= last
                && Utf8Sequences::new(beyond_ascii, last).any(|bytes| self.allows_bytes(bytes.as_slice())))
                || (first..=last.min('\x7F')).any(|character| self.allows(&spell(character)))
        })
    }

    /// Whether a byte from each range in turn may come next.
    fn allows_bytes(&mut self, ranges: &[Utf8Range]) -> bool {
        let Some((first, rest)) = ranges.split_first() else { return true };
        (first.start..=first.end)
            .any(|byte| after(self, &[byte], |ahead| ahead.allows_bytes(rest)) == Some(true))
    }
}

impl Recognizer for Lookahead<'_, '_> {
    fn try_push_byte(&mut self, byte: u8) -> bool {
        let fits = match self.fixed.get(self.text.len()) {
            Some(&fixed) => byte == fixed,
            None => self.recognizer.try_push_byte(byte),
        };
        self.text.extend(fits.then_some(byte));
        fits
    }

    fn pop_bytes(&mut self, count: usize) {
        self.recognizer.pop_bytes(count.min(self.text.len().saturating_sub(self.fixed.len())));
        self.text.truncate(self.text.len() - count);
    }

    fn collapse(&mut self) {}

    fn trie_finished(&mut self) {}
}
