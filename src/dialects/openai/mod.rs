//! OpenAI's API, with the additions that vLLM made to it.
//!
//! `chat`, `completions` and `responses` each translate to and from the core, and never through one
//! another. The files beside them are what they share.

pub mod chat;
mod choices;
pub mod completions;
mod delivery;
pub mod embeddings;
mod envelope;
mod error;
mod fields;
mod logprobs;
mod messages;
pub mod models;
pub mod rerank;
pub mod responses;
pub mod schemas;
pub mod tokens;

pub use self::delivery::ReportFields;
pub use self::error::ErrorBody;
