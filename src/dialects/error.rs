//! An error with what a reply needs of it. Each dialect gives it its own shape.

use std::fmt::Display;

use crate::generate::{self, ErrorKind, FieldNames, Overflow, top_field};
use crate::json::FieldError;

pub const BAD_REQUEST: u16 = 400;
pub const PAYLOAD_TOO_LARGE: u16 = 413;
pub const TOO_LONG: &str = "context_length_exceeded";

/// Messages quote the request, which may be huge.
const MAX_MESSAGE_BYTES: usize = 1000;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status.
    pub status: u16,
    pub message: String,
    /// The top-level field at fault.
    pub param: Option<String>,
    pub code: Option<&'static str>,
    /// Whether the engine took the request, which then has its own line in the log.
    pub was_started: bool,
    pub(super) overflow: Option<Box<Overflow>>,
}

impl ApiError {
    pub fn new(status: impl Into<u16>, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status: status.into(), message, param: None, code: None, was_started: false, overflow: None }
    }

    /// A 400 whose message has the whole path, such as `messages[2]`.
    pub fn invalid(path: &str, problem: impl Display) -> Self {
        Self::new(BAD_REQUEST, format!("`{path}`: {problem}")).param(top_field(path))
    }

    /// The core's error, with its field under the name that the client used.
    pub fn from_core(error: generate::Error, names: &FieldNames) -> Self {
        let generate::Error { kind, field, problem, was_started, overflow } = error;
        let (status, code) = match kind {
            ErrorKind::Invalid => (BAD_REQUEST, None),
            ErrorKind::TooLong => (BAD_REQUEST, Some(TOO_LONG)),
            ErrorKind::NoValidToken => (BAD_REQUEST, Some("no_valid_token")),
            ErrorKind::NoModel => (404, Some("model_not_found")),
            ErrorKind::QueueFull => (503, Some("queue_full")),
            ErrorKind::Unavailable => (503, None),
            ErrorKind::Internal => (500, None),
        };
        let error = match field.map(|field| names.path(&field)) {
            Some(path) if status == BAD_REQUEST => Self::invalid(&path, problem),
            path => Self { param: path, ..Self::new(status, problem) },
        };
        Self { code, was_started, overflow, ..error }
    }

    pub fn param(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn is_server_fault(&self) -> bool {
        self.status >= 500
    }
}

/// For the errors that come before a body has been read, or from outside any route's fields.
impl From<generate::Error> for ApiError {
    fn from(error: generate::Error) -> Self {
        Self::from_core(error, &FieldNames::new("prompt"))
    }
}

impl From<FieldError> for ApiError {
    fn from(FieldError { path, problem }: FieldError) -> Self {
        Self::invalid(&path, problem)
    }
}

/// Returns a 400 that names `$path` unless the condition holds.
macro_rules! require {
    ($condition:expr, $path:expr, $($problem:tt)+) => {
        if !$condition {
            return Err($crate::dialects::error::ApiError::invalid($path, format_args!($($problem)+)));
        }
    };
}
pub(super) use require;
