//! Holds the contents of a string to a grammar, however the string is quoted and escaped.
//!
//! The grammar's parser reads the text that the string stands for. Most tokens stand for themselves, and
//! llguidance masks those. The others are decoded and tried one by one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use llguidance::earley::Parser;
use llguidance::toktrie::INVALID_TOKEN;

use super::automaton::Tables;
use super::completion::Search;
use super::cursor::Cursor;
use super::escape::{ESCAPE_BYTES, Meaning};
use super::quotes::{Quotes, Unquoter};
use super::speculation::{Lookahead, after, look_ahead};
use super::{Effort, GrammarError, Result, Sharing, TokenMask};
use crate::text::TokenId;

/// What a lone backslash may lead to. Were it any character, a model that wants a line break where the
/// grammar has none would go on to spell a letter as `\u0042`.
const ESCAPED: [RangeInclusive<char>; 5] =
    ['\0'..='\x1F', '"'..='"', '\''..='\'', '\\'..='\\', '\x7F'..=char::MAX];

/// A grammar for the contents of strings.
pub struct StringGrammar {
    cursor: Cursor,
    tables: Arc<Tables>,
}

/// A place in a string that is open.
pub struct Quoted {
    grammar: StringGrammar,
    place: Unquoter,
}

impl StringGrammar {
    pub(super) fn new(cursor: Cursor, tables: Tables) -> Self {
        Self { cursor, tables: Arc::new(tables) }
    }

    /// The place just after an opening quote.
    pub fn open(&self, quotes: Quotes) -> Quoted {
        Quoted { grammar: self.copy(Sharing::Trial), place: Unquoter::new(quotes) }
    }

    pub fn ignored(&self) -> &[String] {
        &self.tables.ignored
    }

    /// The tokens that a model would write for `text`, of which only the `marker` may be special.
    pub fn split(&self, text: &[u8], marker: &str) -> Vec<TokenId> {
        let vocabulary = &self.tables.vocabulary;
        vocabulary.split(text, None, vocabulary.tokenizer.id_of(marker).as_slice())
    }

    pub fn copy(&self, sharing: Sharing) -> Self {
        Self { cursor: self.cursor.copy(sharing), tables: Arc::clone(&self.tables) }
    }

    pub fn bytes(&self) -> usize {
        self.cursor.bytes()
    }
}

impl Quoted {
    /// Those of `tokens` that fit, as far as the string goes. A special token counts as its spelling.
    pub fn narrow(&mut self, tokens: &TokenMask) -> Result<TokenMask> {
        let (StringGrammar { cursor, tables }, place) = (&mut self.grammar, self.place);
        let tokenizer = &tables.vocabulary.tokenizer;
        cursor.run(|parser| {
            let plain = match place.closer_so_far() {
                [] => Some(tables.plain_mask(parser)),
                held => after_reading(parser, held).map(|mut parser| tables.plain_mask(&mut parser)),
            };
            tables.vocabulary.mask_of(tokens.iter().filter(|&token| {
                let bytes = tokenizer.bytes(token);
                match place.is_plain(bytes) && !tokenizer.is_special(token) {
                    true => plain.as_ref().is_some_and(|plain| plain.contains(token)),
                    false => fits(parser, tables, place, bytes),
                }
            }))
        })
    }

    /// Whether `bytes` fit, as far as the string goes.
    pub fn allows(&mut self, bytes: &[u8]) -> bool {
        let (StringGrammar { cursor, tables }, place) = (&mut self.grammar, self.place);
        cursor.run(|parser| fits(parser, tables, place, bytes)) == Ok(true)
    }

    /// Reads `bytes` as far as the string goes, and returns how many that were.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut text = Vec::new();
        let len = self.allows(bytes).then(|| self.place.read(bytes, &mut text)).flatten();
        if !text.is_empty() {
            self.grammar.cursor.advance(INVALID_TOKEN, &text)?;
        }
        len.ok_or_else(|| GrammarError::matching("a token does not fit"))
    }

    pub fn is_closed(&self) -> bool {
        self.place.is_closed()
    }

    /// A guess at few tokens that complete the string and close it.
    pub fn completion(&self, effort: Effort) -> Option<Vec<TokenId>> {
        let (mut trial, mut start) = (self.copy(Sharing::Trial), Vec::new());
        while !trial.place.escape.is_empty() {
            let byte = ESCAPE_BYTES.iter().copied().find(|&byte| trial.allows(&[byte]))?;
            trial.advance(&[byte]).ok()?;
            start.push(byte);
        }
        let (place, closer) = (trial.place, trial.place.quotes.closer);
        let split = |parts: [&[u8]; 2]| self.grammar.split(&[&start, parts[0], parts[1]].concat(), closer);
        if trial.allows(place.rest_of_closer()) {
            return Some(split([&[], place.rest_of_closer()]));
        }
        let whole = |rest: &[u8]| split([&place.spell(rest), closer.as_bytes()]);
        let StringGrammar { mut cursor, tables } = trial.grammar;
        let fuel = cursor.search_fuel();
        let search = |parser: &mut Parser| {
            let parser = after_reading(parser, place.closer_so_far())?;
            let search = Search::new(&tables.vocabulary.trie, &tables.closers, fuel);
            search.run(parser, effort.steps, |rest| whole(rest).len() <= effort.tokens)
        };
        Some(whole(&cursor.run(search).ok()??))
    }

    pub fn copy(&self, sharing: Sharing) -> Self {
        Self { grammar: self.grammar.copy(sharing), place: self.place }
    }
}

fn fits(parser: &mut Parser, tables: &Tables, mut place: Unquoter, bytes: &[u8]) -> bool {
    let mut text = Vec::new();
    if place.read(bytes, &mut text).is_none() {
        return false;
    }
    let goes_on = |ahead: &mut Lookahead| {
        let as_itself = |character| vec![character as u8];
        match (!place.escape.is_empty()).then(|| place.escape.meaning()) {
            None => ahead.allows(place.closer_so_far()),
            Some(Meaning::OneOf(characters)) => ahead.allows_one_of(&characters, as_itself),
            Some(_) => ahead.allows_one_of(&ESCAPED, as_itself),
        }
    };
    let may_end = |parser: &mut Parser| {
        // llguidance has this for its ending token, and tests the end without moving only by way of that.
        let tokens = [tables.vocabulary.trie.greedy_tokenize(&text), vec![INVALID_TOKEN]].concat();
        parser.validate_tokens(&tokens) == tokens.len()
    };
    !place.is_closed() && look_ahead(parser, |mut ahead| after(&mut ahead, &text, goes_on)) == Some(true)
        || !place.closer_so_far().is_empty() && may_end(parser)
}

/// A copy of `parser` that has read `text`, if it can.
fn after_reading(parser: &Parser, text: &[u8]) -> Option<Parser> {
    let mut parser = parser.clone();
    (text.is_empty() || parser.apply_token(text, INVALID_TOKEN).is_ok()).then_some(parser)
}
