//! Models that embed texts or rerank documents, and the requests to them.
//!
//! `prepare/retrieval.rs` checks and tokenizes a request, and hands its inputs to the model's thread. That
//! runs the inputs of all requests in shared batches.

mod batches;
mod inputs;
mod metrics;
mod model;
mod pending;
pub mod qwen;
mod recipe;
mod request;

pub use self::inputs::{Encoded, Encoder};
pub use self::model::RetrievalModel;
pub use self::pending::{Finishing, Pending, Retrieved};
pub use self::recipe::{Recipe, Signs};
pub use self::request::{Embed, Job, Passage, Purpose, Rerank, RetrievalRequest, Truncation};
