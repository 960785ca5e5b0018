//! Lets a JSON string spell its characters with any escape.
//!
//! llguidance knows no `\/`, and under a pattern it knows `\u` only for control characters, which would turn
//! a model's `\u00e1` into `\u0000`. So an escape is held back until it is whole, and the parser then gets its
//! character in the usual spelling.

use std::ops::RangeInclusive;

use llguidance::earley::Parser;
use llguidance::toktrie::Recognizer;

use super::escape::{ESCAPE_BYTES, Escape, Meaning, usual_spelling};
use super::speculation::{Lookahead, after, look_ahead};

/// Most characters that are neither ASCII nor whitespace.
const FOREIGN: [RangeInclusive<char>; 2] = ['\u{C0}'..='\u{167F}', '\u{3001}'..=char::MAX];

/// Stands between the model's bytes and the parser, and leaves the parser where it was.
pub struct Decoder<'a, 'parser> {
    parser: Lookahead<'a, 'parser>,
    held: Escape,
    /// For each byte pushed: what was held, and how much the parser had been given, before it.
    history: Vec<(Escape, usize)>,
}

/// Runs `look` on a decoder that has `held` back the start of an escape.
pub fn decode<T>(parser: &mut Parser, held: Escape, look: impl FnOnce(&mut Decoder) -> T) -> T {
    look_ahead(parser, |parser| look(&mut Decoder { parser, held, history: Vec::new() }))
}

impl Decoder<'_, '_> {
    /// If `text` may come next: what the parser is to read for it, and what is then held back.
    pub fn translate(&mut self, text: &[u8]) -> Option<(Vec<u8>, Escape)> {
        after(self, text, |decoder| (decoder.parser.text.clone(), decoder.held))
    }

    /// Bytes that complete the escape that is held, and what the parser is to read for it.
    pub fn complete(&mut self) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut rest = Vec::new();
        while !self.held.is_empty() {
            rest.push(ESCAPE_BYTES.iter().copied().find(|&byte| self.try_push_byte(byte))?);
        }
        Some((rest, self.parser.text.clone()))
    }

    /// What is held after `byte`, if that may come next.
    fn read(&mut self, byte: u8) -> Option<Escape> {
        let Self { parser, held, .. } = self;
        if held.is_empty() && (byte != b'\\' || !is_in_json_string(parser)) {
            return parser.try_push_byte(byte).then_some(*held);
        }
        let escape = held.with(byte);
        let is_read = match escape.meaning() {
            Meaning::Opened => return Some(escape),
            Meaning::OneOf(characters) => return may_finish(parser, escape, &characters).then_some(escape),
            Meaning::Character(it) => parser.push(&usual_spelling(it)) || parser.push(escape.bytes()),
            // Fixed text outside JSON may look like an escape at first.
            Meaning::Invalid => parser.push(escape.bytes()),
        };
        is_read.then(Escape::default)
    }
}

impl Recognizer for Decoder<'_, '_> {
    fn try_push_byte(&mut self, byte: u8) -> bool {
        let before = (self.held, self.parser.text.len());
        let Some(held) = self.read(byte) else { return false };
        self.held = held;
        self.history.push(before);
        true
    }

    fn pop_bytes(&mut self, count: usize) {
        let kept = self.history.len() - count;
        if let Some(&(held, len)) = self.history.get(kept) {
            self.held = held;
            self.parser.pop_bytes(self.parser.text.len() - len);
            self.history.truncate(kept);
        }
    }

    fn collapse(&mut self) {}

    fn trie_finished(&mut self) {}
}

/// The parser does not say, so this goes by what may follow a backslash.
fn is_in_json_string(parser: &mut Lookahead) -> bool {
    let takes_only_escapes = |parser: &mut Lookahead| {
        !b"qQ0! ".iter().any(|&byte| parser.byte_allowed(byte))
            && [&b"\""[..], b"\\", b"u00"].iter().any(|rest| parser.allows(rest))
    };
    after(parser, b"\\", takes_only_escapes) == Some(true)
}

/// Whether to let an unfinished `\u` go on, which can still become one of `characters`.
fn may_finish(parser: &mut Lookahead, escape: Escape, characters: &[RangeInclusive<char>]) -> bool {
    if parser.allows_one_of(&FOREIGN, usual_spelling) {
        return parser.allows_one_of(characters, usual_spelling);
    }
    // A model that writes `\u` wants such a character. It must not be left with control characters to
    // choose from, unless the text has no other way on.
    !b"\"\\bfnrt".iter().any(|&short| parser.allows(&[b'\\', short])) && parser.allows(escape.bytes())
}
