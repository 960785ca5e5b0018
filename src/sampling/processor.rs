//! The one interface behind every control that edits logits.

use crate::text::TokenId;

/// Edits the logits of one sequence before each of its tokens is chosen.
///
/// A processor is cloned for each prompt, and again whenever a sequence forks (`n > 1`, beams), so
/// it owns its state. Keep it a function of the tokens alone, and output stays repeatable. After a rewind, an
/// earlier clone takes its place, and observes the tokens that were kept.
pub trait LogitsProcessor: Clone + Send + 'static {
    /// Called once, before anything else. A prompt of embeddings has no tokens.
    fn begin(&mut self, _prompt: &[u32]) {}

    /// Edits `logits`, which has one entry per token id. `f32::NEG_INFINITY` bans a token.
    fn apply(&mut self, logits: &mut [f32], history: History);

    /// Called with each token that joins the output.
    fn observe(&mut self, _token: u32) {}

    /// Judges the output after each [`observe`](Self::observe), before that token is sent.
    fn review(&self, _history: History) -> Verdict {
        Verdict::Keep
    }
}

/// What a processor makes of the output so far. Of several verdicts, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// All of it may be sent.
    #[default]
    Keep,
    /// This many of the latest tokens may yet be withdrawn, so they are not sent until the output ends or
    /// a later verdict lets them go.
    Hold(usize),
    /// Withdraws this many of the latest tokens, as far as they are unsent, and has another chosen in place of
    /// the first. The very latest is always withdrawn.
    Rewind(usize),
}

/// The token ids of a sequence so far.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    tokens: &'a [TokenId],
    prompt_len: usize,
}

impl<'a> History<'a> {
    /// A history whose first `prompt_len` tokens are the prompt.
    pub fn new(tokens: &'a [u32], prompt_len: usize) -> Self {
        Self { tokens, prompt_len: prompt_len.min(tokens.len()) }
    }

    /// The prompt and then the output.
    pub fn tokens(self) -> &'a [u32] {
        self.tokens
    }

    /// The tokens generated so far.
    pub fn output(self) -> &'a [u32] {
        &self.tokens[self.prompt_len..]
    }
}

/// A processor of any type.
pub struct Boxed(Box<dyn Erased>);

trait Erased: Send {
    fn begin(&mut self, prompt: &[TokenId]);
    fn apply(&mut self, logits: &mut [f32], history: History);
    fn observe(&mut self, token: TokenId);
    fn review(&self, history: History) -> Verdict;
    fn fork(&self) -> Boxed;
}

impl<P: LogitsProcessor> Erased for P {
    fn begin(&mut self, prompt: &[TokenId]) {
        LogitsProcessor::begin(self, prompt);
    }

    fn apply(&mut self, logits: &mut [f32], history: History) {
        LogitsProcessor::apply(self, logits, history);
    }

    fn observe(&mut self, token: TokenId) {
        LogitsProcessor::observe(self, token);
    }

    fn review(&self, history: History) -> Verdict {
        LogitsProcessor::review(self, history)
    }

    fn fork(&self) -> Boxed {
        Boxed::new(self.clone())
    }
}

impl Boxed {
    pub fn new(processor: impl LogitsProcessor) -> Self {
        Self(Box::new(processor))
    }

    pub fn begin(&mut self, prompt: &[TokenId]) {
        self.0.begin(prompt);
    }

    pub fn apply(&mut self, logits: &mut [f32], history: History) {
        self.0.apply(logits, history);
    }

    pub fn observe(&mut self, token: TokenId) {
        self.0.observe(token);
    }

    pub fn review(&self, history: History) -> Verdict {
        self.0.review(history)
    }
}

impl Clone for Boxed {
    fn clone(&self) -> Self {
        self.0.fork()
    }
}
