//! Errors in Anthropic's shape.

use schemars::JsonSchema;
use serde::Serialize;

use crate::dialects::error::{ApiError, TOO_LONG};
use crate::generate::Overflow;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AnthropicError")]
pub struct ErrorBody {
    #[schemars(extend("const" = "error"))]
    r#type: &'static str,
    error: ErrorDetails,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AnthropicErrorDetails")]
pub struct ErrorDetails {
    /// Such as invalid_request_error.
    r#type: &'static str,
    message: String,
}

impl From<&ApiError> for ErrorBody {
    fn from(error: &ApiError) -> Self {
        Self { r#type: "error", error: error.into() }
    }
}

impl From<&ApiError> for ErrorDetails {
    fn from(error: &ApiError) -> Self {
        let r#type = match error.status {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            408 => "timeout_error",
            413 => "request_too_large",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        // Claude Code shortens its conversation only if it finds these words, and reads the figures after them.
        let message = match error.overflow.as_deref() {
            Some(Overflow { tokens, context }) => {
                format!("prompt is too long: {tokens} tokens > {} maximum", context.saturating_sub(1))
            }
            None if error.code == Some(TOO_LONG) => format!("prompt is too long: {}", error.message),
            None => error.message.clone(),
        };
        Self { r#type, message }
    }
}
