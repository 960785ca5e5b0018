//! `POST /v1/completions`.

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::body::{Body, RawBody};
use super::embeds;
use super::envelope::Object;
use super::error::{ApiError, Result, require};
use super::generation::{Prepared, generate};
use super::labels::CompletionLogprobs;
use super::lower::{Route, lower};
use super::reply::{Delivery, Dialect};
use super::service::{Ready, Service};
use crate::engine::{Output, PromptInput};
use crate::json::OneOrMany;
use crate::sampling::Scored;
use crate::text::{TokenId, Utf8Decoder};

const MAX_PROMPTS: usize = 1024;

/// The tokens that go before the prefix, the suffix and the middle, in the families that have them.
const FILL_MARKERS: [[&str; 3]; 3] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
];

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

pub async fn create(ready: Ready, body: RawBody) -> Result<Response> {
    generate(ready, body, measure, |service, body| prepare(service, body, None)).await
}

/// metaseq's clients expect logprobs unasked.
pub async fn create_with_logprobs(ready: Ready, body: RawBody) -> Result<Response> {
    generate(ready, body, measure, |service, body| prepare(service, body, Some(0))).await
}

/// A request's prompts, within the limits on their number and size.
struct Prompts {
    embeds: Vec<String>,
    texts: Vec<String>,
    ids: Vec<Vec<i64>>,
    suffix: Option<String>,
}

impl Prompts {
    fn read(service: &Service, body: &mut Body) -> Result<Self> {
        let PromptFields { prompt, prompt_embeds, suffix } = body.read()?;
        let embeds = OneOrMany::list(prompt_embeds);
        let (mut texts, ids) = match prompt {
            None => (Vec::new(), Vec::new()),
            Some(PromptField::Texts(texts)) => (OneOrMany::list(Some(texts)), Vec::new()),
            Some(PromptField::Tokens(ids)) => (Vec::new(), OneOrMany::list(Some(ids))),
        };
        if !embeds.is_empty() && texts == [""] {
            texts.clear();
        }
        let count = embeds.len() + texts.len() + ids.len();
        require!(
            (1..=MAX_PROMPTS).contains(&count),
            "prompt",
            "is required, with 1 to {MAX_PROMPTS} prompts, not {count}"
        );
        service.limits.check_choices(count, body.peek_count("n").unwrap_or(1))?;
        for text in &texts {
            service.check_text("prompt", text.len() + suffix.as_ref().map_or(0, String::len))?;
        }
        Ok(Self { embeds, texts, ids, suffix: suffix.filter(|suffix| !suffix.is_empty()) })
    }
}

pub fn measure(service: &Service, body: &mut Body) -> Result<()> {
    Prompts::read(service, body).map(drop)
}

pub fn prepare(
    service: &Service,
    body: &mut Body,
    default_logprobs: Option<i64>,
) -> Result<Prepared<Completion>> {
    let CompletionFields { add_special_tokens, echo, logprobs } = body.read()?;
    let (echo, add_special_tokens) = (echo.unwrap_or(false), add_special_tokens.unwrap_or(true));
    let Prompts { embeds, texts, ids, suffix } = Prompts::read(service, body)?;
    require!(embeds.is_empty() || !echo, "echo", "cannot be used with `prompt_embeds`");

    let mut route = Route {
        prompt_param: if texts.is_empty() && ids.is_empty() { "prompt_embeds" } else { "prompt" },
        echo,
        ..Route::default()
    };
    let (mut opening, mut closing) = ("", String::new());
    if let Some(suffix) = suffix {
        let is_plain = !echo && embeds.is_empty() && ids.is_empty() && !body.has("truncate_prompt_tokens");
        require!(
            is_plain,
            "suffix",
            "cannot be used with `echo`, `truncate_prompt_tokens`, token ids or `prompt_embeds`"
        );
        let ([before, between, after], tokens) = fill_markers(service)?;
        (opening, closing, route.eos) = (before, format!("{between}{suffix}{after}"), tokens);
    }
    route.prompts = embeds::decode_all(&embeds, service.engine.info().hidden_size)?;
    for text in &texts {
        // One at a time, since each prompt repeats the suffix.
        let text = &[opening, text, &closing].concat();
        require!(!text.is_empty(), "prompt", "must not be empty");
        service.refuse_early(body, "prompt", text)?;
        let tokens = service.encode("prompt", text, add_special_tokens)?;
        let is_too_long = body.most_tokens.is_some_and(|most| tokens.len() > most);
        route.prompts.push(PromptInput::Tokens(tokens.into()));
        if is_too_long {
            // Lowering will refuse it, so the others need not be tokenized.
            break;
        }
    }
    for ids in ids {
        route.prompts.push(PromptInput::Tokens(service.token_ids("prompt", ids)?.into()));
    }
    route.logprobs =
        logprobs.or(default_logprobs).map(|count| service.alternatives("logprobs", count)).transpose()?;

    let added = service.encode("prompt", "", add_special_tokens && !texts.is_empty())?;
    let (request, delivery) = lower(service, body, route)?;
    Ok((request, delivery, Completion { echo, added }))
}

fn fill_markers(service: &Service) -> Result<([&'static str; 3], Vec<TokenId>)> {
    let known = |markers: [&'static str; 3]| {
        Some((markers, markers.iter().map(|marker| service.tokenizer.id_of(marker)).collect::<Option<_>>()?))
    };
    FILL_MARKERS
        .into_iter()
        .find_map(known)
        .ok_or_else(|| ApiError::invalid("suffix", "this model has no fill-in-the-middle tokens"))
}

pub struct Completion {
    echo: bool,
    /// The tokens that the tokenizer adds to a text, such as BOS.
    added: Vec<TokenId>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Completion")]
pub struct CompletionOutput {
    text: String,
    logprobs: Option<CompletionLogprobs>,
}

#[derive(Default)]
pub struct Draft {
    text: String,
    logprobs: CompletionLogprobs,
    decoder: Utf8Decoder,
    characters: usize,
}

impl Draft {
    /// Adds a token to the logprobs, if those were asked for, and returns the characters that it completes.
    fn note(&mut self, delivery: &Delivery, token: TokenId, bytes: &[u8], score: Option<&Scored>) -> String {
        if let Some(alternatives) = delivery.logprobs {
            self.logprobs.push(&delivery.labels, token, score, alternatives, self.characters);
        }
        let text = self.decoder.push(bytes);
        self.characters += text.chars().count();
        text
    }
}

impl Dialect for Completion {
    const ID_PREFIX: &str = "cmpl-";
    const OBJECT: Object = Object::Completion;
    const CHUNK_OBJECT: Object = Object::Completion;
    const PROMPT_IN_CHOICE: bool = true;
    type Draft = Draft;
    type Fields = CompletionOutput;

    fn open(&self, delivery: &Delivery, prompt: &[TokenId], scores: &[Scored]) -> Draft {
        let (mut draft, rules) = (Draft::default(), &delivery.labels.text);
        if !self.echo {
            return draft;
        }
        // Special tokens that the caller wrote are echoed; a BOS that we added is skipped like any other.
        let added = prompt.iter().zip(&self.added).take_while(|(token, added)| token == added).count();
        for (index, &token) in prompt.iter().enumerate() {
            let mut bytes = if index < added { rules.bytes(token) } else { rules.tokenizer.bytes(token) };
            if index == added && rules.tokenizer.strips_leading_space() {
                bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
            }
            let text = draft.note(
                delivery,
                token,
                bytes,
                index.checked_sub(1).and_then(|before| scores.get(before)),
            );
            draft.text += &text;
        }
        let unfinished = draft.decoder.finish();
        draft.characters += unfinished.chars().count();
        draft.text += &unfinished;
        draft
    }

    fn push(&self, delivery: &Delivery, draft: &mut Draft, output: &Output) {
        draft.text += &output.text;
        if let Some(token) = output.token {
            draft.note(delivery, token, delivery.labels.text.bytes(token), output.score.as_ref());
        }
    }

    fn has_news(draft: &Draft) -> bool {
        !draft.text.is_empty() || !draft.logprobs.tokens.is_empty()
    }

    fn take(&self, delivery: &Delivery, draft: &mut Draft) -> CompletionOutput {
        CompletionOutput {
            text: std::mem::take(&mut draft.text),
            logprobs: delivery.logprobs.map(|_| std::mem::take(&mut draft.logprobs)),
        }
    }
}
