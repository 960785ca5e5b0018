//! The HTTP API: the only layer that knows OpenAI's shapes.

mod body;
mod chat;
mod completions;
mod constraints;
mod embeds;
mod error;
mod fields;
mod guidance;
mod labels;
mod lower;
mod messages;
mod prompts;
mod reply;
mod sampling;
mod service;
mod tools;
mod utility;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::serve::ListenerExt;

pub use self::body::field_names;
use self::error::ApiError;
pub use self::fields::{GenerationFields, SamplingDefaults, SamplingFields};
pub use self::service::Service;

/// Empty while the model loads, when every route but `/version` answers 503.
pub type ServiceSlot = Arc<OnceLock<Arc<Service>>>;

pub async fn serve(listener: tokio::net::TcpListener, service: ServiceSlot) -> std::io::Result<()> {
    // A stream's small chunks must not wait for each other. If this fails they are only slower.
    axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), router(service)).await
}

fn router(service: ServiceSlot) -> Router {
    Router::new()
        .route("/v1/completions", post(completions::create))
        .route("/completions", post(completions::create_with_logprobs))
        .route("/v1/chat/completions", post(chat::create))
        .route("/v1/models", get(utility::models))
        .route("/v1/models/{*model}", get(utility::model))
        .route("/tokenize", post(utility::tokenize))
        .route("/detokenize", post(utility::detokenize))
        .route("/health", get(utility::health))
        .route("/version", get(utility::version))
        .fallback(async |uri: Uri| {
            ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
        })
        .layer(DefaultBodyLimit::max(body::MAX_BYTES))
        .with_state(service)
}
