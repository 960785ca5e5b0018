//! What a model is for.

use schemars::JsonSchema;
use serde::Serialize;

use super::error::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelTask {
    #[default]
    Generate,
    Embed,
    Rerank,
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
