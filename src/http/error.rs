//! An error as an HTTP response.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use crate::dialects::ApiError;
use crate::dialects::openai::ErrorBody;
use crate::generate::{Server, loggable};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Marks a response for the log, with what may be said there.
#[derive(Clone)]
pub struct Refusal {
    status: u16,
    param: Option<String>,
    code: Option<&'static str>,
}

impl Refusal {
    /// Absent if the request reached the engine, and so has a line of its own.
    pub fn of(error: &ApiError) -> Option<Self> {
        (!error.was_started).then(|| Self {
            status: error.status,
            param: error.param.clone(),
            code: error.code,
        })
    }

    /// Logs and counts it. Its message stays out: it may quote the prompt.
    pub fn note(&self, server: &Server, id: Option<&str>, route: Option<&str>) {
        let Self { status, param, code } = self;
        tracing::info!(id = id.map(loggable), route, status, param, code, "refused");
        server.count_refusal(*status);
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        let scheme = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let refusal = Refusal::of(&self).map(Extension);
        (status, retry, scheme, refusal, Json(ErrorBody::from(&self))).into_response()
    }
}
