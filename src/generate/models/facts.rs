//! What is known of a model without reading its weights.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;

use crate::generate::error::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelTask {
    #[default]
    Generate,
    Embed,
    Rerank,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub task: ModelTask,
    /// As Transformers names it.
    pub architecture: String,
    /// Of its files.
    pub format: &'static str,
    /// Of most of its weights, once they are loaded.
    pub weight_type: String,
    pub parameters: u64,
    pub file_bytes: u64,
    pub modified: SystemTime,
    /// Its cache may turn out to hold less.
    pub context_len: usize,
    pub hidden_size: usize,
    pub sees_images: bool,
    /// The memory that it takes beside its cache.
    pub weight_bytes: u64,
}

impl ModelTask {
    /// For a model of this task that is asked for another.
    pub fn refusal(self, name: &str, asked: Self) -> Error {
        let routes = match self {
            Self::Generate => "/v1/chat/completions or /v1/completions",
            Self::Embed => "/v1/embeddings",
            Self::Rerank => "/v1/rerank",
        };
        let (own, asked) = (self.purpose(), asked.purpose());
        Error::invalid("model", format!("{name} is a model for {own}, not for {asked}; use it with {routes}"))
    }

    fn purpose(self) -> &'static str {
        match self {
            Self::Generate => "generating text",
            Self::Embed => "embeddings",
            Self::Rerank => "reranking",
        }
    }
}
