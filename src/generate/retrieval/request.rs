//! What a client asks of a retrieval model, in no dialect's terms.

use crate::generate::task::ModelTask;

pub struct RetrievalRequest {
    /// Names the request in the log.
    pub id: String,
    pub job: Job,
    /// Without it, an input that is too long is refused.
    pub truncation: Option<Truncation>,
    /// Lower goes first.
    pub priority: i64,
}

pub enum Job {
    Embed(Embed),
    Rerank(Rerank),
}

impl Job {
    pub fn task(&self) -> ModelTask {
        match self {
            Self::Embed(_) => ModelTask::Embed,
            Self::Rerank(_) => ModelTask::Rerank,
        }
    }
}

#[derive(Default)]
pub struct Embed {
    pub inputs: Vec<Passage>,
    /// One of the model's prompts, in place of its default one.
    pub prompt_name: Option<String>,
    /// Chooses a prompt too, if the model has one for it.
    pub purpose: Option<Purpose>,
    /// Keeps only the start of each vector.
    pub dimensions: Option<i64>,
    /// Whether vectors get a length of 1. By default the model says.
    pub normalize: Option<bool>,
}

pub enum Passage {
    Text(String),
    /// The model reads exactly these.
    Tokens(Vec<i64>),
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Query,
    Document,
}

#[derive(Default)]
pub struct Rerank {
    pub query: String,
    pub documents: Vec<String>,
    /// What makes a document relevant, for a model that can be told.
    pub instruction: Option<String>,
    /// Cuts each document to this many tokens.
    pub document_tokens: Option<usize>,
    /// Leaves out the model's activation.
    pub wants_logits: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Truncation {
    /// In place of the model's limit.
    pub tokens: Option<usize>,
    pub keeps_end: bool,
}
