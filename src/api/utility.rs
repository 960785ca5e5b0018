//! The routes that generate nothing.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{Body, RawBody};
use super::error::{ApiError, Result, require};
use super::messages;
use super::service::{Ready, Service};

pub async fn health(_: Ready) {}

pub async fn version() -> Json<Value> {
    Json(json!({"version": env!("CARGO_PKG_VERSION")}))
}

pub async fn models(Ready(service): Ready) -> Json<Value> {
    Json(
        json!({"object": "list", "data": service.names.iter().map(|name| card(&service, name)).collect::<Value>()}),
    )
}

pub async fn model(Ready(service): Ready, name: Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let Path(name) = name.map_err(|rejection| ApiError::invalid("model", rejection.body_text()))?;
    service.check_name(&name)?;
    Ok(Json(card(&service, &name)))
}

fn card(service: &Service, name: &str) -> Value {
    json!({
        "id": name, "object": "model", "created": service.created, "owned_by": "sconce",
        "root": service.root, "parent": null, "max_model_len": service.context_len(),
    })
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

fn measure_text(service: &Service, body: &mut Body) -> Result<()> {
    match body.read::<TokenizeFields>()?.prompt {
        Some(text) => service.check_text("prompt", text.len()),
        None if body.has("messages") => messages::measure(service, body),
        None => Ok(()),
    }
}

pub async fn tokenize(ready: Ready, body: RawBody) -> Result<Response> {
    #[derive(Deserialize)]
    struct PromptFields {
        add_special_tokens: Option<bool>,
    }
    let prepared = ready.prepare(body, measure_text, |service, body| {
        body.most_tokens = None;
        let TokenizeFields { prompt, return_token_strs, tools } = body.read()?;
        require!(prompt.is_some() != body.has("messages"), "prompt", "give either `prompt` or `messages`");
        require!(!body.has("chat_template"), "chat_template", "clients may not send templates");
        let tokens = match prompt {
            Some(text) => service.encode(
                "prompt",
                &text,
                body.read::<PromptFields>()?.add_special_tokens.unwrap_or(true),
            )?,
            None => messages::prompt(service, body, tools.unwrap_or_default())?.0.tokens().to_vec(),
        };
        let entries = || tokens.iter().map(|&token| service.tokenizer.entry(token)).collect::<Value>();
        Ok(Json(json!({
            "count": tokens.len(), "max_model_len": service.context_len(), "tokens": tokens,
            "token_strs": (return_token_strs == Some(true)).then(entries),
        })))
    });
    prepared.await.map(|(reply, ignored)| ignored.add_to(reply.into_response()))
}

#[derive(Deserialize, JsonSchema)]
pub struct DetokenizeFields {
    /// The ids to turn into text.
    tokens: Option<Vec<i64>>,
}

pub async fn detokenize(ready: Ready, body: RawBody) -> Result<Response> {
    let prepared = ready.prepare(
        body,
        |_, _| Ok(()),
        |service, body| {
            let tokens = body
                .read::<DetokenizeFields>()?
                .tokens
                .ok_or_else(|| ApiError::invalid("tokens", "is required"))?;
            let text = service.tokenizer.decode(&service.token_ids("tokens", tokens)?);
            Ok(Json(json!({"prompt": text.map_err(|error| ApiError::invalid("tokens", error))?})))
        },
    );
    prepared.await.map(|(reply, ignored)| ignored.add_to(reply.into_response()))
}
