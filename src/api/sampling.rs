//! Checks the sampling fields and fills in their defaults.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeBounds;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require, within};
use super::fields::{SamplingDefaults, SamplingFields};
use crate::sampling::{Filters, Invocation, NucleusDecay, Penalty, SamplingParams, ServedVocabulary};
use crate::text::TokenId;

const MAX_BIAS: f64 = 100.0;
const MAX_BAD_WORDS: usize = 4096;
const MAX_PROCESSORS: usize = 16;

/// The field, or else its default, as an f32 within `range`.
pub fn number(param: &str, field: Option<f64>, default: f64, range: impl RangeBounds<f64>) -> Result<f32> {
    let value = within(param, field.unwrap_or(default), range)? as f32;
    require!(value.is_finite(), param, "is too large for a 32-bit float");
    Ok(value)
}

impl SamplingDefaults {
    /// The settings of a request that leaves these fields out, or else says `given`.
    fn resolve(self, given: Self) -> Result<SamplingParams> {
        let top_k = within("top_k", given.top_k.or(self.top_k).unwrap_or(0), -1..)?;
        let repetition_penalty = given.repetition_penalty.or(self.repetition_penalty);
        Ok(SamplingParams {
            temperature: number("temperature", given.temperature.or(self.temperature), 1.0, 0.0..)?,
            repetition_penalty: number(
                "repetition_penalty",
                repetition_penalty,
                1.0,
                (Excluded(0.0), Unbounded),
            )?
            .max(f32::MIN_POSITIVE),
            filters: Filters {
                min_p: number("min_p", given.min_p.or(self.min_p), 0.0, 0.0..=1.0)?,
                top_k: (top_k > 0).then_some(top_k as usize),
                top_p: number("top_p", given.top_p.or(self.top_p), 1.0, 0.0..=1.0)?,
            },
            ..SamplingParams::default()
        })
    }

    /// Says what is wrong if a request could not use these defaults.
    pub fn check(self) -> Result<(), String> {
        self.resolve(Self::default()).map(drop).map_err(|error| error.to_string())
    }
}

impl SamplingFields {
    /// The first field that would move a beam search off the model's own logprobs.
    pub(super) fn first_bias(&self) -> Option<&'static str> {
        let is_set = |field: Option<f64>| field.is_some_and(|value| value != 0.0);
        let fields = [
            ("repetition_penalty", self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)),
            ("frequency_penalty", is_set(self.frequency_penalty)),
            ("presence_penalty", is_set(self.presence_penalty)),
            ("alpha_frequency", is_set(self.alpha_frequency)),
            ("alpha_presence", is_set(self.alpha_presence)),
            ("alpha_frequency_src", is_set(self.alpha_frequency_src)),
            ("alpha_presence_src", is_set(self.alpha_presence_src)),
            ("logit_bias", self.logit_bias.as_ref().is_some_and(|bias| !bias.is_empty())),
            ("logits_processors", self.logits_processors.as_ref().is_some_and(|list| !list.is_empty())),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(super) fn lower(self, service: &Service, body: &mut Body) -> Result<SamplingParams> {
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
            logit_bias,
            allowed_token_ids,
            bad_words,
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
        let vocabulary =
            ServedVocabulary { tokenizer: &service.tokenizer, size: service.vocab_size(), eos: &service.eos };
        let (registered, unread) = (service.registry)
            .build(
                invocations(logits_processors.unwrap_or_default())?,
                xargs(vllm_xargs.unwrap_or_default())?,
                vocabulary,
            )
            .map_err(|problem| ApiError::invalid("logits_processors", problem))?;
        unread.into_iter().for_each(|key| body.ignore(format!("vllm_xargs.{key}")));
        Ok(SamplingParams {
            allowed_tokens: allowed_token_ids
                .map(|ids| service.token_ids("allowed_token_ids", ids))
                .transpose()?,
            bad_words: spellings(service, &bad_words.unwrap_or_default())?,
            logit_bias: bias(service, logit_bias.unwrap_or_default())?,
            registered,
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
            ..service.defaults.resolve(SamplingDefaults {
                temperature,
                top_p,
                top_k,
                min_p,
                repetition_penalty,
            })?
        })
    }
}

fn bias(service: &Service, entries: BTreeMap<String, f64>) -> Result<Vec<(TokenId, f32)>> {
    let id = |key: &String| {
        // Only one spelling of an id, so that none is biased twice.
        key.parse::<i64>()
            .ok()
            .filter(|id| id.to_string() == *key)
            .ok_or_else(|| ApiError::invalid("logit_bias", format!("{key:?} is not a token id")))
    };
    let tokens = service.token_ids("logit_bias", entries.keys().map(id).collect::<Result<Vec<_>>>()?)?;
    Ok(tokens
        .into_iter()
        .zip(entries.into_values().map(|bias| bias.clamp(-MAX_BIAS, MAX_BIAS) as f32))
        .collect())
}

/// Each word's tokens, as it is written and with or without a leading space.
fn spellings(service: &Service, words: &[String]) -> Result<Vec<Vec<TokenId>>> {
    require!(
        words.len() <= MAX_BAD_WORDS,
        "bad_words",
        "takes at most {MAX_BAD_WORDS} words, not {}",
        words.len()
    );
    let mut spellings = Vec::new();
    for word in words {
        require!(!word.is_empty(), "bad_words", "no word may be empty");
        let bare = Some(word.trim_start_matches(' ')).filter(|bare| !bare.is_empty()).unwrap_or(word);
        for text in [word, bare, &format!(" {bare}")] {
            spellings
                .push(service.checked_tokens("bad_words", text, || service.tokenizer.encode_piece(text))?);
        }
    }
    spellings.sort_unstable();
    spellings.dedup();
    Ok(spellings)
}

fn invocations(entries: Vec<Value>) -> Result<Vec<Invocation>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        qualname: String,
        args: Option<Vec<Value>>,
        kwargs: Option<Map<String, Value>>,
    }
    require!(
        entries.len() <= MAX_PROCESSORS,
        "logits_processors",
        "takes at most {MAX_PROCESSORS} processors"
    );
    let invocation = |entry| match entry {
        Value::String(name) => Ok(Invocation { name, ..Invocation::default() }),
        entry => match serde_json::from_value(entry) {
            Ok(Entry { qualname, args, kwargs }) => Ok(Invocation {
                name: qualname,
                args: args.unwrap_or_default(),
                kwargs: kwargs.unwrap_or_default(),
            }),
            Err(error) => Err(ApiError::invalid(
                "logits_processors",
                format!("an entry is a name or {{qualname, args, kwargs}}: {error}"),
            )),
        },
    };
    entries.into_iter().map(invocation).collect()
}

fn xargs(xargs: Map<String, Value>) -> Result<Map<String, Value>> {
    for (key, value) in &xargs {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let is_flat = items.iter().all(|item| !item.is_object() && !item.is_array());
        require!(is_flat, "vllm_xargs", "{key:?} must be a string, a number or a list of them");
    }
    Ok(xargs)
}
