//! The matcher of one compiled grammar.
//!
//! Grammars describe text. A marker such as `<tool_call>` may be a special token in one tokenizer and
//! plain text in another, so a grammar lists its markers, and those special tokens count as their
//! spelling. The matcher then sees the same text as whoever parses the output.

use std::borrow::Cow;
use std::sync::Arc;

use llguidance::earley::{Parser, SlicedBiasComputer};
use llguidance::toktrie::{INVALID_TOKEN, Recognizer};

use super::completion::Search;
use super::cursor::Cursor;
use super::decoder::decode;
use super::escape::Escape;
use super::speculation::{after, refuel, speculate};
use super::vocabulary::Vocabulary;
use super::{Effort, GrammarError, Matcher, Result, Sharing, TokenMask};
use crate::text::TokenId;

/// How much fixed text is tokenized to find its first token.
const FORCED_WINDOW: usize = 128;

pub struct Automaton {
    cursor: Cursor,
    tables: Arc<Tables>,
    /// What `forced` gave at this position, once it has been asked.
    forced: Option<Option<TokenId>>,
    /// The start of an escape, which the cursor has not been given.
    held: Escape,
}

/// What the copies of an automaton have in common.
pub struct Tables {
    pub vocabulary: Arc<Vocabulary>,
    pub slicer: Arc<SlicedBiasComputer>,
    /// The special tokens that count as their spelling.
    pub markers: Vec<TokenId>,
    /// Texts that may end a stretch of free text.
    pub closers: Vec<String>,
    /// Whether the escapes in JSON strings are decoded for the parser.
    pub decodes_escapes: bool,
    pub ignored: Vec<String>,
}

impl Tables {
    fn text_of(&self, token: TokenId) -> Cow<'_, [u8]> {
        match self.markers.contains(&token) {
            true => self.vocabulary.tokenizer.bytes(token).into(),
            false => self.vocabulary.trie.decode_raw(&[token]).into(),
        }
    }

    fn needs_decoding(&self, held: Escape, text: &[u8]) -> bool {
        self.decodes_escapes && (!held.is_empty() || text.contains(&b'\\'))
    }

    fn allows(&self, parser: &mut Parser, held: Escape, token: TokenId) -> bool {
        let text = self.text_of(token);
        if self.needs_decoding(held, &text) {
            return decode(parser, held, |decoder| decoder.translate(&text).is_some());
        }
        if !self.markers.contains(&token) {
            return parser.validate_tokens(&[token]) == 1;
        }
        let fixed = parser.currently_forced_bytes();
        match text.strip_prefix(fixed) {
            Some(rest) => speculate(parser, |recognizer| after(recognizer, rest, |_| ()).is_some()),
            None => fixed.starts_with(&text),
        }
    }

    /// The mask of a grammar with no markers and no escapes.
    pub fn plain_mask(&self, parser: &mut Parser) -> TokenMask {
        let fixed = parser.force_bytes().to_vec();
        TokenMask(parser.compute_bias(&*self.slicer, &fixed))
    }

    fn mask(&self, parser: &mut Parser) -> TokenMask {
        let mut mask = self.plain_mask(parser);
        for &token in &self.vocabulary.special {
            // A negated terminal matches any bytes, those of special tokens too.
            if mask.contains(token) || self.markers.contains(&token) {
                mask.set(token, self.allows(parser, Escape::default(), token));
            }
        }
        if self.decodes_escapes {
            decode(parser, Escape::default(), |decoder| {
                for &token in &self.vocabulary.escaping {
                    mask.set(token, after(decoder, self.vocabulary.tokenizer.bytes(token), |_| ()).is_some());
                }
            });
        }
        mask
    }

    fn mask_in_escape(&self, parser: &mut Parser, held: Escape) -> TokenMask {
        let (trie, mut mask) = (&self.vocabulary.trie, self.vocabulary.mask_of([]));
        refuel(parser, trie);
        decode(parser, held, |decoder| trie.add_bias(decoder, &mut mask.0, &[]));
        mask
    }

    /// The first token of the fixed text ahead, unless a longer token could reach past that text.
    fn first_fixed_token(&self, parser: &mut Parser, previous: Option<TokenId>) -> Option<TokenId> {
        let Self { vocabulary, markers, .. } = self;
        let fixed = parser.force_bytes();
        let fixed = fixed[..fixed.len().min(FORCED_WINDOW)].to_vec();
        let token = *vocabulary.split(&fixed, previous, markers).first()?;
        let text = self.text_of(token);
        if !fixed.starts_with(&text) {
            return None;
        }
        if vocabulary.tokenizer.is_special(token) || fixed.len() == FORCED_WINDOW {
            return Some(token);
        }
        let in_marker = markers.iter().any(|&marker| {
            self.text_of(marker).starts_with(&fixed) && self.allows(parser, Escape::default(), marker)
        });
        let may_grow = parser.with_recognizer(|recognizer| {
            (0..text.len()).any(|start| vocabulary.trie.has_valid_extensions(recognizer, &fixed[start..]))
        });
        (!in_marker && !may_grow).then_some(token)
    }
}

impl Automaton {
    pub fn new(cursor: Cursor, tables: Tables) -> Self {
        Self { cursor, tables: Arc::new(tables), forced: None, held: Escape::default() }
    }
}

/// A failure in a method that cannot report it stays in the cursor, for the next one that can.
impl Matcher for Automaton {
    fn continuations(&mut self) -> Result<TokenMask> {
        match self.forced() {
            Some(token) => Ok(self.tables.vocabulary.mask_of([token])),
            None if self.held.is_empty() => self.cursor.run(|parser| self.tables.mask(parser)),
            None => self.cursor.run(|parser| self.tables.mask_in_escape(parser, self.held)),
        }
    }

    fn forced(&mut self) -> Option<TokenId> {
        if !self.held.is_empty() {
            return None;
        }
        let previous = self.cursor.last_token();
        *self.forced.get_or_insert_with(|| {
            self.cursor.run(|parser| self.tables.first_fixed_token(parser, previous)).ok().flatten()
        })
    }

    fn allows(&mut self, token: TokenId) -> bool {
        self.cursor.run(|parser| self.tables.allows(parser, self.held, token)) == Ok(true)
    }

    fn advance(&mut self, token: TokenId) -> Result<()> {
        self.forced = None;
        let mut text = self.tables.text_of(token);
        if self.tables.needs_decoding(self.held, &text) {
            let decoded =
                self.cursor.run(|parser| decode(parser, self.held, |decoder| decoder.translate(&text)))?;
            let (decoded, held) = decoded.ok_or_else(|| GrammarError::matching("a token does not fit"))?;
            (text, self.held) = (decoded.into(), held);
        }
        self.cursor.advance(token, &text)
    }

    fn is_match(&mut self) -> bool {
        self.held.is_empty()
            && self.cursor.run(|parser| parser.currently_forced_bytes().is_empty() && parser.is_accepting())
                == Ok(true)
    }

    fn is_complete(&mut self) -> bool {
        let can_go_on = |parser: &mut Parser| {
            speculate(parser, |recognizer| (0..=255).any(|byte| recognizer.byte_allowed(byte)))
        };
        self.is_match() && self.cursor.run(can_go_on) == Ok(false)
    }

    fn ignored(&self) -> Vec<String> {
        self.tables.ignored.clone()
    }

    fn completion(&self, effort: Effort) -> Option<Vec<TokenId>> {
        let Tables { vocabulary, markers, closers, .. } = &*self.tables;
        let split = |text: &[u8]| vocabulary.split(text, None, markers);
        let search = |parser: &mut Parser| {
            let (start, decoded) = decode(parser, self.held, |decoder| decoder.complete())?;
            let mut parser = parser.clone();
            if !decoded.is_empty() {
                parser.apply_token(&decoded, INVALID_TOKEN).ok()?;
            }
            let whole = |rest: &[u8]| [&start[..], rest].concat();
            let fits = |rest: &[u8]| split(&whole(rest)).len() <= effort.tokens;
            let search = Search::new(&vocabulary.trie, closers, self.cursor.search_fuel());
            Some(whole(&search.run(parser, effort.steps, fits)?))
        };
        Some(split(&self.cursor.copy(Sharing::Trial).run(search).ok()??))
    }

    fn copy(&self, sharing: Sharing) -> Box<dyn Matcher> {
        Box::new(Self { cursor: self.cursor.copy(sharing), tables: Arc::clone(&self.tables), ..*self })
    }

    fn bytes(&self) -> usize {
        self.cursor.bytes()
    }
}
