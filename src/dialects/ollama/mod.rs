//! Ollama's API.

pub mod chat;
pub mod embed;
mod error;
pub mod generate;
mod lines;
mod messages;
pub mod models;
mod options;
mod output;
pub mod pull;
mod residence;
mod schemas;
mod settings;
pub mod show;
pub mod unserved;

pub use self::error::ErrorBody;
pub use self::residence::Blank;
pub use self::schemas::requests;

/// Every route of the dialect is below it.
pub const PREFIX: &str = "/api/";
