//! Why a request was refused or failed, in terms that each dialect can put into its own.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::{Bound, RangeBounds};

use crate::engine::Failure;
use crate::sampling::SamplingError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The part of the request that is at fault. `problem` does not repeat its name.
    pub field: Option<Field>,
    pub problem: String,
    /// Whether the engine took the request, which then has its own line in the log.
    pub was_started: bool,
    pub overflow: Option<Box<Overflow>>,
}

/// The figures of an input that does not fit, for clients that read them from a dialect's own words.
#[derive(Clone, Debug)]
pub struct Overflow {
    /// A number, after words such as "about" if it is not exact.
    pub tokens: String,
    pub context: usize,
}

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request cannot be served as it stands.
    Invalid,
    /// The prompt, or the prompt with its output, is too long.
    TooLong,
    /// The request's constraints and bans together leave no token to choose.
    NoValidToken,
    /// The model does not exist, or cannot be loaded.
    NoModel,
    /// Too many requests are waiting. Try again later.
    QueueFull,
    /// The model is still loading, or its engine has stopped.
    Unavailable,
    /// A fault in the model or in Sconce.
    Internal,
}

/// The path of a field in a [`Request`](super::Request).
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// The prompts, or the conversation as a whole.
    Input,
    /// One of several inputs.
    Item(usize),
    Message(usize),
    Part {
        message: usize,
        part: usize,
    },
    Constraint,
    MaxTokens,
    MinTokens,
    Logprobs,
    /// One that has the same name in every dialect, such as `top_p`.
    Named(Cow<'static, str>),
}

impl From<&'static str> for Field {
    fn from(name: &'static str) -> Self {
        Self::Named(name.into())
    }
}

impl From<String> for Field {
    fn from(name: String) -> Self {
        Self::Named(name.into())
    }
}

impl Error {
    pub fn new(kind: ErrorKind, problem: impl Display) -> Self {
        Self { kind, field: None, problem: problem.to_string(), was_started: false, overflow: None }
    }

    pub fn invalid(field: impl Into<Field>, problem: impl Display) -> Self {
        Self { field: Some(field.into()), ..Self::new(ErrorKind::Invalid, problem) }
    }

    pub fn too_long(field: impl Into<Field>, problem: impl Display) -> Self {
        Self { kind: ErrorKind::TooLong, ..Self::invalid(field, problem) }
    }

    /// For an input of this many `tokens`. LiteLLM and other clients know the error by these words of OpenAI's.
    pub fn overflow(tokens: impl Display, context: usize) -> Self {
        let problem = format!(
            "has {tokens} tokens, which leaves no room: this model's maximum context length is {context} tokens"
        );
        let overflow = Some(Box::new(Overflow { tokens: tokens.to_string(), context }));
        Self { overflow, ..Self::too_long(Field::Input, problem) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::Sampling(SamplingError::NoValidToken | SamplingError::NoWayOn(_)) => {
                ErrorKind::NoValidToken
            }
            Failure::Sampling(SamplingError::Grammar(_)) => ErrorKind::Invalid,
            Failure::EngineStopped => ErrorKind::Unavailable,
            _ => ErrorKind::Internal,
        };
        Self { was_started: true, ..Self::new(kind, failure) }
    }
}

/// Refuses the request, naming `$field`, unless the condition holds.
macro_rules! require {
    ($condition:expr, $field:expr, $($problem:tt)+) => {
        if !$condition {
            return Err($crate::generate::error::Error::invalid($field, format_args!($($problem)+)));
        }
    };
}
pub(super) use require;

/// `value`, or a refusal that gives the range.
pub fn within<T: PartialOrd + Display>(
    field: impl Into<Field>,
    value: T,
    range: impl RangeBounds<T>,
) -> Result<T> {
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
    Err(Error::invalid(field, format!("must be {rule}, not {value}")))
}

/// A control's value, or else its default, as an f32 within `range`.
pub fn number(
    name: &'static str,
    value: Option<f64>,
    default: f64,
    range: impl RangeBounds<f64>,
) -> Result<f32> {
    let value = within(name, value.unwrap_or(default), range)? as f32;
    require!(value.is_finite(), name, "is too large for a 32-bit float");
    Ok(value)
}
