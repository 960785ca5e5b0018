//! Closed questions about one state, answered from the model's probabilities.
//!
//! Each question becomes a prompt that begins with the state and ends where the answer would start. They
//! run as one request, so the prefix cache reads the state once.

mod pending;
mod probe;
mod request;
mod tree;
pub mod wording;

pub use self::pending::{Decided, Deciding};
pub use self::probe::Probe;
pub use self::request::{Alternative, Decision, Question, QuestionKind};
pub use self::tree::{Odds, Tree};
