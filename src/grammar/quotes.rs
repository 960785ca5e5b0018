//! Takes a string out of its quotes, as its bytes arrive.

use super::escape::{Escape, Meaning};

/// How a string is written.
#[derive(Clone, Copy)]
pub struct Quotes {
    /// Its first byte must not occur in it again.
    pub closer: &'static str,
    /// Whether the string has JSON's escapes, and `\'`. Otherwise it cannot contain its closer.
    pub has_escapes: bool,
}

/// A place in a string, with the bytes before it whose meaning is not known yet.
#[derive(Clone, Copy)]
pub struct Unquoter {
    pub quotes: Quotes,
    pub escape: Escape,
    /// How many bytes of the closer are the last that were read.
    matched: usize,
}

impl Unquoter {
    /// Just after the opening quote.
    pub fn new(quotes: Quotes) -> Self {
        Self { quotes, escape: Escape::default(), matched: 0 }
    }

    /// Reads `bytes` as far as the string goes, and adds to `text` what is sure to be part of it. Returns
    /// how many it read, unless they have a broken escape.
    pub fn read(&mut self, bytes: &[u8], text: &mut Vec<u8>) -> Option<usize> {
        let closer = self.quotes.closer.as_bytes();
        for (index, &byte) in bytes.iter().enumerate() {
            if self.is_closed() {
                return Some(index);
            } else if !self.escape.is_empty() || self.quotes.has_escapes && byte == b'\\' {
                self.read_escape(byte, text)?;
            } else if byte == closer[self.matched] {
                self.matched += 1;
            } else {
                text.extend(self.closer_so_far());
                self.matched = usize::from(byte == closer[0]);
                text.extend((self.matched == 0).then_some(byte));
            }
        }
        Some(bytes.len())
    }

    pub fn is_closed(&self) -> bool {
        self.rest_of_closer().is_empty()
    }

    /// These bytes are part of the string after all, unless the rest of the closer follows.
    pub fn closer_so_far(&self) -> &'static [u8] {
        &self.quotes.closer.as_bytes()[..self.matched]
    }

    pub fn rest_of_closer(&self) -> &'static [u8] {
        &self.quotes.closer.as_bytes()[self.matched..]
    }

    /// Whether `bytes` would stand for themselves, after [`Self::closer_so_far`].
    pub fn is_plain(&self, bytes: &[u8]) -> bool {
        let Quotes { closer, has_escapes } = self.quotes;
        self.escape.is_empty()
            && bytes.first() != self.rest_of_closer().first()
            && !bytes.iter().any(|&byte| byte == closer.as_bytes()[0] || has_escapes && byte == b'\\')
    }

    /// How `text` is written in the string.
    pub fn spell(&self, text: &[u8]) -> Vec<u8> {
        let Quotes { closer, has_escapes } = self.quotes;
        let spell = |&byte: &u8| match byte {
            _ if !has_escapes => vec![byte],
            b'\n' => br"\n".to_vec(),
            ..b' ' | 0x7F => format!(r"\u{byte:04x}").into_bytes(),
            _ if byte == b'\\' || closer.as_bytes() == [byte] => vec![b'\\', byte],
            _ => vec![byte],
        };
        text.iter().flat_map(spell).collect()
    }

    fn read_escape(&mut self, byte: u8, text: &mut Vec<u8>) -> Option<()> {
        self.escape = self.escape.with(byte);
        let character = match self.escape.meaning() {
            Meaning::Opened | Meaning::OneOf(_) => return Some(()),
            Meaning::Character(character) => character,
            Meaning::Invalid => (self.escape.bytes() == br"\'").then_some('\'')?,
        };
        text.extend(character.encode_utf8(&mut [0; 4]).bytes());
        self.escape = Escape::default();
        Some(())
    }
}
