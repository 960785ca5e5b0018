//! Finds where a text repeats itself, and tells a loop from the repeats of tables, lists and code.
//!
//! Those have many symbols, numbers or bullets, and seldom follow a passage with itself. Lengths in prose are in
//! bytes, since a tokenizer may spell a script that it hardly knows letter by letter.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Deserialize;

use super::{TokenId, Utf8Decoder};

/// How far back the passage that is repeated may lie, in tokens.
const REACH: usize = 1024;
/// Prose is in a loop once one repeat has this many bytes.
const LONG_REPEAT: usize = 192;
/// So it is once half of its last so many bytes lie in repeats of at least a phrase.
const STRETCH: usize = 448;
const PHRASE: usize = 24;
/// Prose has at least this many bytes of letters for each symbol.
const LETTERS_PER_SYMBOL: usize = 48;
/// Other text is in a loop once a repeat has this many tokens, and has gone this far into a third round.
const OTHER_REPEAT: usize = 96;
const THIRD_ROUND: usize = 48;
/// With next to no letters, as in a rule or a row of zeros, it needs this many.
const WORDLESS_REPEAT: usize = 256;

/// A short repeat has this many bytes, or this many words.
const SHORT_REPEAT: usize = 32;
const SHORT_WORDS: usize = 6;

const SENTENCE_ENDS: &str = ".?!…。？！\n";
const SYMBOLS: &str = "()[]{}<>=_|/\\#+$@&;`%\t";
/// Stands for the number of a list's item, since a model in a loop goes on counting.
const ITEM_NUMBER: TokenId = TokenId::MAX;

/// What happens when the output keeps repeating a passage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnLoop {
    /// Nothing.
    #[default]
    Continue,
    /// The output ends.
    Stop,
    /// The repeat is withdrawn, and the model takes another way.
    Rewind,
}

#[derive(Clone, Default)]
pub struct Repeats {
    count: usize,
    ids: Vec<TokenId>,
    /// The ids, but for those of item numbers.
    keys: Vec<TokenId>,
    /// For each token.
    tallies: Vec<Tally>,
    /// For each distance from 1, how many of the latest keys equal those that far before them.
    matched: Vec<u16>,
    /// The longest of `matched`, and the least distance that has it.
    len: usize,
    distance: usize,
    /// For each token.
    openings: Vec<Opening>,
    /// The token in which the latest character began.
    character_start: usize,
    decoder: Utf8Decoder,
    last_character: Option<char>,
    is_in_sentence: bool,
    is_past_item_number: bool,
}

/// The most that begins in a token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Opening {
    Nothing,
    Character,
    Word,
    Sentence,
}

/// What some tokens are made of.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: usize,
    letter_bytes: usize,
    symbols: usize,
    /// Numbers and bullets, by which the lines of a list may differ where its words do not.
    counters: usize,
    /// Those in repeats of at least a phrase.
    repeated_bytes: usize,
}

impl Tally {
    fn plus(self, other: &Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            letter_bytes: self.letter_bytes + other.letter_bytes,
            symbols: self.symbols + other.symbols,
            counters: self.counters + other.counters,
            repeated_bytes: self.repeated_bytes + other.repeated_bytes,
        }
    }

    fn is_prose(self, symbols: usize) -> bool {
        self.letter_bytes >= LETTERS_PER_SYMBOL * symbols && 2 * self.letter_bytes >= self.bytes
    }
}

impl Repeats {
    /// Reads a token that adds `bytes` to the text. Nothing before one that `starts_afresh` counts as repeated.
    pub fn push(&mut self, token: TokenId, bytes: &[u8], starts_afresh: bool) {
        if starts_afresh {
            *self = Self { count: self.count, ..Self::default() };
        }
        let is_number =
            !self.is_past_item_number && !bytes.is_empty() && bytes.iter().all(u8::is_ascii_digit);
        self.is_past_item_number = !is_number && !bytes.ends_with(b"\n");
        let key = if is_number { ITEM_NUMBER } else { token };
        self.matched.resize(self.keys.len().min(REACH), 0);
        for (matched, &earlier) in self.matched.iter_mut().zip(self.keys.iter().rev()) {
            *matched = if earlier == key { matched.saturating_add(1) } else { 0 };
        }
        let longest = self.matched.iter().copied().max().unwrap_or(0);
        self.distance = 1 + self.matched.iter().position(|&matched| matched == longest).unwrap_or(0);
        (self.len, self.count) = (longest.into(), self.count + 1);

        let tally = self.tally(bytes);
        self.tallies.push(tally);
        self.ids.push(token);
        self.keys.push(key);
        if self.repeat().bytes >= PHRASE {
            let len = self.repeated();
            self.tallies.iter_mut().rev().take(len).for_each(|tally| tally.repeated_bytes = tally.bytes);
        }
    }

    fn tally(&mut self, bytes: &[u8]) -> Tally {
        let mut tally = Tally { bytes: bytes.len(), ..Tally::default() };
        let token = self.openings.len();
        self.openings.push(Opening::Nothing);
        if !self.decoder.is_unfinished() {
            self.character_start = token;
        }
        for next in self.decoder.push(bytes).chars() {
            let last = self.last_character.replace(next).unwrap_or('\n');
            self.note_opening(last, next);
            self.character_start = token;
            let is_indent = next == ' ' && matches!(last, ' ' | '\n');
            let joins_fields = matches!(last, ',' | '.' | ':') && next.is_alphanumeric();
            let is_bullet = last == '\n' && matches!(next, '-' | '*' | '•');
            tally.letter_bytes += if next.is_alphabetic() { next.len_utf8() } else { 0 };
            if SYMBOLS.contains(next) || is_indent || joins_fields {
                tally.symbols += 1;
            } else if is_bullet || next.is_ascii_digit() && !last.is_ascii_digit() {
                tally.counters += 1;
            }
        }
        tally
    }

    fn note_opening(&mut self, last: char, next: char) {
        let opening = match next.is_alphabetic() {
            true if !self.is_in_sentence => Opening::Sentence,
            true if !last.is_alphanumeric() && !matches!(last, '\'' | '’') => Opening::Word,
            _ => Opening::Character,
        };
        self.is_in_sentence = next.is_alphabetic() || self.is_in_sentence && !SENTENCE_ENDS.contains(next);
        self.openings[self.character_start] = self.openings[self.character_start].max(opening);
    }

    /// How many tokens it has read.
    pub fn tokens(&self) -> usize {
        self.count
    }

    /// The distinct ones among the latest `count` tokens, but for markers and the symbols of tables and code.
    pub fn prose_tokens(&self, count: usize) -> Vec<TokenId> {
        let latest = self.ids.iter().zip(&self.tallies).rev().take(count);
        let prose = latest.filter(|(_, tally)| tally.bytes > 0 && tally.symbols == 0);
        Vec::from_iter(BTreeSet::from_iter(prose.map(|(&id, _)| id)))
    }

    /// How many of the latest tokens have occurred before, in that order.
    fn repeated(&self) -> usize {
        self.len.min(WORDLESS_REPEAT)
    }

    /// How many of them a loop would take back: from the repeat's first sentence if that starts soon, or else from
    /// its first word. A model that is denied the full stop before that can only string its sentence out.
    pub fn undecided(&self) -> usize {
        let (end, mut kept_bytes) = (self.openings.len(), 0);
        let early = (end - self.repeated()..end).take_while(|&token| {
            let is_early = kept_bytes < SHORT_REPEAT;
            kept_bytes += self.tallies[token].bytes;
            is_early
        });
        early.min_by_key(|&token| Reverse(self.openings[token])).map_or(0, |token| end - token)
    }

    /// Whether it ends in a short repeat of prose.
    pub fn has_short_repeat(&self) -> bool {
        let (repeat, openings) = (self.repeat(), self.openings.iter().rev().take(self.repeated()));
        let words = openings.filter(|&&opening| opening >= Opening::Word).count();
        (repeat.bytes >= SHORT_REPEAT || words >= SHORT_WORDS) && repeat.is_prose(repeat.symbols)
    }

    fn repeat(&self) -> Tally {
        self.tallies.iter().rev().take(self.repeated()).fold(Tally::default(), Tally::plus)
    }

    pub fn is_loop(&self) -> bool {
        let repeat = self.repeat();
        let least = if 8 * repeat.letter_bytes > repeat.bytes { OTHER_REPEAT } else { WORDLESS_REPEAT };
        self.has_period_for(least.max(self.distance + THIRD_ROUND))
            || repeat.bytes >= LONG_REPEAT && repeat.is_prose(repeat.symbols)
            || repeat.bytes >= PHRASE && self.is_mostly_repeated_prose()
    }

    /// Whether this many tokens are repeated exactly, item numbers too.
    fn has_period_for(&self, tokens: usize) -> bool {
        self.len >= tokens
            && self.ids[..self.ids.len() - self.distance].ends_with(&self.ids[self.ids.len() - tokens..])
    }

    fn is_mostly_repeated_prose(&self) -> bool {
        let mut stretch = Tally::default();
        for tally in self.tallies.iter().rev().take(STRETCH) {
            stretch = stretch.plus(tally);
            if stretch.bytes >= STRETCH {
                break;
            }
        }
        2 * stretch.repeated_bytes >= STRETCH.max(stretch.bytes)
            && stretch.is_prose(stretch.symbols + stretch.counters)
    }
}
