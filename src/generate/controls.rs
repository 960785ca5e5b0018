//! The decoding controls, declared once.
//!
//! Every dialect takes them under these names, so they carry their own `Deserialize`. A field's
//! comment is also its description in `/openapi.json`, the playground and `sconce run --help`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::json::OneOrMany;
use crate::sampling::Invocation;
use crate::text::OnLoop;

/// The controls that edit the logits and pick the token. `None` leaves a control at its default.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SamplingControls {
    /// Divides the logits; 0 is greedy. The default is the model's, or 1.
    pub temperature: Option<f64>,
    /// Keeps the likeliest tokens, up to this much probability in all.
    pub top_p: Option<f64>,
    /// Keeps this many of the likeliest tokens; 0 keeps all.
    pub top_k: Option<i64>,
    /// Drops tokens that are less likely than this share of the likeliest.
    pub min_p: Option<f64>,
    /// Above 1, discourages tokens that are in the prompt or the output.
    pub repetition_penalty: Option<f64>,
    /// Taken off a token's logit for each time that it is in the output; -2 to 2.
    pub frequency_penalty: Option<f64>,
    /// Taken off a token's logit once if it is in the output; -2 to 2.
    pub presence_penalty: Option<f64>,
    /// Like the frequency penalty, but after the temperature and with no bounds.
    pub alpha_frequency: Option<f64>,
    /// Like the presence penalty, but after the temperature and with no bounds.
    pub alpha_presence: Option<f64>,
    /// Taken off a logit, after the temperature, for each time that the token is in the prompt.
    pub alpha_frequency_src: Option<f64>,
    /// Taken off a logit, after the temperature, once if the token is in the prompt.
    pub alpha_presence_src: Option<f64>,
    /// The penalties on prompt tokens count only this many from the start; -1 counts all.
    pub alpha_src_penalty_end_idx: Option<i64>,
    /// Shrinks top-p by this factor with each token of a sentence; 0 is off.
    pub lambda_decay: Option<f64>,
    /// The least that a decaying top-p shrinks to; 0.3 by default.
    pub omega_bound: Option<f64>,
    /// Keeps tokens whose logit is within this many standard deviations of the highest; 0 or less is off.
    pub top_n_sigma: Option<f64>,
    /// Keeps the tokens whose surprisal is nearest the entropy, up to this much probability; 1 is off.
    pub typical_p: Option<f64>,
    /// How often to drop the likeliest tokens of free text, all but the last that reaches xtc_threshold; 0 is off.
    pub xtc_probability: Option<f64>,
    /// The probability from which XTC may drop a token; 0.1 by default, and above 0.5 is off.
    pub xtc_threshold: Option<f64>,
    /// Taken off the logit of a token that would extend a repeat; 0 is off, and 0.8 is usual.
    pub dry_multiplier: Option<f64>,
    /// That penalty grows by this factor with each further token of the repeat; 1.75 by default.
    pub dry_base: Option<f64>,
    /// Repeats of up to this many tokens are free; 2 by default.
    pub dry_allowed_length: Option<i64>,
    /// Searches only this many of the latest tokens for repeats; -1 searches all, and 0 is off.
    pub dry_penalty_last_n: Option<i64>,
    /// Strings that a repeat does not reach back past; by default a newline, a colon, a quote and a star.
    pub dry_sequence_breakers: Option<Vec<String>>,
    /// Token ids, each with a number from -100 to 100 to add to its logit.
    #[serde(default, deserialize_with = "token_keys")]
    #[schemars(with = "Option<BTreeMap<String, f64>>", !default)]
    pub logit_bias: Option<BTreeMap<u32, f64>>,
    /// Bans all other tokens, the end token too.
    pub allowed_token_ids: Option<Vec<u32>>,
    /// Words that may not be written, with or without a leading space.
    pub bad_words: Option<Vec<String>>,
    /// Phrases that never appear, in any letter case. The model goes back to where one began, and chooses again.
    pub banned_strings: Option<Vec<String>>,
    /// What to do when the output keeps repeating a passage: continue, stop, or rewind and take another way.
    #[schemars(with = "Option<String>", extend("enum" = ["continue", "stop", "rewind", null]))]
    pub on_loop: Option<OnLoop>,
    /// Closes the model's reasoning after this many tokens of it.
    pub thinking_budget: Option<i64>,
    /// A sentence to end the reasoning with, when it is closed early.
    pub thinking_budget_message: Option<String>,
    /// Goes on from a prompt that ends inside a word as if the word had been tokenized whole.
    pub token_healing: Option<bool>,
    /// Compiled-in processors, such as dry or no_repeat_ngram: a name, or {"qualname", "args", "kwargs"}.
    #[serde(default, deserialize_with = "invocations")]
    #[schemars(with = "Option<Vec<Value>>", !default)]
    pub(crate) logits_processors: Option<Vec<Invocation>>,
    /// Further arguments for those processors, by name.
    pub(crate) vllm_xargs: Option<Map<String, Value>>,
}

/// The controls for how many choices are written and where they end. `None` leaves a control at its default.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OutputControls {
    /// How many choices to write for each prompt, or the width of a beam search; 1 to 128.
    pub n: Option<i64>,
    /// Makes sampling repeatable; -1 is random. Send a reply's seed to get that reply again.
    pub seed: Option<i64>,
    /// Searches for the n likeliest texts in place of sampling. It cannot be streamed.
    pub use_beam_search: Option<bool>,
    /// A beam's summed logprob is divided by its length to this power.
    pub length_penalty: Option<f64>,
    /// The most tokens to write.
    pub max_tokens: Option<i64>,
    /// Bans every ending until this many tokens are written.
    pub min_tokens: Option<i64>,
    /// Keeps only this many of the prompt's last tokens; -1 keeps what fits.
    pub truncate_prompt_tokens: Option<i64>,
    /// Strings that end the output, and are left out of it.
    #[serde(default, deserialize_with = "one_or_many")]
    #[schemars(with = "Option<Vec<String>>", extend("type" = ["array", "string", "null"]), !default)]
    pub stop: Option<Vec<String>>,
    /// Further tokens that end the output.
    pub stop_token_ids: Option<Vec<u32>>,
    /// Keeps the stop string or stop token in the text.
    pub include_stop_str_in_output: Option<bool>,
    /// Goes on past the end token.
    pub ignore_eos: Option<bool>,
    /// Leaves special tokens out of the text; true by default.
    pub skip_special_tokens: Option<bool>,
}

fn one_or_many<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(OneOrMany::list(Option::deserialize(field)?)))
}

/// An id has only one spelling, so that no token is biased twice.
fn token_keys<'de, D: Deserializer<'de>>(field: D) -> Result<Option<BTreeMap<u32, f64>>, D::Error> {
    let entry = |(key, bias): (String, f64)| match key.parse::<u32>() {
        Ok(id) if id.to_string() == key => Ok((id, bias)),
        _ => Err(Error::custom(format_args!("{key:?} is not a token id"))),
    };
    BTreeMap::deserialize(field)?.into_iter().map(entry).collect::<Result<_, _>>().map(Some)
}

fn invocations<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Vec<Invocation>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        qualname: String,
        args: Option<Vec<Value>>,
        kwargs: Option<Map<String, Value>>,
    }
    let invocation = |entry| match entry {
        Value::String(name) => Ok(Invocation { name, ..Invocation::default() }),
        entry => match Entry::deserialize(entry) {
            Ok(Entry { qualname, args, kwargs }) => Ok(Invocation {
                name: qualname,
                args: args.unwrap_or_default(),
                kwargs: kwargs.unwrap_or_default(),
            }),
            Err(error) => {
                Err(Error::custom(format_args!("an entry is a name or {{qualname, args, kwargs}}: {error}")))
            }
        },
    };
    Vec::deserialize(field)?.into_iter().map(invocation).collect::<Result<_, _>>().map(Some)
}
