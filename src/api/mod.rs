//! The HTTP API: the only layer that knows OpenAI's shapes.

mod body;
mod chat;
mod completions;
mod constraints;
mod embeds;
mod envelope;
mod error;
mod fields;
mod generation;
mod guidance;
mod images;
mod job;
mod labels;
mod limits;
mod local;
mod lower;
mod messages;
mod metrics;
mod openapi;
mod playground;
mod prompts;
mod queue;
mod reply;
mod responses;
mod sampling;
mod server;
mod service;
mod tools;
mod transfer;
mod utility;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use tokio::sync::SetOnce;

pub use self::body::field_names;
pub use self::error::ApiError;
pub use self::fields::{GenerationFields, SamplingDefaults, SamplingFields};
pub use self::images::{ImageHost, ImageLimits, ImageReader};
pub use self::limits::RequestLimits;
pub use self::local::ask;
pub use self::metrics::Metrics;
pub use self::openapi::controls;
pub use self::queue::Queue;
pub use self::server::{Access, ApiKey, ServerOptions, serve};
pub use self::service::Service;
pub use self::transfer::{Connector, FrameReader, TransferOptions, frame};

/// Empty while the model loads, when every route that needs the model answers 503.
pub type ServiceSlot = Arc<SetOnce<Arc<Service>>>;

/// The routes that need the API key, if there is one.
fn keyed_routes() -> Router<ServiceSlot> {
    Router::new()
        .route("/v1/completions", post(completions::create))
        .route("/completions", post(completions::create_with_logprobs))
        .route("/v1/chat/completions", post(chat::create))
        .route("/v1/responses", post(responses::create))
        .route("/v1/models", get(utility::models))
        .route("/v1/models/{*model}", get(utility::model))
        .route("/tokenize", post(utility::tokenize))
        .route("/detokenize", post(utility::detokenize))
        .route(transfer::ROUTE, post(transfer::supply))
}

/// The routes that need no key.
fn open_routes() -> Router<ServiceSlot> {
    playground::routes()
        .route("/openapi.json", get(openapi::document))
        .route("/health", get(utility::health))
        .route("/version", get(utility::version))
        .route("/metrics", get(metrics::report))
}
