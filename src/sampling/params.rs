//! A request's sampling settings, checked and with their defaults filled in.

use super::processor::Boxed;
use super::processors::ThinkingBudget;
use crate::grammar::Guide;
use crate::text::TokenId;

#[derive(Clone)]
pub struct SamplingParams {
    pub guide: Option<Guide>,
    /// How many alternatives to report beside each token's logprob.
    pub logprobs: Option<usize>,
    pub allowed_tokens: Option<Vec<TokenId>>,
    pub bad_words: Vec<Vec<TokenId>>,
    pub min_tokens: usize,
    pub logit_bias: Vec<(TokenId, f32)>,
    /// From the [`Registry`](super::Registry), in the order of the request.
    pub registered: Vec<Boxed>,
    pub thinking: Option<ThinkingBudget>,
    pub repetition_penalty: f32,
    pub penalty: Penalty,
    pub dry: Option<Boxed>,
    pub temperature: f32,
    pub alpha: Penalty,
    pub alpha_source: Penalty,
    /// How many of the prompt's first tokens `alpha_source` counts.
    pub source_tokens: usize,
    pub filters: Filters,
    /// Absent unless one of its own filters is on.
    pub chain: Option<Chain>,
    pub decay: Option<NucleusDecay>,
}

impl Default for SamplingParams {
    fn default() -> Self {
        Self {
            guide: None,
            logprobs: None,
            allowed_tokens: None,
            bad_words: Vec::new(),
            min_tokens: 0,
            logit_bias: Vec::new(),
            registered: Vec::new(),
            thinking: None,
            repetition_penalty: 1.0,
            penalty: Penalty::default(),
            dry: None,
            temperature: 1.0,
            alpha: Penalty::default(),
            alpha_source: Penalty::default(),
            source_tokens: usize::MAX,
            filters: Filters { min_p: 0.0, top_k: None, top_p: 1.0 },
            chain: None,
            decay: None,
        }
    }
}

impl SamplingParams {
    pub fn is_greedy(&self) -> bool {
        self.temperature < 1e-5
    }
}

/// Subtracted from a token's logit: `frequency` for each time it occurred, `presence` once.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Penalty {
    pub frequency: f32,
    pub presence: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Filters {
    pub min_p: f32,
    pub top_k: Option<usize>,
    pub top_p: f32,
}

/// Factual nucleus: `top_p` shrinks by `lambda` with each token of a sentence, down to `omega`.
#[derive(Clone, Copy)]
pub struct NucleusDecay {
    pub lambda: f32,
    pub omega: f32,
}

/// The filters that come from llama.cpp. Each is absent when it is off.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chain {
    pub top_n_sigma: Option<f32>,
    pub typical_p: Option<f32>,
    pub xtc: Option<Xtc>,
}

/// "Exclude top choices": at times, drops all the tokens that reach a threshold but the least likely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Xtc {
    pub probability: f32,
    pub threshold: f32,
}
