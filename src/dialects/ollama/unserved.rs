//! The routes that change Ollama's own store of models, which this server does not have.

use crate::dialects::error::ApiError;

const NOT_IMPLEMENTED: u16 = 501;
const CREATE: &str = "give the model's files to `sconce serve`, and its settings in a file for --config";

/// Each with what to do instead.
pub const UNSERVED: [(&str, &str); 5] = [
    ("/api/create", CREATE),
    ("/api/blobs/{digest}", CREATE),
    ("/api/copy", "give the model another name with --served-model-name, or `alias` in a file for --config"),
    ("/api/delete", "run `sconce rm` where the server runs"),
    ("/api/push", "upload the model's files with Hugging Face's own tools"),
];

pub fn refusal(route: &str, remedy: &str) -> ApiError {
    ApiError::new(NOT_IMPLEMENTED, format!("this server does not have {route}; {remedy}"))
}
