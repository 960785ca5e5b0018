//! Tokenizes prompts, and fits them and their outputs into the context.

use std::sync::Mutex;

use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require, within};
use super::lower::Route;
use crate::engine::{Prompt, PromptInput, Search, most_beam_tokens};
use crate::text::TokenId;

/// Tokenizing takes memory many times the text's size.
const LONG_TEXT_BYTES: usize = 256 << 10;
const SLICE_BYTES: usize = 16 << 10;
/// Beyond `min_tokens`, for a completion that sets no limit.
const DEFAULT_TOKENS: usize = 16;

impl Service {
    pub(super) fn encode(&self, param: &str, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        self.checked_tokens(param, text, || self.tokenizer.encode(text, add_special_tokens))
    }

    /// Refuses a text that is far too long for the model, having tokenized only enough to know it.
    pub(super) fn refuse_early(&self, body: &Body, param: &str, text: &str) -> Result<()> {
        self.check_text(param, text.len())?;
        let Some(most) = body.most_tokens.filter(|_| text.len() > LONG_TEXT_BYTES) else { return Ok(()) };
        let (mut rest, mut count) = (text, 0);
        // Slices tokenize differently only at their cuts, which the factor covers many times over.
        while count <= 2 * most && !rest.is_empty() {
            let slice;
            (slice, rest) = rest.split_at(rest.floor_char_boundary(SLICE_BYTES));
            count += self.tokenizer.encode_guarded(slice, false).map_or(0, |tokens| tokens.len());
        }
        if rest.is_empty() {
            return Ok(());
        }
        let estimate = count * text.len() / (text.len() - rest.len());
        Err(too_long(
            param,
            format!("has about {estimate} tokens, which leaves no room in the context of {most}"),
        ))
    }

    pub(super) fn check_text(&self, param: &str, len: usize) -> Result<()> {
        let limit = self.limits.prompt_bytes;
        if len > limit {
            return Err(too_long(
                param,
                format!("has {len} bytes of text, and the limit is {limit} (--max-prompt-size)"),
            ));
        }
        Ok(())
    }

    pub(super) fn checked_tokens(
        &self,
        param: &str,
        text: &str,
        encode: impl FnOnce() -> anyhow::Result<Vec<TokenId>>,
    ) -> Result<Vec<TokenId>> {
        self.check_text(param, text.len())?;
        static LONG_TEXTS: Mutex<()> = Mutex::new(());
        let _one_at_a_time = (text.len() > LONG_TEXT_BYTES).then(|| LONG_TEXTS.lock());
        // A tokenizer may have tokens that the model has no embedding for.
        self.token_ids(param, encode().map_err(|error| ApiError::invalid(param, error))?)
    }
}

pub fn too_long(param: &str, problem: String) -> ApiError {
    ApiError::invalid(param, problem).code("context_length_exceeded")
}

/// A request's length fields, each with the name that it came under.
pub struct Lengths {
    pub max_tokens: Option<(&'static str, i64)>,
    pub min_tokens: Option<(&'static str, i64)>,
    pub truncate: Option<i64>,
    pub search: Search,
}

impl Lengths {
    pub fn minimum(&self) -> Result<usize> {
        self.min_tokens.map_or(Ok(0), |(param, count)| Ok(within(param, count, 0..)? as usize))
    }

    pub fn fit(&self, service: &Service, route: &Route) -> Result<Vec<Prompt>> {
        let (context, minimum) = (service.context_len(), self.minimum()?);
        let limit = match self.max_tokens {
            Some((param, count)) => Some(within(param, count, i64::from(!route.echo)..)? as usize),
            None => (!route.is_open_ended).then(|| minimum.saturating_add(DEFAULT_TOKENS)),
        };
        let keep = match self.truncate {
            None => usize::MAX,
            Some(-1) => context.saturating_sub(limit.unwrap_or(1)),
            Some(count) => count.max(0) as usize,
        };
        require!(
            keep > 0,
            "truncate_prompt_tokens",
            "must be at least 1, or -1 with `max_tokens` below the context of {context}"
        );

        let fit = |input: &PromptInput| {
            let input = last_rows(input, keep)?;
            let len = input.rows();
            require!(len > 0, route.prompt_param, "must not be empty");
            if len + usize::from(limit != Some(0)) > context {
                let problem = format!("has {len} tokens, which leaves no room in the context of {context}");
                return Err(too_long(route.prompt_param, problem));
            }
            let max_tokens = self.within_cache(service, len, limit.unwrap_or(context).min(context - len))?;
            if let Some((param, _)) = self.min_tokens {
                require!(
                    minimum <= max_tokens,
                    param,
                    "is {minimum}, but at most {max_tokens} tokens can be generated"
                );
            }
            Ok(Prompt { input, max_tokens })
        };
        route.prompts.iter().map(fit).collect()
    }

    /// The cache holds any one sequence, but not any number of beams.
    fn within_cache(&self, service: &Service, prompt_len: usize, max_tokens: usize) -> Result<usize> {
        let Search::Beam { width, .. } = self.search else { return Ok(max_tokens) };
        let most = most_beam_tokens(service.engine.info(), prompt_len, width);
        if max_tokens > most && (self.max_tokens.is_some() || most == 0) {
            let param = self.max_tokens.map_or("n", |(param, _)| param);
            return Err(too_long(
                param,
                format!("the KV cache holds {width} beams of at most {most} tokens, not {max_tokens}"),
            ));
        }
        Ok(max_tokens.min(most))
    }
}

fn last_rows(input: &PromptInput, keep: usize) -> Result<PromptInput> {
    Ok(match input {
        _ if input.rows() <= keep => input.clone(),
        PromptInput::Tokens(tokens) => PromptInput::Tokens(tokens[tokens.len() - keep..].into()),
        PromptInput::Pictured { tokens, .. } => {
            let problem =
                format!("cannot cut a prompt with images, and this one has {} tokens", tokens.len());
            return Err(too_long("truncate_prompt_tokens", problem));
        }
        PromptInput::Embeddings { rows, values } => PromptInput::Embeddings {
            rows: keep,
            values: values[(rows - keep) * (values.len() / rows)..].into(),
        },
    })
}
