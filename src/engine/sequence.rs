//! One growing output: its tokens, its processors and its text.

use std::sync::Arc;

use super::pages::Pages;
use super::{Finish, Output, Prompt};
use crate::sampling::{Distribution, History, Pipeline, SamplingError};
use crate::text::{Stop, TextRules, TokenId, Transcript};

/// A clone is a fork, which shares the blocks.
#[derive(Clone)]
pub struct Sequence {
    pub pages: Pages,
    pipeline: Pipeline,
    transcript: Transcript,
    prompt_rows: usize,
    /// Leading rows that are embeddings, and whose tokens are placeholders.
    embedded_rows: usize,
    max_tokens: usize,
}

impl Sequence {
    pub fn new(prompt: &Prompt, pages: Pages, pipeline: Pipeline, text: Arc<TextRules>) -> Self {
        let prompt_rows = prompt.input.rows();
        let embedded_rows = prompt_rows - prompt.input.tokens().len();
        let transcript = Transcript::new(text);
        Self { pages, pipeline, transcript, prompt_rows, embedded_rows, max_tokens: prompt.max_tokens }
    }

    pub fn generated(&self) -> usize {
        self.pages.tokens.len() - self.prompt_rows
    }

    pub fn tokens_left(&self) -> usize {
        self.max_tokens - self.generated()
    }

    /// Why the output cannot go on, other than for a stop.
    pub fn finish(&mut self) -> Option<Finish> {
        let is_complete = self.max_tokens > 0 && self.pipeline.is_complete();
        is_complete
            .then_some(Finish::Stop(Stop::Natural))
            .or((self.tokens_left() == 0).then_some(Finish::Length))
    }

    /// Called once the prompt is read, so that a request that only waits holds no tables of it.
    pub fn begin(&mut self) {
        self.pipeline.begin(&self.pages.tokens[self.embedded_rows..]);
    }

    pub fn plain_greedy(&self) -> Option<usize> {
        self.pipeline.plain_greedy()
    }

    /// Runs the pipeline on the logits of the last token.
    pub fn process<'a>(&mut self, logits: &'a mut [f32]) -> Result<Distribution<'a>, SamplingError> {
        let history =
            History::new(&self.pages.tokens[self.embedded_rows..], self.prompt_rows - self.embedded_rows);
        self.pipeline.process(logits, history)
    }

    /// Appends `token`, or else the grammar's way out, where `token` would leave no room to finish.
    pub fn accept(
        &mut self,
        mut token: TokenId,
        distribution: &Distribution,
    ) -> Result<Output, SamplingError> {
        if !self.pipeline.admits(token) {
            token = self.process(&mut vec![0.0; distribution.width])?.pick(0.0);
        }
        self.pages.tokens.push(token);
        let may_end = self.pipeline.observe(token)?;
        let (mut text, stop) = self.transcript.push(token, may_end);
        let finish = stop.map(Finish::Stop).or_else(|| self.finish());
        if finish.is_some() {
            text += &self.transcript.finish();
        }
        let score = distribution.logprobs.as_ref().map(|logprobs| logprobs.score(token));
        Ok(Output { token: Some(token), score, text, finish })
    }

    /// Appends the token that the grammar forces, if there is one. It needs no logits, since it is
    /// the only choice whatever they are, but it passes through the pipeline like any other.
    pub fn accept_forced(&mut self, row_width: usize) -> Result<Option<Output>, SamplingError> {
        if !self.pipeline.is_forced() {
            return Ok(None);
        }
        let mut blank = vec![0.0; row_width];
        let distribution = self.process(&mut blank)?;
        self.accept(distribution.pick(0.0), &distribution).map(Some)
    }
}
