//! The served model, as the routes see it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use super::body::{Body, Ignored, RawBody};
use super::error::{ApiError, Result, require};
use super::fields::{ModelField, SamplingDefaults};
use super::{Connector, ImageReader, Metrics, Queue, RequestLimits, ServiceSlot};
use crate::chat::ChatFormat;
use crate::chat::tools::ToolFormat;
use crate::engine::Engine;
use crate::grammar::Compiler;
use crate::sampling::Registry;
use crate::text::{TokenId, Tokenizer};

pub struct Service {
    /// Requests may use any of them. Replies give the first.
    pub names: Vec<String>,
    /// The folder or hub id that the model came from.
    pub root: String,
    pub created: i64,
    pub engine: Engine,
    pub tokenizer: Arc<Tokenizer>,
    pub chat: ChatFormat,
    pub tool_format: Option<&'static ToolFormat>,
    pub compiler: Compiler,
    pub eos: Vec<TokenId>,
    pub defaults: SamplingDefaults,
    pub registry: Registry,
    /// The most alternatives that a request may ask for; absent for no limit.
    pub max_logprobs: Option<usize>,
    pub limits: RequestLimits,
    pub images: ImageReader,
    pub queue: Arc<Queue>,
    pub metrics: Metrics,
    /// Absent unless the server offers or pulls KV blocks.
    pub connector: Option<Connector>,
    /// The silence after which a stream sends a comment.
    pub keep_alive: Duration,
}

impl Service {
    pub(super) fn context_len(&self) -> usize {
        self.engine.info().context_len
    }

    /// The ids that both the tokenizer and the model have.
    pub(super) fn vocab_size(&self) -> usize {
        self.tokenizer.vocab_size().min(self.engine.info().vocab_size)
    }

    pub(super) fn token_ids(
        &self,
        param: &str,
        ids: impl IntoIterator<Item = impl Into<i64>>,
    ) -> Result<Vec<TokenId>> {
        let size = self.vocab_size() as i64;
        let check = |id: i64| {
            require!((0..size).contains(&id), param, "token id {id} is outside the vocabulary of {size}");
            Ok(id as TokenId)
        };
        ids.into_iter().map(|id| check(id.into())).collect()
    }

    pub(super) fn check_name(&self, model: &str) -> Result<()> {
        if self.names.iter().any(|name| name == model) {
            return Ok(());
        }
        let message = format!("this server has the model {:?}, not {model:?}", self.names[0]);
        Err(ApiError::new(StatusCode::NOT_FOUND, message).param("model").code("model_not_found"))
    }

    /// Parses a body, and reads what means the same on every route.
    fn open(&self, raw: &RawBody) -> Result<Body> {
        let mut body = raw.parse(&self.limits)?;
        body.most_tokens = (!body.has("truncate_prompt_tokens")).then(|| self.context_len());
        if let Some(model) = body.read::<ModelField>()?.model {
            self.check_name(&model)?;
        }
        Ok(body)
    }
}

pub fn loaded(slot: &ServiceSlot) -> Result<&Arc<Service>> {
    slot.get().ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the model is loading"))
}

/// The service, from when its model has loaded until it starts to shut down.
pub struct Ready(pub Arc<Service>);

impl FromRequestParts<ServiceSlot> for Ready {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, slot: &ServiceSlot) -> Result<Self> {
        let service = loaded(slot)?;
        if !service.engine.is_alive() {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the engine has died"));
        } else if service.queue.is_closed() {
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down"));
        }
        Ok(Self(Arc::clone(service)))
    }
}

/// A route's checks of its prompts' size and number. They take no longer than parsing does.
pub type Measure = fn(&Service, &mut Body) -> Result<()>;

impl Ready {
    /// Parses the body and runs `prepare` on it, on a thread that may take its time.
    ///
    /// A body that may wait long for its turn first passes `measure`, which refuses only what `prepare`
    /// would.
    pub async fn prepare<T: Send + 'static>(
        &self,
        mut body: RawBody,
        measure: Measure,
        prepare: impl FnOnce(&Service, &mut Body) -> Result<T> + Send + 'static,
    ) -> Result<(T, Ignored)> {
        let service = Arc::clone(&self.0);
        body.admission.ticket.enter(1)?;
        if let Some(turn) = body.admission.ticket.measuring_turn().await {
            // It is parsed again in its turn, since the parsed form is too large to wait in.
            let service = Arc::clone(&service);
            body = blocking(move || {
                let _turn = turn;
                measure(&service, &mut service.open(&body)?)?;
                Ok(body)
            })
            .await?;
        }
        let turn = body.admission.ticket.turn().await;
        blocking(move || {
            let raw = body;
            let mut body = service.open(&raw)?;
            drop(raw);
            body.turn = turn;
            Ok((prepare(&service, &mut body)?, body.into_ignored()))
        })
        .await
    }
}

/// Runs slow work off the threads that serve connections. A panic in it is that request's 500.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}
