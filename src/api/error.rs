//! Errors in OpenAI's shape.

use std::fmt::Display;
use std::ops::{Bound, RangeBounds};

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use crate::engine::Failure;
use crate::json::FieldError;
use crate::sampling::SamplingError;

/// Messages quote the request, which may be huge.
const MAX_MESSAGE_BYTES: usize = 1000;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
    /// Whether the engine took the request, which then has its own line in the log.
    was_started: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    pub error: ErrorDetails,
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorDetails {
    pub message: String,
    pub r#type: Fault,
    /// The request's field that is at fault.
    param: Option<String>,
    code: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub enum Fault {
    #[serde(rename = "invalid_request_error")]
    Request,
    #[serde(rename = "server_error")]
    Server,
}

/// Marks a response for the log, with what may be said there.
#[derive(Clone)]
pub struct Refusal {
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status, message, param: None, code: None, was_started: false }
    }

    /// A 400 that names the field, in `param` and in the message.
    pub fn invalid(param: &str, problem: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("`{param}`: {problem}")).param(param)
    }

    pub fn param(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Of a request that the engine has begun, and so has a log line of its own.
    pub fn started(self) -> Self {
        Self { was_started: true, ..self }
    }

    /// The field at fault, and the message without its name.
    pub fn parts(&self) -> (Option<&str>, &str) {
        let problem = self.message.strip_prefix('`').and_then(|rest| Some(rest.split_once("`: ")?.1));
        (self.param.as_deref(), problem.unwrap_or(&self.message))
    }

    /// Blames the field `to`, if this blames `from`.
    pub fn renamed(self, from: &str, to: &str) -> Self {
        match self.parts() {
            (Some(param), problem) if param == from => {
                let Self { message, param, .. } = Self::invalid(to, problem);
                Self { message, param, ..self }
            }
            _ => self,
        }
    }

    pub(super) fn body(&self) -> ErrorBody {
        let r#type = if self.status.is_server_error() { Fault::Server } else { Fault::Request };
        let (message, param) = (self.message.clone(), self.param.clone());
        ErrorBody { error: ErrorDetails { message, r#type, param, code: self.code } }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        let scheme =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let refusal =
            (!self.was_started).then(|| Extension(Refusal { param: self.param.clone(), code: self.code }));
        (self.status, retry, scheme, refusal, Json(self.body())).into_response()
    }
}

impl From<FieldError> for ApiError {
    fn from(error: FieldError) -> Self {
        let field = error.path.split(['.', '[']).next().unwrap_or_default();
        Self::new(StatusCode::BAD_REQUEST, &error).param(field)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Sampling(SamplingError::NoValidToken) => {
                Self::new(StatusCode::BAD_REQUEST, failure).code("no_valid_token")
            }
            Failure::Sampling(SamplingError::Grammar(_)) => Self::new(StatusCode::BAD_REQUEST, failure),
            Failure::EngineStopped => Self::new(StatusCode::SERVICE_UNAVAILABLE, failure),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, failure),
        };
        error.started()
    }
}

/// Returns a 400 that names `$param` unless the condition holds.
macro_rules! require {
    ($condition:expr, $param:expr, $($problem:tt)+) => {
        if !$condition {
            return Err($crate::api::error::ApiError::invalid($param, format_args!($($problem)+)));
        }
    };
}
pub(super) use require;

/// `value`, or a 400 that gives the range.
pub fn within<T: PartialOrd + Display>(param: &str, value: T, range: impl RangeBounds<T>) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    let rule = match (range.start_bound(), range.end_bound()) {
        (Bound::Included(least), Bound::Included(most)) => format!("from {least} to {most}"),
        (Bound::Included(least), _) => format!("at least {least}"),
        (Bound::Excluded(floor), _) => format!("above {floor}"),
        (Bound::Unbounded, Bound::Included(most)) => format!("at most {most}"),
        (Bound::Unbounded, _) => "lower".to_owned(),
    };
    Err(ApiError::invalid(param, format!("must be {rule}, not {value}")))
}
