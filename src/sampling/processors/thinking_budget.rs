use std::sync::Arc;

use crate::sampling::{BANNED, History, LogitsProcessor, ProcessorArgs};
use crate::text::{self, Channels, TokenId, Tokenizer, Utf8Decoder};

/// Enough of a prompt's last tokens to hold the opener and the whitespace after it.
const PROMPT_TAIL: usize = 32;

/// Closes a model's reasoning once it has taken `budget` tokens. It lets the model finish its character, writes
/// the closing sentence, and then the closer.
#[derive(Clone)]
pub struct ThinkingBudget {
    budget: Option<usize>,
    spent: usize,
    /// The length of the output at which reasoning is closed, whatever is left of the budget.
    deadline: Option<usize>,
    observed: usize,
    tokenizer: Arc<Tokenizer>,
    state: State,
    /// The latest text, as far as it could be part of the marker that is awaited.
    recent: String,
    /// Reads the model's own reasoning.
    decoder: Utf8Decoder,
    sentence: Arc<str>,
    /// What is left to write of the sentence, with the space that may have to come before it.
    unsaid: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Before,
    Thinking,
    /// Outside reasoning, in a reply that may open it again.
    Between,
    After,
}

impl ThinkingBudget {
    pub fn from_args(args: &mut ProcessorArgs) -> Result<Self, String> {
        Ok(Self::new(args.tokenizer(), Some(args.required("budget")?), "", false))
    }

    /// `is_open` says that the prompt ends inside reasoning. That is also seen from an opener at its very end.
    pub fn new(tokenizer: Arc<Tokenizer>, budget: Option<usize>, sentence: &str, is_open: bool) -> Self {
        let closed = if has_headers(&tokenizer) { State::Between } else { State::Before };
        Self {
            budget,
            spent: 0,
            deadline: None,
            observed: 0,
            tokenizer,
            state: if is_open { State::Thinking } else { closed },
            recent: String::new(),
            decoder: Utf8Decoder::default(),
            sentence: sentence.into(),
            unsaid: sentence.into(),
        }
    }

    /// Closes the reasoning once the output has this many tokens.
    pub fn close_at(&mut self, tokens: usize) {
        self.deadline = Some(tokens);
    }

    pub fn has_limit(&self) -> bool {
        self.budget.is_some() || self.deadline.is_some()
    }

    /// Whether the reasoning has begun and has not been closed.
    pub fn is_open(&self) -> bool {
        self.state == State::Thinking
    }

    /// Whether the model is reasoning, and is not being stopped.
    pub fn is_thinking(&self) -> bool {
        self.state == State::Thinking && !self.is_spent()
    }

    fn is_spent(&self) -> bool {
        self.budget.is_some_and(|budget| self.spent >= budget)
            || self.deadline.is_some_and(|deadline| self.observed >= deadline)
    }

    /// The tokens that spell a start of `text`, longest first.
    fn spellings(&self, text: &[u8]) -> impl Iterator<Item = TokenId> {
        (1..=text.len()).rev().flat_map(move |len| self.tokenizer.spelled(&text[..len]))
    }

    fn close(&self, logits: &mut [f32]) {
        let is_allowed = |&token: &TokenId| logits.get(token as usize).is_some_and(|&logit| logit > BANNED);
        let [_, closer] = self.tokenizer.reasoning_markers;
        let marker = text::first_marker(closer);
        let has_begun_closer = self.recent.len() >= marker.len();
        // A `<` in the reasoning is no reason to spell out a marker that has a token.
        let starts_over = !has_begun_closer && self.tokenizer.id_of(marker).is_some();
        let rest = if starts_over { closer } else { &closer[self.recent.len()..] };

        let kept = if self.decoder.is_unfinished() {
            let goes_on = |bytes: &[u8]| !bytes.is_empty() && bytes.iter().all(|byte| byte >> 6 == 0b10);
            Vec::from_iter(
                self.tokenizer.ids().filter(|&it| goes_on(self.tokenizer.bytes(it)) && is_allowed(&it)),
            )
        } else {
            let words = self.spellings(if has_begun_closer { &[] } else { &self.unsaid });
            let words = words.filter(|&token| !self.tokenizer.is_special(token));
            Vec::from_iter(words.chain(self.spellings(rest.as_bytes())).find(is_allowed))
        };
        let kept = Vec::from_iter(kept.into_iter().map(|token| (token as usize, logits[token as usize])));
        if !kept.is_empty() {
            logits.fill(BANNED);
            kept.into_iter().for_each(|(token, logit)| logits[token] = logit);
        }
    }

    /// Bans the opener's token, or the name of the reasoning's channel where a header is about to name one.
    fn ban_opener(&self, logits: &mut [f32]) {
        let [opener, _] = self.tokenizer.reasoning_markers;
        let marker = text::first_marker(opener);
        let banned = match has_headers(&self.tokenizer) {
            true if self.recent == marker => {
                Vec::from_iter(self.spellings(&opener.as_bytes()[marker.len()..]))
            }
            true => Vec::new(),
            false => Vec::from_iter(self.tokenizer.id_of(marker)),
        };
        for token in banned {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = BANNED);
        }
    }

    fn note_thought(&mut self, bytes: &[u8]) {
        if self.is_spent() && !self.decoder.is_unfinished() {
            self.unsaid = self.unsaid.strip_prefix(bytes).unwrap_or_default().to_vec();
        } else if let Some(last) = self.decoder.push(bytes).chars().last() {
            let needs_space =
                !last.is_whitespace() && self.sentence.starts_with(|it: char| !it.is_whitespace());
            self.unsaid = [if needs_space { " " } else { "" }, &self.sentence].concat().into();
        }
        self.spent += 1;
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
            self.state = State::Thinking;
        }
    }

    fn apply(&mut self, logits: &mut [f32], _: History) {
        match self.state {
            State::Thinking if self.is_spent() => self.close(logits),
            State::Between if self.is_spent() => self.ban_opener(logits),
            _ => {}
        }
    }

    fn observe(&mut self, token: TokenId) {
        if self.state == State::After {
            return;
        }
        let tokenizer = Arc::clone(&self.tokenizer);
        let ([opener, closer], bytes) = (tokenizer.reasoning_markers, tokenizer.bytes(token));
        let text = std::mem::take(&mut self.recent) + &String::from_utf8_lossy(bytes);
        let begun = |marker: &str| marker[..text::partial_marker_len(&text, marker)].to_owned();
        (self.state, self.recent) = match self.state {
            State::Before if opener.starts_with(text.trim_start()) && text.trim_start() != opener => {
                (State::Before, text.trim_start().to_owned())
            }
            State::Before if text.trim_start().starts_with(opener) => (State::Thinking, String::new()),
            State::Thinking if !text.contains(closer) => {
                self.note_thought(bytes);
                (State::Thinking, begun(closer))
            }
            State::Between if text.contains(opener) => (State::Thinking, String::new()),
            _ if tokenizer.channels.is_some() => (State::Between, begun(opener)),
            _ => (State::After, String::new()),
        };
        self.observed += 1;
    }
}
