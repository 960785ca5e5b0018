use std::sync::Arc;

use crate::sampling::{BANNED, History, LogitsProcessor, ProcessorArgs};
use crate::text::{self, Channels, TokenId, Tokenizer};

/// Enough of a prompt's last tokens to hold the opener and the whitespace after it.
const PROMPT_TAIL: usize = 32;

/// Closes a model's reasoning once it has taken `budget` tokens.
#[derive(Clone)]
pub struct ThinkingBudget {
    budget: usize,
    tokenizer: Arc<Tokenizer>,
    state: State,
    /// The latest text, as far as it could be part of the marker that is awaited.
    recent: String,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Before,
    Thinking {
        spent: usize,
    },
    /// Outside reasoning, in a reply where any message may open it again.
    Between {
        spent: usize,
    },
    After,
}

impl ThinkingBudget {
    pub fn new(args: &mut ProcessorArgs) -> Result<Self, String> {
        let (budget, tokenizer) = (args.required("budget")?, args.tokenizer());
        let state = if has_headers(&tokenizer) { State::Between { spent: 0 } } else { State::Before };
        Ok(Self { budget, tokenizer, state, recent: String::new() })
    }

    /// The tokens that spell a start of `text`, longest first.
    fn spellings(&self, text: &str) -> impl Iterator<Item = usize> {
        let (tokenizer, text) = (&*self.tokenizer, text.as_bytes());
        (1..=text.len()).rev().flat_map(move |len| {
            let tokens = tokenizer.starting_with(&text[..len]).iter();
            tokens.take_while(move |&&token| tokenizer.bytes(token).len() == len).map(|&token| token as usize)
        })
    }

    fn force_closer(&self, logits: &mut [f32]) {
        let [_, closer] = self.tokenizer.reasoning_markers;
        // A `<` in the reasoning is no reason to spell out a marker that has a token.
        let marker = text::first_marker(closer);
        let starts_over = self.recent.len() < marker.len() && self.tokenizer.id_of(marker).is_some();
        let rest = if starts_over { closer } else { &closer[self.recent.len()..] };
        let forced =
            self.spellings(rest).find(|&token| logits.get(token).is_some_and(|&logit| logit > BANNED));
        if let Some(token) = forced {
            logits[..token].fill(BANNED);
            logits[token + 1..].fill(BANNED);
        }
    }

    /// Bans the name of the reasoning's channel, where a header is about to name one.
    fn ban_opener(&self, logits: &mut [f32]) {
        let [opener, _] = self.tokenizer.reasoning_markers;
        if self.recent == text::first_marker(opener) {
            for token in self.spellings(&opener[self.recent.len()..]) {
                logits.get_mut(token).into_iter().for_each(|logit| *logit = BANNED);
            }
        }
    }
}

fn has_headers(tokenizer: &Tokenizer) -> bool {
    tokenizer.channels.is_some_and(Channels::has_headers)
}

impl LogitsProcessor for ThinkingBudget {
    fn begin(&mut self, prompt: &[TokenId]) {
        let tail = &prompt[prompt.len().saturating_sub(PROMPT_TAIL)..];
        let tail: Vec<u8> = tail.iter().flat_map(|&token| self.tokenizer.bytes(token)).copied().collect();
        let [opener, _] = self.tokenizer.reasoning_markers;
        if tail.trim_ascii_end().ends_with(opener.trim_end().as_bytes()) {
            self.state = State::Thinking { spent: 0 };
        }
    }

    fn apply(&mut self, logits: &mut [f32], _: History) {
        match self.state {
            State::Thinking { spent } if spent >= self.budget => self.force_closer(logits),
            State::Between { spent } if spent >= self.budget => self.ban_opener(logits),
            _ => {}
        }
    }

    fn observe(&mut self, token: TokenId) {
        if self.state == State::After {
            return;
        }
        let [opener, closer] = self.tokenizer.reasoning_markers;
        let text = std::mem::take(&mut self.recent) + &String::from_utf8_lossy(self.tokenizer.bytes(token));
        (self.state, self.recent) = match self.state {
            State::Before if opener.starts_with(text.trim_start()) && text.trim_start() != opener => {
                (State::Before, text)
            }
            State::Before if text.trim_start().starts_with(opener) => {
                (State::Thinking { spent: 0 }, String::new())
            }
            State::Thinking { spent } if !text.contains(closer) => (
                State::Thinking { spent: spent + 1 },
                closer[..text::partial_marker_len(&text, closer)].to_owned(),
            ),
            State::Thinking { spent } if has_headers(&self.tokenizer) => {
                (State::Between { spent }, String::new())
            }
            State::Between { spent } if text.contains(opener) => (State::Thinking { spent }, String::new()),
            State::Between { .. } => {
                (self.state, opener[..text::partial_marker_len(&text, opener)].to_owned())
            }
            _ => (State::After, String::new()),
        };
    }
}
