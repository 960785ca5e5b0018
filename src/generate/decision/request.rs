//! What a client asks to have decided, in no dialect's terms.

use crate::generate::error::Field;

pub struct Decision {
    /// Names the request in the log.
    pub id: String,
    pub state: String,
    pub questions: Vec<Question>,
    /// Lower is admitted first and preempted last.
    pub priority: i64,
    pub cache_salt: Option<String>,
}

pub struct Question {
    /// Names it in an error.
    pub field: Field,
    pub kind: QuestionKind,
    pub instructions: String,
    pub alternatives: Vec<Alternative>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum QuestionKind {
    YesNo,
    Choice,
    /// Its alternatives are numbered levels.
    Score,
}

pub struct Alternative {
    /// What the model would write to choose it.
    pub label: String,
    pub description: Option<String>,
}
