//! Checks the sampling controls and fills in their defaults.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::context::Preparation;
use crate::generate::controls::SamplingControls;
use crate::generate::error::{Error, Result, number, require};
use crate::generate::loaded::SamplingDefaults;
use crate::generate::turns::SMALL_BYTES;
use crate::sampling::{Boxed, Invocation, NucleusDecay, Penalty, SamplingParams, ServedVocabulary};
use crate::text::{OnLoop, TokenId, Tokenizer};

const MAX_BIAS: f64 = 100.0;
const MAX_BAD_WORDS: usize = 4096;
const MAX_PROCESSORS: usize = 16;

impl SamplingControls {
    /// The first control that would move a beam search off the model's own logprobs.
    pub(super) fn first_edit(&self) -> Option<&'static str> {
        let is_set = |field: Option<f64>| field.is_some_and(|value| value != 0.0);
        let fields = [
            ("repetition_penalty", self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)),
            ("frequency_penalty", is_set(self.frequency_penalty)),
            ("presence_penalty", is_set(self.presence_penalty)),
            ("alpha_frequency", is_set(self.alpha_frequency)),
            ("alpha_presence", is_set(self.alpha_presence)),
            ("alpha_frequency_src", is_set(self.alpha_frequency_src)),
            ("alpha_presence_src", is_set(self.alpha_presence_src)),
            ("dry_multiplier", self.has_dry()),
            ("banned_strings", self.banned_strings.as_ref().is_some_and(|list| !list.is_empty())),
            ("on_loop", self.on_loop.is_some_and(|action| action != OnLoop::Continue)),
            ("thinking_budget", self.thinking_budget.is_some()),
            ("token_healing", self.token_healing == Some(true)),
            ("logit_bias", self.logit_bias.as_ref().is_some_and(|bias| !bias.is_empty())),
            ("logits_processors", self.logits_processors.as_ref().is_some_and(|list| !list.is_empty())),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(super) fn resolve(self, preparation: &mut Preparation) -> Result<SamplingParams> {
        let (chain, dry) = (self.chain()?, self.dry(preparation)?);
        // No `..` here: a field that is declared and not used must not compile quietly.
        let Self {
            temperature,
            top_p,
            top_k,
            min_p,
            repetition_penalty,
            frequency_penalty,
            presence_penalty,
            alpha_frequency,
            alpha_presence,
            alpha_frequency_src,
            alpha_presence_src,
            alpha_src_penalty_end_idx,
            lambda_decay,
            omega_bound,
            top_n_sigma: _,
            typical_p: _,
            xtc_probability: _,
            xtc_threshold: _,
            dry_multiplier: _,
            dry_base: _,
            dry_allowed_length: _,
            dry_penalty_last_n: _,
            dry_sequence_breakers: _,
            logit_bias,
            allowed_token_ids,
            bad_words,
            // These are for `rewinds.rs` and `healing.rs`.
            banned_strings: _,
            on_loop: _,
            thinking_budget: _,
            thinking_budget_message: _,
            token_healing: _,
            logits_processors,
            vllm_xargs,
        } = self;
        let lambda = number("lambda_decay", lambda_decay, -1.0, ..=1.0)?;
        let omega = number("omega_bound", omega_bound, 0.3, 0.0..=1.0)?;
        require!(
            allowed_token_ids.as_ref().is_none_or(|ids| !ids.is_empty()),
            "allowed_token_ids",
            "must not be empty"
        );
        let bad_words = preparation.spellings(&bad_words.unwrap_or_default())?;
        let registered = preparation
            .named_processors(logits_processors.unwrap_or_default(), vllm_xargs.unwrap_or_default())?;
        let model = preparation.model;
        Ok(SamplingParams {
            allowed_tokens: allowed_token_ids
                .map(|ids| model.token_ids("allowed_token_ids", ids))
                .transpose()?,
            bad_words,
            logit_bias: preparation.bias(logit_bias.unwrap_or_default())?,
            registered,
            chain,
            dry,
            penalty: Penalty {
                frequency: number("frequency_penalty", frequency_penalty, 0.0, -2.0..=2.0)?,
                presence: number("presence_penalty", presence_penalty, 0.0, -2.0..=2.0)?,
            },
            alpha: Penalty {
                frequency: number("alpha_frequency", alpha_frequency, 0.0, ..)?,
                presence: number("alpha_presence", alpha_presence, 0.0, ..)?,
            },
            alpha_source: Penalty {
                frequency: number("alpha_frequency_src", alpha_frequency_src, 0.0, ..)?,
                presence: number("alpha_presence_src", alpha_presence_src, 0.0, ..)?,
            },
            source_tokens: alpha_src_penalty_end_idx
                .filter(|&end| end > 0)
                .map_or(usize::MAX, |end| end as usize),
            decay: (lambda > 0.0).then_some(NucleusDecay { lambda, omega }),
            ..model.defaults.resolve(SamplingDefaults {
                temperature,
                top_p,
                top_k,
                min_p,
                repetition_penalty,
            })?
        })
    }
}

impl Preparation<'_> {
    fn bias(&self, entries: BTreeMap<TokenId, f64>) -> Result<Vec<(TokenId, f32)>> {
        let tokens = self.model.token_ids("logit_bias", entries.keys().copied())?;
        let biases = entries
            .into_values()
            .map(|bias| number("logit_bias", Some(bias.clamp(-MAX_BIAS, MAX_BIAS)), 0.0, ..));
        tokens.into_iter().zip(biases).map(|(token, bias)| Ok((token, bias?))).collect()
    }

    /// Each word's tokens, as it is written and with or without a leading space.
    fn spellings(&mut self, words: &[String]) -> Result<Vec<Vec<TokenId>>> {
        let count = words.len();
        require!(count <= MAX_BAD_WORDS, "bad_words", "takes at most {MAX_BAD_WORDS} words, not {count}");
        require!(words.iter().all(|word| !word.is_empty()), "bad_words", "no word may be empty");
        let bytes = words.iter().map(String::len).sum();
        if bytes > SMALL_BYTES {
            self.ticket.wait_to_compile(bytes)?;
        }
        let mut spellings = Vec::new();
        for word in words {
            let bare = Some(word.trim_start_matches(' ')).filter(|bare| !bare.is_empty()).unwrap_or(word);
            for text in BTreeSet::from([word, bare, &format!(" {bare}")]) {
                spellings.push(self.tokenize("bad_words".into(), text, Tokenizer::encode_piece)?);
            }
        }
        spellings.sort_unstable();
        spellings.dedup();
        self.ticket.hold(spellings.iter().map(|tokens| size_of_val(tokens.as_slice())).sum())?;
        Ok(spellings)
    }

    fn named_processors(&mut self, names: Vec<Invocation>, xargs: Map<String, Value>) -> Result<Vec<Boxed>> {
        require!(
            names.len() <= MAX_PROCESSORS,
            "logits_processors",
            "takes at most {MAX_PROCESSORS} processors"
        );
        for (key, value) in &xargs {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let is_flat = items.iter().all(|item| !item.is_object() && !item.is_array());
            require!(is_flat, "vllm_xargs", "{key:?} must be a string, a number or a list of them");
        }
        let model = self.model;
        let vocabulary =
            ServedVocabulary { tokenizer: &model.tokenizer, size: model.vocab_size(), eos: &model.eos };
        let built = self.server.registry.build(names, xargs, vocabulary);
        let (processors, unread) = built.map_err(|problem| Error::invalid("logits_processors", problem))?;
        unread.into_iter().for_each(|key| self.ignore(format!("vllm_xargs.{key}")));
        Ok(processors)
    }
}
