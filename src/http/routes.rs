//! Every route, and the dialect's function that reads it.

use axum::extract::rejection::PathRejection;
use axum::extract::{MatchedPath, Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};

use super::answering::answer;
use super::app::{App, Serving};
use super::awaiting::await_reply;
use super::error::Result;
use super::generating::generate;
use super::openapi::{self, Version};
use super::preparing::{Reader, blocking};
use super::upload::Upload;
use super::{playground, transfer};
use crate::dialects::openai::{chat, completions, embeddings, models, rerank, responses, tokens};
use crate::dialects::{Answer, ApiError, Promise, Translation, Work, anthropic, ollama, systemone};
use crate::generate::BLOCKS_ROUTE;

/// The routes that need the API key, if there is one.
pub fn keyed() -> Router<App> {
    Router::new()
        .route("/v1/chat/completions", generating(chat::read))
        .route("/v1/completions", generating(completions::read))
        .route("/completions", generating(completions::read_with_logprobs))
        .route("/v1/responses", generating(responses::read))
        .route(anthropic::ROUTE, generating(anthropic::read))
        .route("/v1/messages/count_tokens", answering(anthropic::count_tokens))
        .route("/v1/embeddings", awaiting(embeddings::read))
        .route("/v1/rerank", awaiting(rerank::read))
        .route("/v2/rerank", awaiting(rerank::read))
        .route("/rerank", awaiting(rerank::read))
        .route("/v1/systemone", awaiting(systemone::read))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*model}", get(describe_model))
        .route("/tokenize", answering(tokens::tokenize))
        .route("/detokenize", answering(tokens::detokenize))
        .route(BLOCKS_ROUTE, post(transfer::supply))
        .merge(super::ollama::routes())
}

/// The routes that need no key.
pub fn open() -> Router<App> {
    playground::routes()
        .route("/openapi.json", get(openapi::document))
        .route("/health", get(async |_: Serving| ()))
        .route("/version", get(async || Json(Version::CURRENT)))
        .route("/api/version", get(async || Json(ollama::models::Version::CURRENT)))
        .route("/metrics", get(report_metrics))
}

fn generating(reader: Reader<Translation>) -> MethodRouter<App> {
    post(move |Serving(app): Serving, route: MatchedPath, upload: Upload| {
        generate(app, route, upload, reader)
    })
}

/// For a route whose one reply a model computes.
fn awaiting<W: Work<Output = Promise>>(reader: Reader<W>) -> MethodRouter<App> {
    post(move |Serving(app): Serving, upload: Upload| await_reply(app, upload, reader))
}

/// For a route that generates nothing.
fn answering<W: Work<Output = Answer>>(reader: Reader<W>) -> MethodRouter<App> {
    post(move |Serving(app): Serving, route: MatchedPath, upload: Upload| answer(app, route, upload, reader))
}

async fn list_models(Serving(app): Serving) -> Result<impl IntoResponse> {
    blocking(move || Ok(Json(models::list(&app.server.models.list()?)))).await
}

async fn describe_model(
    Serving(app): Serving,
    name: Result<Path<String>, PathRejection>,
) -> Result<impl IntoResponse> {
    let Path(name) = name.map_err(|rejection| ApiError::invalid("model", rejection.body_text()))?;
    blocking(move || Ok(Json(models::describe(&app.server.models.describe(Some(&name))?, &name)))).await
}

/// Goes on answering while the server shuts down.
async fn report_metrics(State(app): State<App>) -> Result<impl IntoResponse> {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((content_type, app.server.models.report_metrics()?))
}
