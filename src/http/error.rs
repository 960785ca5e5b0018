//! An error as an HTTP response.

use std::sync::{Arc, OnceLock};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use crate::dialects::{ApiError, anthropic, ollama, openai};
use crate::generate::{Server, loggable};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// What the log may say of an error.
pub struct Refusal {
    status: u16,
    param: Option<String>,
    code: Option<&'static str>,
}

/// The name of a request's model, once its body has been read. Clones share it.
#[derive(Clone, Default)]
pub struct Addressee(Arc<OnceLock<String>>);

impl Addressee {
    pub fn set(&self, name: &str) {
        self.0.get_or_init(|| name.to_owned());
    }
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
    pub fn note(&self, server: &Server, model: &Addressee, id: Option<&str>, route: Option<&str>) {
        let Self { status, param, code } = self;
        tracing::info!(id = id.map(loggable), route, status, param, code, "refused");
        server.models.count_refusal(model.0.get().map(String::as_str), *status);
    }
}

/// In OpenAI's shape. The response keeps the error, for the log and for [`in_dialect`].
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        let scheme = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, retry, scheme, Extension(self.clone()), Json(openai::ErrorBody::from(&self))).into_response()
    }
}

/// Gives an error the shape of the dialect whose path was asked for, whichever layer it came from.
pub async fn in_dialect(request: Request, next: Next) -> Response {
    let reshape: fn(&ApiError) -> Response = match request.uri().path() {
        path if path.starts_with(anthropic::ROUTE) => {
            |it| Json(anthropic::ErrorBody::from(it)).into_response()
        }
        path if path.starts_with(ollama::PREFIX) => |it| Json(ollama::ErrorBody::from(it)).into_response(),
        _ => return next.run(request).await,
    };
    let response = next.run(request).await;
    let Some(body) = response.extensions().get().map(reshape) else { return response };
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    (head, body).into_response()
}
