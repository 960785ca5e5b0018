//! Ollama's API.

pub mod chat;
mod error;
pub mod generate;
mod lines;
mod messages;
mod options;
mod output;
mod schemas;
mod settings;

pub use self::error::ErrorBody;
pub use self::schemas::requests;

/// Every route of the dialect is below it.
pub const PREFIX: &str = "/api/";
