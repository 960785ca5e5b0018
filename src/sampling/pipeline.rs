//! One sequence's processors, in the order that `docs/sampling.md` gives.

use std::sync::Arc;

use super::logprobs::finite_highest;
use super::nucleus::FactualNucleus;
use super::processor::Boxed;
use super::processors::{
    AllowedTokens, BadWords, Bias, Counted, KeepsBans, MinLength, Repetition, Temperature,
};
use super::sampler::Candidates;
use super::{BANNED, Filters, History, Logprobs, Penalty, SamplingError, SamplingParams, scan};
use crate::text::{TextRules, TokenId};

#[derive(Clone)]
pub struct Pipeline {
    /// Logits past the tokenizer's vocabulary are padding, which is never chosen.
    vocab_size: usize,
    alternatives: Option<usize>,
    processors: Vec<Boxed>,
    /// Absent when greedy.
    filters: Option<Filters>,
    nucleus: Option<FactualNucleus>,
}

/// A processed row, from which any number of tokens can be picked.
pub struct Distribution<'a> {
    choice: Choice<'a>,
    /// If the request asked for them. No processor moves these.
    pub logprobs: Option<Logprobs<'static>>,
}

enum Choice<'a> {
    Greedy { logits: &'a [f32], highest: f32 },
    Random(Candidates<'a>),
}

impl Pipeline {
    /// Holds only the processors that `params` calls for.
    pub fn new(params: SamplingParams, rules: &Arc<TextRules>) -> Self {
        fn when<P: super::LogitsProcessor>(is_used: bool, make: impl FnOnce() -> P) -> Option<Boxed> {
            is_used.then(|| Boxed::new(make()))
        }
        let is_greedy = params.is_greedy();
        let is_set = |penalty: Penalty| penalty != Penalty::default();
        let processors = [
            params.allowed_tokens.map(|tokens| Boxed::new(AllowedTokens::new(tokens))),
            when(!params.bad_words.is_empty(), || BadWords(params.bad_words.into())),
            when(params.min_tokens > 0, || MinLength::new(params.min_tokens, Arc::clone(rules))),
            when(!params.logit_bias.is_empty(), || Bias(params.logit_bias.into())),
            when(!params.registered.is_empty(), || KeepsBans(params.registered)),
            when(params.repetition_penalty != 1.0, || Repetition::new(params.repetition_penalty)),
            when(is_set(params.penalty), || Counted::in_output(params.penalty)),
            when(!is_greedy && params.temperature != 1.0, || Temperature(params.temperature)),
            when(is_set(params.alpha), || Counted::in_output(params.alpha)),
            when(is_set(params.alpha_source), || {
                Counted::in_prompt(params.alpha_source, params.source_tokens)
            }),
        ];
        Self {
            vocab_size: rules.tokenizer.vocab_size(),
            alternatives: params.logprobs,
            processors: processors.into_iter().flatten().collect(),
            filters: (!is_greedy).then_some(params.filters),
            nucleus: params.decay.map(|decay| FactualNucleus::new(decay, Arc::clone(rules))),
        }
    }

    pub fn begin(&mut self, prompt: &[TokenId]) {
        self.processors.iter_mut().for_each(|processor| processor.begin(prompt));
    }

    pub fn observe(&mut self, token: TokenId) {
        self.processors.iter_mut().for_each(|processor| processor.observe(token));
        if let Some(nucleus) = &mut self.nucleus {
            nucleus.observe(token);
        }
    }

    pub fn process<'a>(
        &mut self,
        logits: &'a mut [f32],
        history: History,
    ) -> Result<Distribution<'a>, SamplingError> {
        logits.get_mut(self.vocab_size..).unwrap_or_default().fill(BANNED);
        let logprobs = self.alternatives.map(|count| Logprobs::new(logits.to_vec(), count)).transpose()?;
        self.edit(logits, history);
        let highest = finite_highest(logits)?;
        let choice = match self.filters() {
            None => Choice::Greedy { logits, highest },
            Some(filters) => Choice::Random(Candidates::new(logits, highest, filters)),
        };
        Ok(Distribution { choice, logprobs })
    }

    pub(super) fn edit(&mut self, logits: &mut [f32], history: History) {
        self.processors.iter_mut().for_each(|processor| processor.apply(logits, history));
    }

    pub(super) fn filters(&self) -> Option<Filters> {
        let filters = self.filters?;
        Some(Filters {
            top_p: self.nucleus.as_ref().map_or(filters.top_p, |nucleus| nucleus.top_p(filters.top_p)),
            ..filters
        })
    }
}

impl Distribution<'_> {
    /// The token for a roll from [0, 1), which a greedy pipeline ignores.
    pub fn pick(&self, roll: f64) -> TokenId {
        match &self.choice {
            Choice::Greedy { logits, highest } => scan::at_least(logits, *highest)[0].0,
            Choice::Random(candidates) => candidates.draw(roll),
        }
    }

    /// The best tokens that are not banned, best first. Only a greedy pipeline keeps that order.
    pub fn best(&self, count: usize) -> Vec<TokenId> {
        match &self.choice {
            Choice::Greedy { logits, .. } => {
                scan::best(logits, count).into_iter().map(|(token, _)| token).collect()
            }
            Choice::Random(_) => Vec::new(),
        }
    }
}
