//! Splits a reply into content and calls, as its text arrives.
//!
//! The text comes from the guide that was made with this parser, so it is always well formed as far as
//! it goes. The result does not depend on where the text is cut into pieces.

mod arguments;
mod input;
mod python;

use std::sync::Arc;

use super::ToolFormat;
use super::arguments::Parameters;
use arguments::ArgumentReader;
use input::Input;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Content(String),
    CallStart {
        name: String,
    },
    /// More of the open call's arguments, as JSON.
    Arguments(String),
    CallEnd,
}

/// Where in a reply the first call may open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    AtStart,
    Anywhere,
}

#[derive(Clone)]
pub struct CallParser {
    format: &'static ToolFormat,
    opening: Opening,
    parameters: Arc<Parameters>,
    input: Input,
    state: State,
}

#[derive(Clone)]
enum State {
    /// Nothing has been given out yet.
    Start,
    Content,
    /// With the text that the name comes after.
    BeforeName(&'static str),
    Name,
    Arguments(ArgumentReader),
    Closer,
}

impl CallParser {
    pub(super) fn new(format: &'static ToolFormat, opening: Opening, parameters: Arc<Parameters>) -> Self {
        Self { format, opening, parameters, input: Input::default(), state: State::Start }
    }

    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        self.input.push(text);
        let mut pieces = Vec::new();
        while let Some(next) = self.step(&mut pieces) {
            self.state = next;
        }
        pieces.retain(
            |piece| !matches!(piece, Piece::Content(text) | Piece::Arguments(text) if text.is_empty()),
        );
        pieces
    }

    /// The content that was held back. What may be the start of an opener is content only if the reply
    /// was not `cut_short`.
    pub fn finish(&mut self, cut_short: bool) -> Vec<Piece> {
        let held = match self.state {
            State::Start | State::Content if cut_short => self.input.take_before(self.format.openers).0,
            State::Start | State::Content => self.input.take_all(),
            _ => String::new(),
        };
        (!held.is_empty()).then_some(Piece::Content(held)).into_iter().collect()
    }

    /// Reads as far as this state goes. Returns the next one, unless more text is needed first.
    fn step(&mut self, pieces: &mut Vec<Piece>) -> Option<State> {
        let (format, input) = (self.format, &mut self.input);
        // A name with no text of its own before it comes straight after the lead or the separator.
        let before_name =
            |other| State::BeforeName(if format.before_name.is_empty() { other } else { format.before_name });
        match &mut self.state {
            State::Start => {
                // Whitespace alone before a call is not content.
                let text =
                    if self.opening == Opening::Anywhere { input.text().trim_start() } else { input.text() };
                if format.openers.iter().any(|opener| text.starts_with(opener)) {
                    return Some(before_name(format.leads[0]));
                }
                format.openers.iter().all(|opener| !opener.starts_with(text)).then_some(State::Content)
            }
            State::Content if self.opening == Opening::AtStart => {
                pieces.push(Piece::Content(input.take_all()));
                None
            }
            State::Content => {
                let (content, opened) = input.take_before(format.openers);
                pieces.push(Piece::Content(content));
                opened.then(|| before_name(format.leads[0]))
            }
            State::BeforeName(text) => input.take_through(text).map(|_| State::Name),
            State::Name => {
                if format.before_name.is_empty() {
                    input.skip_whitespace();
                }
                let name = input.take(input.text().find(|character| format.ends_name(character))?);
                let reader = ArgumentReader::new(format.syntax, self.parameters.get(&name));
                pieces.push(Piece::CallStart { name });
                Some(State::Arguments(reader))
            }
            State::Arguments(reader) => {
                let mut json = String::new();
                let is_whole = reader.read(input, format.closer, &mut json);
                pieces.push(Piece::Arguments(json));
                is_whole.then_some(State::Closer)
            }
            State::Closer => {
                input.take_through(format.closer)?;
                pieces.push(Piece::CallEnd);
                Some(before_name(format.separator))
            }
        }
    }
}
