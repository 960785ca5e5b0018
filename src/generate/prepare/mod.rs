//! From a typed request to one that the engine can run. `request.rs` has the steps, in order.
//!
//! All of this blocks, for seconds at worst, so callers keep it off the threads that serve connections.

mod chat;
mod compiling;
mod context;
mod decision;
mod embeddings;
mod guide;
mod healing;
mod images;
mod lengths;
mod limits;
mod llama_samplers;
mod partings;
mod request;
mod retrieval;
mod rewinds;
mod sampling;
mod text;
mod tokenize;
mod tools;

pub use self::decision::{check_decision_limits, decide};
pub use self::limits::check_limits;
pub use self::request::{foresee, prepare};
pub use self::retrieval::{check_retrieval_limits, retrieve};
pub use self::tokenize::tokenize;
