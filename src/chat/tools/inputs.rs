//! Holds the input of a tool that takes raw text to that tool's grammar.
//!
//! To the grammar of calls, such an input is any string. This reads the reply as the client's parser does,
//! to see where one opens, and from there to its end also asks the tool's own grammar.

use std::sync::Arc;

use super::format::{Syntax, VALUE_END};
use super::{CallParser, Piece, Tool};
use crate::grammar::{Effort, Matcher, Quoted, Quotes, Result, Sharing, StringGrammar, TokenMask};
use crate::text::{TokenId, Tokenizer, Utf8Decoder, contains};

pub struct InputGuard {
    calls: Box<dyn Matcher>,
    place: Place,
    /// By the name of their tool.
    grammars: Vec<(String, StringGrammar)>,
    /// The tokens that may have the input's key in them, and so reach an input from afar.
    far_reaching: Arc<[TokenId]>,
    tokenizer: Arc<Tokenizer>,
}

struct Place {
    syntax: Syntax,
    decoder: Utf8Decoder,
    parser: CallParser,
    /// Between the name of a call and its input: which grammar that has, and the quotes so far.
    awaited: Option<(usize, usize)>,
    input: Option<Quoted>,
}

impl Place {
    fn read(&mut self, mut bytes: &[u8], grammars: &[(String, StringGrammar)]) -> Result<()> {
        while !bytes.is_empty() {
            let len = match &mut self.input {
                Some(input) => input.advance(bytes)?,
                None => 1,
            };
            self.input.take_if(|input| input.is_closed());
            for piece in self.parser.push(&self.decoder.push(&bytes[..len])) {
                match (piece, &mut self.awaited) {
                    (Piece::CallStart { name }, awaited) => {
                        *awaited = grammars.iter().position(|(tool, _)| *tool == name).zip(Some(0));
                    }
                    (Piece::Arguments(json), Some((_, quotes))) => *quotes += json.matches('"').count(),
                    _ => {}
                }
            }
            if let Some((index, _)) = self.awaited.take_if(|(_, quotes)| *quotes >= Tool::QUOTES_BEFORE_INPUT)
            {
                self.input = Some(grammars[index].1.open(self.quotes(bytes[0])));
            }
            bytes = &bytes[len..];
        }
        Ok(())
    }

    /// Those of a string whose opening ends with this byte.
    fn quotes(&self, opener: u8) -> Quotes {
        let (closer, has_escapes) = match self.syntax {
            Syntax::Python if opener == b'\'' => ("'", true),
            Syntax::Json | Syntax::Python => ("\"", true),
            Syntax::Tagged => (VALUE_END, false),
            Syntax::Escaped(quote) => (quote, false),
        };
        Quotes { closer, has_escapes }
    }

    fn copy(&self, sharing: Sharing) -> Self {
        let input = self.input.as_ref().map(|input| input.copy(sharing));
        Self { decoder: self.decoder.clone(), parser: self.parser.clone(), input, ..*self }
    }
}

impl InputGuard {
    pub fn new(
        calls: Box<dyn Matcher>,
        parser: CallParser,
        syntax: Syntax,
        grammars: Vec<(String, StringGrammar)>,
        tokenizer: &Arc<Tokenizer>,
    ) -> Self {
        let far_reaching = tokenizer.ids().filter(|&token| {
            // JSON may spell the key with escapes. At least a quote or a bracket comes on either side of it.
            let bytes = tokenizer.bytes(token);
            bytes.len() > Tool::INPUT.len() + 2 && (contains(bytes, Tool::INPUT) || contains(bytes, r"\u"))
        });
        let place = Place { syntax, decoder: Utf8Decoder::default(), parser, awaited: None, input: None };
        Self {
            calls,
            place,
            grammars,
            far_reaching: far_reaching.collect(),
            tokenizer: Arc::clone(tokenizer),
        }
    }

    /// Whether every input fits that this token, which fits the calls, has a part of.
    fn fits(&mut self, token: TokenId) -> bool {
        let bytes = self.tokenizer.bytes(token);
        if self.place.awaited.is_some() || self.far_reaching.binary_search(&token).is_ok() {
            return self.place.copy(Sharing::Trial).read(bytes, &self.grammars).is_ok();
        }
        self.place.input.as_mut().is_none_or(|input| input.allows(bytes))
    }

    /// Of the calls' own completion, which takes any string for an input, the part before the next input.
    fn up_to_input(&self, tokens: Vec<TokenId>) -> Option<Vec<TokenId>> {
        let mut place = self.place.copy(Sharing::Trial);
        for (index, &token) in tokens.iter().enumerate() {
            let bytes = self.tokenizer.bytes(token);
            for len in 1..=bytes.len() {
                place.read(&bytes[len - 1..len], &self.grammars).ok()?;
                if place.input.is_some() {
                    let start = self.grammars[0].1.split(&bytes[..len], place.quotes(0).closer);
                    return Some([&tokens[..index], &start].concat());
                }
            }
        }
        Some(tokens)
    }

    fn duplicate(&self, sharing: Sharing) -> Self {
        Self {
            calls: self.calls.copy(sharing),
            place: self.place.copy(sharing),
            grammars: self.grammars.iter().map(|(name, it)| (name.clone(), it.copy(sharing))).collect(),
            far_reaching: Arc::clone(&self.far_reaching),
            tokenizer: Arc::clone(&self.tokenizer),
        }
    }
}

impl Matcher for InputGuard {
    fn continuations(&mut self) -> Result<TokenMask> {
        let mut mask = self.calls.continuations()?;
        if let Some(input) = &mut self.place.input {
            mask = input.narrow(&mask)?;
        }
        // Between a name and its input, the calls allow only a few tokens.
        let doubtful =
            if self.place.awaited.is_some() { mask.iter().collect() } else { Arc::clone(&self.far_reaching) };
        for &token in doubtful.iter() {
            mask.set(token, mask.contains(token) && self.fits(token));
        }
        Ok(mask)
    }

    fn forced(&mut self) -> Option<TokenId> {
        self.calls.forced().filter(|&token| self.fits(token))
    }

    fn allows(&mut self, token: TokenId) -> bool {
        self.calls.allows(token) && self.fits(token)
    }

    fn advance(&mut self, token: TokenId) -> Result<()> {
        self.calls.advance(token)?;
        self.place.read(self.tokenizer.bytes(token), &self.grammars)
    }

    fn is_match(&mut self) -> bool {
        self.calls.is_match()
    }

    fn is_complete(&mut self) -> bool {
        self.calls.is_complete()
    }

    fn ignored(&self) -> Vec<String> {
        let own = self.grammars.iter().flat_map(|(_, grammar)| grammar.ignored()).cloned();
        self.calls.ignored().into_iter().chain(own).collect()
    }

    fn completion(&self, effort: Effort) -> Option<Vec<TokenId>> {
        let (mut trial, mut tokens) = (self.duplicate(Sharing::Trial), Vec::new());
        // Up to an input, through it, and on to the end.
        for _ in 0..3 {
            let effort = Effort { tokens: effort.tokens.saturating_sub(tokens.len()), ..effort };
            let part = match &trial.place.input {
                Some(input) => input.completion(effort)?,
                None => trial.up_to_input(trial.calls.completion(effort)?)?,
            };
            part.iter().try_for_each(|&token| trial.advance(token)).ok()?;
            tokens.extend(part);
            if trial.is_match() {
                break;
            }
        }
        Some(tokens)
    }

    fn copy(&self, sharing: Sharing) -> Box<dyn Matcher> {
        Box::new(self.duplicate(sharing))
    }

    fn bytes(&self) -> usize {
        self.calls.bytes() + self.grammars.iter().map(|(_, grammar)| grammar.bytes()).sum::<usize>()
    }
}
