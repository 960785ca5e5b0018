//! One sequence's processors, in the order that `docs/sampling.md` gives.

use std::sync::Arc;

use super::chain::Shortlist;
use super::logprobs::finite_highest;
use super::nucleus::FactualNucleus;
use super::params::Chain;
use super::processor::Boxed;
use super::processors::{
    AllowedTokens, BadWords, Bias, Counted, KeepsBans, MinLength, Repetition, Temperature, ThinkingBudget,
};
use super::sampler::Candidates;
use super::{
    BANNED, Detour, Filters, Healing, History, LogitsProcessor, Logprobs, Penalty, SamplingError,
    SamplingParams, Verdict, ban_padding, scan,
};
use crate::grammar::Guide;
use crate::text::{TextRules, TokenId};

#[derive(Clone)]
pub struct Pipeline {
    /// The tokenizer's.
    vocab_size: usize,
    guide: Option<Guide>,
    alternatives: Option<usize>,
    /// The processors before the minimum length, which a guide may waive, and those after it.
    bans: Vec<Boxed>,
    minimum: Option<Boxed>,
    edits: Vec<Boxed>,
    /// 0 when greedy.
    temperature: f32,
    /// Absent when greedy, unless there is a chain.
    filters: Option<Filters>,
    chain: Option<Chain>,
    nucleus: Option<FactualNucleus>,
    pub thinking: Option<ThinkingBudget>,
    /// For the next token alone.
    pub detour: Detour,
    healing: Option<Healing>,
    /// Whether it has processors from outside, which may ask for a rewind.
    pub may_rewind: bool,
}

/// A processed row, from which any number of tokens can be picked.
pub struct Distribution<'a> {
    choice: Choice<'a>,
    /// The length of the row.
    pub width: usize,
    /// If the request asked for them. No processor moves these.
    pub logprobs: Option<Logprobs<'static>>,
}

enum Choice<'a> {
    Greedy {
        logits: &'a [f32],
        highest: f32,
    },
    Random(Candidates<'a>),
    Chained(Shortlist),
    /// By the device, which kept the logits.
    Made(TokenId),
}

impl Pipeline {
    /// Holds only the processors that `params` calls for.
    pub fn new(params: SamplingParams, rules: &Arc<TextRules>) -> Self {
        fn when<P: LogitsProcessor>(is_used: bool, make: impl FnOnce() -> P) -> Option<Boxed> {
            is_used.then(|| Boxed::new(make()))
        }
        let (is_greedy, may_rewind) = (params.is_greedy(), !params.registered.is_empty());
        let is_set = |penalty: Penalty| penalty != Penalty::default();
        let bans = [
            params.allowed_tokens.map(|tokens| Boxed::new(AllowedTokens::new(tokens))),
            when(!params.bad_words.is_empty(), || BadWords::new(params.bad_words)),
        ];
        let edits = [
            when(!params.logit_bias.is_empty(), || Bias(params.logit_bias.into())),
            when(!params.registered.is_empty(), || KeepsBans(params.registered)),
            when(params.repetition_penalty != 1.0, || Repetition::new(params.repetition_penalty)),
            when(is_set(params.penalty), || Counted::in_output(params.penalty)),
            params.dry,
            when(!is_greedy && params.temperature != 1.0, || Temperature(params.temperature)),
            when(is_set(params.alpha), || Counted::in_output(params.alpha)),
            when(is_set(params.alpha_source), || {
                Counted::in_prompt(params.alpha_source, params.source_tokens)
            }),
        ];
        Self {
            vocab_size: rules.tokenizer.vocab_size(),
            alternatives: params.logprobs,
            guide: params.guide,
            bans: bans.into_iter().flatten().collect(),
            minimum: when(params.min_tokens > 0, || MinLength::new(params.min_tokens, Arc::clone(rules))),
            edits: edits.into_iter().flatten().collect(),
            temperature: if is_greedy { 0.0 } else { params.temperature },
            filters: (!is_greedy || params.chain.is_some()).then_some(params.filters),
            chain: params.chain,
            nucleus: params.decay.map(|decay| FactualNucleus::new(decay, Arc::clone(rules))),
            thinking: params.thinking,
            detour: Detour::default(),
            healing: None,
            may_rewind,
        }
    }

    fn processors(&mut self, with_minimum: bool) -> impl Iterator<Item = &mut Boxed> {
        self.bans.iter_mut().chain(self.minimum.as_mut().filter(|_| with_minimum)).chain(&mut self.edits)
    }

    pub fn begin(&mut self, prompt: &[TokenId]) {
        self.processors(true).for_each(|processor| processor.begin(prompt));
        self.thinking.iter_mut().for_each(|thinking| thinking.begin(prompt));
    }

    /// Makes the output start with the text of these tokens, which were taken off the prompt.
    pub fn heal(&mut self, rules: &Arc<TextRules>, tokens: &[TokenId]) {
        self.healing = Healing::new(rules, tokens);
    }

    pub fn healing(&self) -> Option<&Healing> {
        self.healing.as_ref()
    }

    /// Takes the token in place of [`Self::observe`], if it only gives the prompt back one of its own.
    pub fn restore(&mut self, token: TokenId) -> bool {
        let Some(healing) = self.healing.take_if(|healing| healing.tokens()[0] == token) else {
            return false;
        };
        (self.healing, self.detour) = (healing.rest(), Detour::default());
        true
    }

    /// Returns whether the grammar would have let the output end before this token.
    pub fn observe(&mut self, token: TokenId) -> Result<bool, SamplingError> {
        let healing = self.healing.take();
        self.detour = Detour::default();
        self.thinking.iter_mut().for_each(|thinking| thinking.observe(token));
        self.processors(true).for_each(|processor| processor.observe(token));
        if let Some(nucleus) = &mut self.nucleus {
            nucleus.observe(token);
        }
        let Some(guide) = &mut self.guide else { return Ok(true) };
        let was_match = guide.is_match()?;
        guide.accept(healing.and_then(|healing| healing.new_part(token)).unwrap_or(token))?;
        Ok(was_match)
    }

    pub fn review(&self, history: History) -> Verdict {
        self.edits.iter().map(|processor| processor.review(history)).max().unwrap_or_default()
    }

    /// Whether a grammar constrains the output.
    pub fn is_constrained(&self) -> bool {
        self.guide.is_some()
    }

    /// See [`Guide::is_midway`].
    pub fn is_midway(&mut self) -> bool {
        self.guide.as_mut().is_some_and(Guide::is_midway)
    }

    /// Whether the grammar leaves one token, whatever the logits.
    pub fn is_forced(&mut self) -> bool {
        self.healing.is_none() && self.guide.as_mut().is_some_and(|guide| guide.forced().is_some())
    }

    /// See [`Guide::admits`].
    pub fn admits(&mut self, token: TokenId) -> bool {
        let shown = self
            .healing
            .as_ref()
            .map_or(Some(token), |healing| healing.new_part(token).filter(|_| token != healing.tokens()[0]));
        self.guide.as_mut().zip(shown).is_none_or(|(guide, token)| guide.admits(token))
    }

    /// Whether the grammar has nothing more to allow.
    pub fn is_complete(&mut self) -> bool {
        self.guide.as_mut().is_some_and(Guide::is_complete)
    }

    /// If nothing matters but which logit is highest: how many of them are tokens.
    pub fn plain_greedy(&self) -> Option<usize> {
        let Self {
            vocab_size,
            guide,
            alternatives,
            bans,
            minimum,
            edits,
            temperature: _,
            filters,
            chain: _,
            nucleus: _,
            thinking,
            detour,
            healing,
            may_rewind: _,
        } = self;
        let has_processors = !bans.is_empty() || minimum.is_some() || !edits.is_empty();
        let is_steered = thinking.as_ref().is_some_and(ThinkingBudget::has_limit)
            || !detour.is_empty()
            || healing.is_some();
        (guide.is_none() && !is_steered && alternatives.is_none() && filters.is_none() && !has_processors)
            .then_some(*vocab_size)
    }

    pub fn process<'a>(
        &mut self,
        logits: &'a mut [f32],
        history: History,
    ) -> Result<Distribution<'a>, SamplingError> {
        ban_padding(logits, self.vocab_size);
        let mut chain = self.chain;
        if let Some(healing) = &self.healing {
            healing.mask(logits, self.guide.as_mut().map(Guide::allowed).transpose()?.as_ref());
            // XTC would drop the token that heals the word, and leave the one that cuts it.
            chain.iter_mut().for_each(|chain| chain.xtc = None);
        } else if let Some(guide) = &mut self.guide {
            let allowed = guide.allowed()?;
            guide.favor_answer(logits, &allowed, self.temperature);
            guide.favor_closer(logits, self.temperature);
            scan::mask(logits, allowed.words());
            // These two would turn a likely answer, or a call's argument, into a wrong one.
            let has_xtc = chain.as_ref().is_some_and(|chain| chain.xtc.is_some());
            if (has_xtc || !self.detour.penalized.is_empty()) && !guide.is_free_text(&allowed) {
                chain.iter_mut().for_each(|chain| chain.xtc = None);
                self.detour.penalized.clear();
            }
        }
        let width = logits.len();
        let logprobs = self.alternatives.map(|count| Logprobs::new(logits.to_vec(), count)).transpose()?;
        self.edit(logits, history);
        let highest = finite_highest(logits)?;
        let choice = match (self.filters(), chain) {
            (None, _) => Choice::Greedy { logits, highest },
            (Some(filters), None) => Choice::Random(Candidates::new(logits, highest, filters)),
            (Some(filters), Some(chain)) => {
                Choice::Chained(chain.shortlist(logits, highest, filters, self.temperature))
            }
        };
        Ok(Distribution { choice, width, logprobs })
    }

    pub(super) fn edit(&mut self, logits: &mut [f32], history: History) {
        let with_minimum = !self.guide.as_ref().is_some_and(Guide::waives_minimum);
        let own =
            self.healing.as_ref().map(|healing| healing.tokens()[0] as usize).map(|own| (own, logits[own]));
        self.detour.lower(logits);
        self.processors(with_minimum).for_each(|processor| processor.apply(logits, history));
        self.thinking.iter_mut().for_each(|thinking| thinking.apply(logits, history));
        // Bans are for the output, and this token is the prompt's.
        if let Some((own, logit)) = own.filter(|&(own, _)| logits[own] == BANNED) {
            logits[own] = if self.temperature > 0.0 { logit / self.temperature } else { logit };
        }
        self.detour.avoid(logits);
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
    /// For a [plain greedy](Pipeline::plain_greedy) pipeline, from a row's best token and its logit.
    pub fn of_best(token: TokenId, logit: f32) -> Result<Self, SamplingError> {
        finite_highest(&[logit])?;
        Ok(Self { choice: Choice::Made(token), width: 0, logprobs: None })
    }

    /// The token for a roll from [0, 1). A greedy pipeline needs it only for XTC.
    pub fn pick(&self, roll: f64) -> TokenId {
        match &self.choice {
            Choice::Greedy { logits, highest } => scan::at_least(logits, *highest)[0].0,
            Choice::Random(candidates) => candidates.draw(roll),
            Choice::Chained(shortlist) => shortlist.draw(roll),
            Choice::Made(token) => *token,
        }
    }

    /// The best tokens that are not banned, best first. Only a greedy pipeline keeps that order.
    pub fn best(&self, count: usize) -> Vec<TokenId> {
        match &self.choice {
            Choice::Greedy { logits, .. } => {
                scan::best(logits, count).into_iter().map(|(token, _)| token).collect()
            }
            Choice::Random(_) | Choice::Chained(_) | Choice::Made(_) => Vec::new(),
        }
    }
}
