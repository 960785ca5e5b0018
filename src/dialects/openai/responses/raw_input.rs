//! Takes a custom tool's input out of the arguments that the model wrote it in, as they arrive.

use crate::chat::tools::Tool;
use crate::grammar::{Quotes, Unquoter};

const JSON: Quotes = Quotes { closer: "\"", has_escapes: true };

pub struct RawInput {
    /// Those of the key and the one that opens the input, as far as they are still to come.
    quotes_ahead: usize,
    input: Unquoter,
}

impl RawInput {
    pub fn new() -> Self {
        Self { quotes_ahead: Tool::QUOTES_BEFORE_INPUT, input: Unquoter::new(JSON) }
    }

    pub fn push(&mut self, arguments: &str) -> String {
        let mut text = Vec::new();
        for byte in arguments.bytes() {
            if self.quotes_ahead > 0 {
                self.quotes_ahead -= usize::from(byte == b'"');
            } else if self.input.read(&[byte], &mut text).is_none() {
                text.extend("\u{FFFD}".bytes());
                self.input = Unquoter::new(JSON);
            }
        }
        String::from_utf8_lossy(&text).into_owned()
    }
}
