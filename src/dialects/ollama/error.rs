//! Errors in Ollama's shape, as a reply or as the last line of a stream.

use schemars::JsonSchema;
use serde::Serialize;

use crate::dialects::error::ApiError;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaError")]
pub struct ErrorBody {
    error: String,
}

impl From<&ApiError> for ErrorBody {
    fn from(error: &ApiError) -> Self {
        Self { error: error.message.clone() }
    }
}
