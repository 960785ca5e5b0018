//! The routes that generate nothing.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::body::{Body, RawBody};
use super::error::{ApiError, Result, require};
use super::job::loggable;
use super::messages;
use super::service::{Measure, Ready, Service};
use crate::text::TokenId;

pub async fn health(_: Ready) {}

#[derive(Serialize, JsonSchema)]
pub struct Version {
    version: &'static str,
}

pub async fn version() -> Json<Version> {
    Json(Version { version: env!("CARGO_PKG_VERSION") })
}

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    #[schemars(extend("const" = "list"))]
    object: &'static str,
    data: Vec<Model>,
}

#[derive(Serialize, JsonSchema)]
pub struct Model {
    id: String,
    #[schemars(extend("const" = "model"))]
    object: &'static str,
    created: i64,
    owned_by: &'static str,
    /// The folder or hub id that the model came from.
    root: String,
    parent: (),
    max_model_len: usize,
}

pub async fn models(Ready(service): Ready) -> Json<ModelList> {
    Json(ModelList { object: "list", data: service.names.iter().map(|name| card(&service, name)).collect() })
}

pub async fn model(Ready(service): Ready, name: Result<Path<String>, PathRejection>) -> Result<Json<Model>> {
    let Path(name) = name.map_err(|rejection| ApiError::invalid("model", rejection.body_text()))?;
    service.check_name(&name)?;
    Ok(Json(card(&service, &name)))
}

fn card(service: &Service, name: &str) -> Model {
    Model {
        id: name.to_owned(),
        object: "model",
        created: service.created,
        owned_by: "sconce",
        root: service.root.clone(),
        parent: (),
        max_model_len: service.context_len(),
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct TokenizeFields {
    /// A text to tokenize, in place of messages.
    prompt: Option<String>,
    /// Adds each token's entry in the vocabulary.
    return_token_strs: Option<bool>,
    /// For the chat template, as in a chat.
    tools: Option<Vec<Value>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tokens {
    count: usize,
    max_model_len: usize,
    tokens: Vec<TokenId>,
    token_strs: Option<Vec<Option<String>>>,
}

fn measure_text(service: &Service, body: &mut Body) -> Result<()> {
    match body.read::<TokenizeFields>()?.prompt {
        Some(text) => service.check_text("prompt", text.len()),
        None if body.has("messages") => messages::measure(service, body),
        None => Ok(()),
    }
}

pub async fn tokenize(ready: Ready, body: RawBody) -> Result<Response> {
    #[derive(Deserialize)]
    struct TextFields {
        add_special_tokens: Option<bool>,
    }
    answer("/tokenize", ready, body, measure_text, |service, body| {
        body.most_tokens = None;
        let TokenizeFields { prompt, return_token_strs, tools } = body.read()?;
        require!(prompt.is_some() != body.has("messages"), "prompt", "give either `prompt` or `messages`");
        require!(!body.has("chat_template"), "chat_template", "clients may not send templates");
        let tokens = match prompt {
            Some(text) => service.encode(
                "prompt",
                &text,
                body.read::<TextFields>()?.add_special_tokens.unwrap_or(true),
            )?,
            None => messages::prompt(service, body, tools.unwrap_or_default())?.0.tokens().to_vec(),
        };
        let entries = || tokens.iter().map(|&token| service.tokenizer.entry(token)).collect();
        let token_strs = (return_token_strs == Some(true)).then(entries);
        let count = tokens.len();
        Ok((Tokens { count, max_model_len: service.context_len(), tokens, token_strs }, count))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
pub struct DetokenizeFields {
    /// The ids to turn into text.
    tokens: Option<Vec<i64>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Text {
    prompt: String,
}

pub async fn detokenize(ready: Ready, body: RawBody) -> Result<Response> {
    answer(
        "/detokenize",
        ready,
        body,
        |_, _| Ok(()),
        |service, body| {
            let tokens = body.read::<DetokenizeFields>()?.tokens;
            let tokens = service
                .token_ids("tokens", tokens.ok_or_else(|| ApiError::invalid("tokens", "is required"))?)?;
            let prompt =
                service.tokenizer.decode(&tokens).map_err(|error| ApiError::invalid("tokens", error))?;
            Ok((Text { prompt }, tokens.len()))
        },
    )
    .await
}

/// `work` gives the reply, and for the log the number of tokens.
async fn answer<T: Serialize>(
    route: &'static str,
    ready: Ready,
    body: RawBody,
    measure: Measure,
    work: impl FnOnce(&Service, &mut Body) -> Result<(T, usize)> + Send + 'static,
) -> Result<Response> {
    let arrived = body.admission.arrived;
    let answering = ready.prepare(body, measure, move |service, body| {
        let (reply, tokens) = work(service, body)?;
        Ok((Json(reply).into_response(), tokens, body.request_id.take()))
    });
    let ((response, tokens, id), ignored) = answering.await?;
    let (id, total_ms) = (id.as_deref().map(loggable), arrived.elapsed().as_millis() as u64);
    tracing::info!(id, route, outcome = "done", tokens, total_ms, "request");
    Ok(ignored.add_to(response))
}
