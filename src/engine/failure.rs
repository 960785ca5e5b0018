//! Why a request failed, and how a panic is kept to one request.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sampling::SamplingError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sampling(#[from] SamplingError),
    #[error("the engine failed: {0}")]
    Fault(String),
    #[error("the engine failed: {0}")]
    Panic(String),
    #[error("the engine has stopped")]
    EngineStopped,
}

impl Failure {
    /// A panic's message may quote the prompt, and its hook has logged the place.
    pub fn log(&self) {
        if !matches!(self, Self::Panic(_)) {
            tracing::error!("{self}");
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(format!("{error:#}"))
    }
}

/// Turns a panic into a failure.
pub fn contained<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::Panic(message.unwrap_or("a panic").to_owned()))
    })
}
