//! `GET /v1/models`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::generate::{Listed, ModelTask};

#[derive(Serialize, JsonSchema)]
pub struct ModelList {
    #[schemars(extend("const" = "list"))]
    object: &'static str,
    data: Vec<Model>,
}

#[derive(Serialize, JsonSchema)]
pub struct Model {
    id: String,
    #[schemars(extend("const" = "model"))]
    object: &'static str,
    created: i64,
    owned_by: &'static str,
    /// The folder or hub id that the model came from.
    root: String,
    parent: (),
    max_model_len: usize,
    task: ModelTask,
    /// Whether it is in memory. Otherwise its next request loads it.
    loaded: bool,
}

/// Each model under each of its names.
pub fn list(models: &[Listed]) -> ModelList {
    let data = models.iter().flat_map(|model| model.names.iter().map(|name| describe(model, name)));
    ModelList { object: "list", data: data.collect() }
}

pub fn describe(model: &Listed, name: &str) -> Model {
    Model {
        id: name.to_owned(),
        object: "model",
        created: model.created,
        owned_by: "sconce",
        root: model.source.clone(),
        parent: (),
        max_model_len: model.facts.context_len,
        task: model.facts.task,
        loaded: model.loaded.is_some(),
    }
}
