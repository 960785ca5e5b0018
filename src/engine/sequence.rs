//! One growing output: its tokens, its processors and its text.

use std::sync::Arc;

use super::pages::Pages;
use super::{Finish, Output, Prompt, PromptInput};
use crate::sampling::{Distribution, History, Pipeline, SamplingError};
use crate::text::{TextRules, TokenId, Transcript};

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
        let embedded_rows = if matches!(prompt.input, PromptInput::Tokens(_)) { 0 } else { prompt_rows };
        Self {
            pages,
            pipeline,
            transcript: Transcript::new(text),
            prompt_rows,
            embedded_rows,
            max_tokens: prompt.max_tokens,
        }
    }

    pub fn generated(&self) -> usize {
        self.pages.tokens.len() - self.prompt_rows
    }

    /// Runs the pipeline on the logits of the last token.
    pub fn process<'a>(&mut self, logits: &'a mut [f32]) -> Result<Distribution<'a>, SamplingError> {
        let tokens = &self.pages.tokens[self.embedded_rows..];
        // Not before now, so that a request that only waits holds no tables of its prompt.
        if self.generated() == 0 {
            self.pipeline.begin(tokens);
        }
        self.pipeline.process(logits, History::new(tokens, self.prompt_rows - self.embedded_rows))
    }

    pub fn accept(&mut self, token: TokenId, distribution: &Distribution) -> Output {
        self.pages.tokens.push(token);
        self.pipeline.observe(token);
        let (mut text, stop) = self.transcript.push(token);
        let finish =
            stop.map(Finish::Stop).or((self.generated() == self.max_tokens).then_some(Finish::Length));
        if finish.is_some() {
            text += &self.transcript.finish();
        }
        let score = distribution.logprobs.as_ref().map(|logprobs| logprobs.score(token));
        Output { token: Some(token), score, text, finish }
    }
}
