//! Reads a completion request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::reply::writer;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result};
use crate::dialects::fields::Route;
use crate::dialects::openai::delivery;
use crate::dialects::openai::fields::{self, response_format};
use crate::dialects::route::Translation;
use crate::generate::{FieldNames, Input, Text};
use crate::json::OneOrMany;

pub const ID_PREFIX: &str = "cmpl-";
/// OpenAI's default for `max_tokens` on this route.
const DEFAULT_TOKENS: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct PromptFields {
    /// A text or token ids, or a list of either. Special tokens' spellings work here.
    #[schemars(with = "Option<Value>", extend("type" = ["string", "array", "null"]))]
    prompt: Option<PromptField>,
    /// Base64 of a torch.save tensor shaped [tokens, hidden], or a list of them.
    #[schemars(with = "Option<Vec<String>>", extend("type" = ["array", "string", "null"]))]
    prompt_embeds: Option<OneOrMany<String>>,
    /// The text after the gap to fill, if the model has fill-in-the-middle tokens.
    suffix: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct CompletionFields {
    /// Lets the tokenizer add its start token; true by default.
    add_special_tokens: Option<bool>,
    /// Puts the prompt, and its logprobs, before the output.
    echo: Option<bool>,
    /// Reports each token's logprob, with this many alternatives.
    logprobs: Option<i64>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, a list of strings, a list of token ids or a list of such lists"
)]
enum PromptField {
    Texts(OneOrMany<String>),
    Tokens(OneOrMany<Vec<i64>>),
}

pub fn read(body: &mut Body) -> Result<Translation> {
    let CompletionFields { add_special_tokens, echo, logprobs } = body.read()?;
    let text = Text { add_special_tokens, echo: echo == Some(true), ..prompts(body)? };
    let has_only_embeddings = text.prompts() > 0 && text.prompts() == text.embeddings.len();
    let route = Route {
        id_prefix: ID_PREFIX,
        input: Input::Text(text),
        names: FieldNames::new(if has_only_embeddings { "prompt_embeds" } else { "prompt" }),
        max_tokens: None,
        format: response_format(body)?,
    };
    let (mut request, names) = fields::read(body, route)?;
    (request.logprobs, request.default_tokens) = (logprobs, Some(DEFAULT_TOKENS));
    let delivery = delivery::read(body, &mut request)?;
    Ok(Translation { request, names, writer: Box::new(move |header| writer(header, delivery)) })
}

/// `POST /completions`: metaseq's clients expect logprobs unasked.
pub fn read_with_logprobs(body: &mut Body) -> Result<Translation> {
    let mut translation = read(body)?;
    translation.request.logprobs.get_or_insert(0);
    Ok(translation)
}

fn prompts(body: &mut Body) -> Result<Text> {
    let PromptFields { prompt, prompt_embeds, suffix } = body.read()?;
    let decode = |(index, item): (usize, String)| {
        BASE64_STANDARD.decode(item).map_err(|error| {
            ApiError::invalid("prompt_embeds", format!("item {index}: not standard base64: {error}"))
        })
    };
    let embeddings: Vec<_> =
        OneOrMany::list(prompt_embeds).into_iter().enumerate().map(decode).collect::<Result<_>>()?;
    let (mut texts, token_ids) = match prompt {
        None => (Vec::new(), Vec::new()),
        Some(PromptField::Texts(texts)) => (OneOrMany::list(Some(texts)), Vec::new()),
        Some(PromptField::Tokens(ids)) => (Vec::new(), OneOrMany::list(Some(ids))),
    };
    // SDKs insist on a prompt, so an empty one is sent beside embeddings.
    if !embeddings.is_empty() && texts == [""] {
        texts.clear();
    }
    Ok(Text { embeddings, texts, token_ids, suffix, ..Text::default() })
}
