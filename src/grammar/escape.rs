//! One escape in a JSON string, read a byte at a time.

use std::ops::RangeInclusive;

/// That of a surrogate pair, `\ud83d\ude00`.
const MAX_LEN: usize = 12;
const UNIT_LEN: usize = 6;
const HIGH_SURROGATES: RangeInclusive<u32> = 0xD800..=0xDBFF;
const LOW_SURROGATES: RangeInclusive<u32> = 0xDC00..=0xDFFF;
/// All that can come next in an escape, with what ends it soonest first.
pub const ESCAPE_BYTES: &[u8] = b"\"\\ntrbfu0123456789acde";

#[derive(Clone, Copy, Default)]
pub struct Escape {
    bytes: [u8; MAX_LEN],
    len: usize,
}

#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// Only the backslash is there.
    Opened,
    /// An unfinished `\u`, with the characters that it can still become.
    OneOf(Vec<RangeInclusive<char>>),
    Character(char),
    Invalid,
}

impl Escape {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Only an unfinished escape may be extended.
    pub fn with(mut self, byte: u8) -> Self {
        self.bytes[self.len] = byte;
        self.len += 1;
        self
    }

    pub fn meaning(&self) -> Meaning {
        match self.bytes() {
            [_] => Meaning::Opened,
            [_, b'u', ..] => self.unicode_meaning().unwrap_or(Meaning::Invalid),
            [_, short] => match br#""\/bfnrt"#.iter().position(|letter| letter == short) {
                Some(index) => Meaning::Character(b"\"\\/\x08\x0C\n\r\t"[index].into()),
                None => Meaning::Invalid,
            },
            _ => Meaning::Invalid,
        }
    }

    fn unicode_meaning(&self) -> Option<Meaning> {
        let (first, second) = self.bytes().split_at(self.len.min(UNIT_LEN));
        let (units, mut ranges) = (code_units(first)?, Vec::new());
        ranges.extend([0..=0xD7FF, 0xE000..=0xFFFF].iter().filter_map(|plain| overlap(plain, &units)));
        if let Some(high) = overlap(&HIGH_SURROGATES, &units) {
            let low = overlap(&LOW_SURROGATES, &code_units(second)?)?;
            let pair = |high: &u32, low: &u32| 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
            ranges.push(pair(high.start(), low.start())..=pair(high.end(), low.end()));
        }
        let as_characters = |range: RangeInclusive<u32>| {
            Some(char::from_u32(*range.start())?..=char::from_u32(*range.end())?)
        };
        let ranges = ranges.into_iter().map(as_characters).collect::<Option<Vec<_>>>()?;
        match &ranges[..] {
            [] => None,
            [only] if only.start() == only.end() => Some(Meaning::Character(*only.start())),
            _ => Some(Meaning::OneOf(ranges)),
        }
    }
}

/// The values that a `\uXXXX` can have if it starts with `text`.
fn code_units(text: &[u8]) -> Option<RangeInclusive<u32>> {
    let (start, digits) = text.split_at(text.len().min(2));
    br"\u".starts_with(start).then_some(())?;
    let value =
        digits.iter().try_fold(0, |value, &digit| Some(value * 16 + char::from(digit).to_digit(16)?))?;
    let missing_bits = 4 * (4 - digits.len());
    Some(value << missing_bits..=((value + 1) << missing_bits) - 1)
}

fn overlap(one: &RangeInclusive<u32>, other: &RangeInclusive<u32>) -> Option<RangeInclusive<u32>> {
    Some(*one.start().max(other.start())..=*one.end().min(other.end())).filter(|range| !range.is_empty())
}

/// A character as llguidance expects it inside a JSON string.
pub fn usual_spelling(character: char) -> Vec<u8> {
    if character == '\x7F' {
        return br"\u007f".to_vec();
    }
    let quoted = serde_json::Value::from(character.to_string()).to_string();
    quoted.as_bytes()[1..quoted.len() - 1].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_narrows_down_to_its_character() {
        let meaning = |text: &str| text.bytes().fold(Escape::default(), Escape::with).meaning();
        assert_eq!(meaning(r"\/"), Meaning::Character('/'));
        assert_eq!(meaning(r"\u00E"), Meaning::OneOf(vec!['à'..='ï']));
        assert_eq!(meaning(r"\u00e1"), Meaning::Character('á'));
        assert_eq!(meaning(r"\ud"), Meaning::OneOf(vec!['\u{D000}'..='\u{D7FF}', '\u{10000}'..=char::MAX]));
        assert_eq!(meaning(r"\ud83d\"), Meaning::OneOf(vec!['\u{1F400}'..='\u{1F7FF}']));
        assert_eq!(meaning(r"\ud83d\ude00"), Meaning::Character('😀'));
        for invalid in [r"\q", r"\ug", r"\udc", r"\ud83d!", r"\ud83d\n", r"\ud83d\u0"] {
            assert_eq!(meaning(invalid), Meaning::Invalid, "{invalid}");
        }
    }
}
