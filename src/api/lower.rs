//! Lowers the fields that the generating routes share to one checked engine request.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require, within};
use super::fields::{DeliveryFields, ForeignFields, GenerationFields, REFUSED_FIELDS, SamplingFields};
use super::guidance;
use super::labels::Labels;
use super::prompts::Lengths;
use super::reply::{Delivery, Streaming};
use super::sampling::number;
use super::tools::Offer;
use super::transfer::Transfer;
use crate::chat::Thinking;
use crate::engine::{PromptInput, Request, Search};
use crate::json::OneOrMany;
use crate::sampling::{Pipeline, SamplingParams};
use crate::text::{StopStrings, TextRules, TokenId};

/// Every chunk of a stream repeats the id.
const MAX_ID_BYTES: usize = 2048;
const MAX_CHOICES: i64 = 128;
const MAX_STOP_STRINGS: usize = 32;
const MAX_STOP_BYTES: usize = 64 << 10;
const MAX_PROMPT_ENTRIES: usize = 1 << 20;
const MAX_SALT_CHARACTERS: usize = 1024;

/// What a route has made of its own fields.
#[derive(Default)]
pub struct Route {
    pub prompts: Vec<PromptInput>,
    /// The field to name when a prompt is too long.
    pub prompt_param: &'static str,
    /// Whether a request with no `max_tokens` runs to the end of the context.
    pub is_open_ended: bool,
    /// A route's own limit, which overrides `max_tokens`.
    pub max_completion_tokens: Option<i64>,
    /// Alternatives to report beside each generated token.
    pub logprobs: Option<usize>,
    pub echo: bool,
    /// Tokens that end the text as EOS does, besides the model's.
    pub eos: Vec<TokenId>,
    pub thinking: Thinking,
    pub tools: Option<Offer>,
}

pub fn lower(service: &Service, body: &mut Body, route: Route) -> Result<(Request, Delivery)> {
    // No `..` in these: a field that is declared and not used must not compile quietly.
    let GenerationFields {
        n,
        seed,
        use_beam_search,
        length_penalty,
        max_tokens,
        max_new_tokens,
        min_tokens,
        min_new_tokens,
        truncate_prompt_tokens,
        stop,
        stop_token_ids,
        include_stop_str_in_output,
        ignore_eos,
        skip_special_tokens,
        prompt_logprobs,
        return_tokens_as_token_ids,
        return_token_ids,
    } = body.read()?;
    let DeliveryFields { stream, stream_options, priority, request_id, cache_salt } = body.read()?;
    let sampling: SamplingFields = body.read()?;
    let id = body.request_id.take().or(request_id);
    let id = id.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
    require!(
        id.len() <= MAX_ID_BYTES,
        "request_id",
        "has {} bytes, and the limit is {MAX_ID_BYTES}",
        id.len()
    );

    let choices = within("n", n.unwrap_or(1), 1..=MAX_CHOICES)? as usize;
    service.limits.check_choices(route.prompts.len(), choices)?;
    refuse_foreign(body, choices)?;
    let is_streamed = stream.unwrap_or(false);
    require!(is_streamed || stream_options.is_none(), "stream_options", "needs `stream`");
    let salt_len = cache_salt.as_ref().map_or(1, |salt| salt.chars().count());
    require!(
        (1..=MAX_SALT_CHARACTERS).contains(&salt_len),
        "cache_salt",
        "must have 1 to {MAX_SALT_CHARACTERS} characters"
    );
    let has_embeddings = route.prompts.iter().any(|prompt| matches!(prompt, PromptInput::Embeddings { .. }));
    let prompt_logprobs =
        prompt_logprobs.map(|count| service.alternatives("prompt_logprobs", count)).transpose()?;
    require!(
        !is_streamed || prompt_logprobs.unwrap_or(0) == 0,
        "prompt_logprobs",
        "cannot be above 0 with `stream`"
    );
    require!(
        !has_embeddings || prompt_logprobs.is_none(),
        "prompt_logprobs",
        "cannot be used with `prompt_embeds`"
    );

    let transfer = Transfer::read(service, body, cache_salt.as_deref())?;
    // For a prefill, a router sets `max_tokens` to 1 and leaves the fields that it does not know.
    let max_new_tokens = max_new_tokens.filter(|_| !transfer.is_prefill || max_tokens.is_none());
    let [min_tokens, min_new_tokens] = [min_tokens, min_new_tokens]
        .map(|least| least.map(|least| if transfer.is_prefill { least.min(1) } else { least }));
    let min_new_tokens = min_new_tokens.filter(|_| !transfer.is_prefill || min_tokens.is_none());
    let max_tokens = aliased(("max_tokens", max_tokens), ("max_new_tokens", max_new_tokens))?;
    let max_tokens = route.max_completion_tokens.map(|limit| ("max_completion_tokens", limit)).or(max_tokens);
    let length_penalty = number("length_penalty", length_penalty, 1.0, ..)?;
    let search = if use_beam_search == Some(true) {
        let conflict = is_streamed
            .then_some("stream")
            .or(has_embeddings.then_some("prompt_embeds"))
            .or(sampling.first_bias());
        if let Some(param) = conflict {
            return Err(ApiError::invalid(param, "cannot be used with `use_beam_search`"));
        }
        Search::Beam {
            width: choices,
            length_penalty,
            is_open_ended: route.is_open_ended && max_tokens.is_none(),
        }
    } else {
        if length_penalty != 1.0 {
            body.ignore("length_penalty");
        }
        Search::Sample { choices, seed: seed.filter(|&seed| seed != -1) }
    };

    let lengths = Lengths {
        max_tokens,
        min_tokens: aliased(("min_tokens", min_tokens), ("min_new_tokens", min_new_tokens))?,
        truncate: truncate_prompt_tokens,
        search,
    };
    let prompts = lengths.fit(service, &route)?;

    let mut text = TextRules {
        skip_special_tokens: skip_special_tokens.unwrap_or(true),
        ignore_eos: ignore_eos.unwrap_or(false),
        stop_tokens: service
            .token_ids("stop_token_ids", BTreeSet::from_iter(stop_token_ids.unwrap_or_default()))?,
        stop_strings: stop_strings(OneOrMany::list(stop))?,
        include_stop: include_stop_str_in_output.unwrap_or(false),
        ..TextRules::new(Arc::clone(&service.tokenizer), [service.eos.as_slice(), &route.eos].concat())
    };
    let mut params = sampling.lower(service, body)?;
    (params.logprobs, params.min_tokens) = (route.logprobs, lengths.minimum()?);
    if let Search::Beam { .. } = search {
        // The model's default penalty is not the client's wish, so it is dropped, not refused.
        (params.temperature, params.repetition_penalty) = (0.0, 1.0);
        params.logprobs.get_or_insert(0);
    }
    let least_room = prompts.iter().map(|prompt| prompt.max_tokens).min().unwrap_or(0);
    let least_room = if transfer.is_prefill { service.context_len() } else { least_room };
    let (guide, readers) =
        guidance::compile(service, body, route.thinking, route.tools, &mut text, least_room)?;
    let text = Arc::new(text);

    let options = stream_options.unwrap_or_default();
    let delivery = Delivery {
        id,
        streaming: is_streamed.then_some(Streaming {
            total_usage: options.include_usage == Some(true),
            running_usage: options.include_usage == Some(true)
                && options.continuous_usage_stats == Some(true),
        }),
        prompts: prompts.iter().map(|prompt| prompt.input.clone()).collect(),
        choices,
        token_ids: return_token_ids.unwrap_or(false),
        logprobs: route.logprobs,
        prompt_logprobs,
        readers,
        transfer,
        labels: Labels { text: Arc::clone(&text), as_ids: return_tokens_as_token_ids.unwrap_or(false) },
    };
    let alternatives = prompt_logprobs.max(route.logprobs.filter(|_| route.echo));
    if route.echo || delivery.token_ids || alternatives.is_some() {
        check_prompt_report(service, &delivery, alternatives)?;
    }
    let request = Request {
        prompts,
        pipeline: Pipeline::new(SamplingParams { guide, ..params }, &text),
        text,
        search,
        prompt_logprobs: alternatives,
        priority: priority.unwrap_or(0),
        cache_salt,
    };
    Ok((request, delivery))
}

impl Service {
    /// A number of alternatives to report. -1 is the whole vocabulary, for prompts where there is no cap.
    pub(super) fn alternatives(&self, param: &str, count: i64) -> Result<usize> {
        match self.max_logprobs {
            None if count == -1 && param == "prompt_logprobs" => Ok(self.vocab_size()),
            cap => Ok(within(param, count, 0..=cap.unwrap_or(self.vocab_size()) as i64)? as usize),
        }
    }
}

/// Each choice repeats what is reported of its prompt, so a small request could ask for a huge reply.
fn check_prompt_report(service: &Service, delivery: &Delivery, alternatives: Option<usize>) -> Result<()> {
    let tokens: usize = delivery.prompts.iter().map(PromptInput::rows).sum();
    let entries = tokens.saturating_mul(delivery.choices).saturating_mul(1 + alternatives.unwrap_or(0));
    require!(
        entries <= MAX_PROMPT_ENTRIES || service.max_logprobs.is_none(),
        if delivery.choices > 1 { "n" } else { "prompt" },
        "the reply would list {entries} prompt tokens and alternatives, and the limit is {MAX_PROMPT_ENTRIES}; split the request"
    );
    Ok(())
}

fn refuse_foreign(body: &mut Body, choices: usize) -> Result<()> {
    for (name, remedy) in REFUSED_FIELDS {
        require!(!body.has(name), name, "is not supported: {remedy}");
    }
    let foreign: ForeignFields = body.read()?;
    require!(
        foreign.best_of.is_none_or(|count| count <= choices as i64),
        "best_of",
        "is not supported above `n`"
    );
    require!(
        foreign.modalities.iter().flatten().all(|kind| kind == "text"),
        "modalities",
        "only \"text\" is supported"
    );
    Ok(())
}

/// A field with two names, under the one that was used.
fn aliased(
    field: (&'static str, Option<i64>),
    alias: (&'static str, Option<i64>),
) -> Result<Option<(&'static str, i64)>> {
    require!(
        field.1.zip(alias.1).is_none_or(|(a, b)| a == b),
        alias.0,
        "differs from `{}`, of which it is another name",
        field.0
    );
    Ok([field, alias].into_iter().find_map(|(name, value)| Some((name, value?))))
}

fn stop_strings(stops: Vec<String>) -> Result<StopStrings> {
    require!(
        stops.len() <= MAX_STOP_STRINGS,
        "stop",
        "takes at most {MAX_STOP_STRINGS} strings, not {}",
        stops.len()
    );
    require!(stops.iter().all(|stop| !stop.is_empty()), "stop", "no string may be empty");
    require!(
        stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES),
        "stop",
        "no string may be over {MAX_STOP_BYTES} bytes"
    );
    Ok(StopStrings::new(stops))
}
