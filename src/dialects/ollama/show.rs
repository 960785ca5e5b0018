//! `POST /api/show`: one model, and what it can do. No weights are loaded for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::generate::BARE_TEMPLATE;
use super::models::Details;
use super::output::timestamp;
use crate::dialects::body::Body;
use crate::dialects::error::Result;
use crate::generate::{Abilities, Listed, ModelTask, Server};

#[derive(Deserialize, JsonSchema)]
pub struct NameFields {
    /// The model's name.
    model: Option<String>,
    /// An older name of model.
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaModel")]
pub struct Shown {
    modelfile: String,
    /// Lines of a name and a value.
    parameters: String,
    /// The chat template, in Jinja.
    template: String,
    details: Details,
    /// Under the names that GGUF has for them.
    model_info: Map<String, Value>,
    /// Of completion, tools, thinking, vision, insert, embedding and rerank.
    capabilities: Vec<&'static str>,
    modified_at: String,
}

/// Ollama's own client sends both fields, and leaves one empty.
pub(super) fn model_name(body: &mut Body) -> Result<Option<String>> {
    let NameFields { model, name } = body.read()?;
    Ok([model, name].into_iter().flatten().find(|name| !name.is_empty()))
}

/// Blocks.
pub fn answer(server: &Server, body: &mut Body) -> Result<Shown> {
    let name = model_name(body)?;
    let Listed { names, source, facts, .. } = server.models.describe(name.as_deref())?;
    let abilities = match facts.task {
        ModelTask::Generate => server.models.abilities(name.as_deref())?,
        _ => Abilities::default(),
    };
    let capabilities = [
        ("completion", facts.task == ModelTask::Generate),
        ("tools", abilities.calls_tools),
        ("thinking", abilities.thinks),
        ("vision", facts.sees_images),
        ("insert", abilities.fills_in_middle),
        ("embedding", facts.task == ModelTask::Embed),
        ("rerank", facts.task == ModelTask::Rerank),
    ];
    let details = Details::new(&facts);
    let family = &details.family;
    let model_info = [
        ("general.architecture".to_owned(), Value::from(family.as_str())),
        ("general.basename".to_owned(), names[0].as_str().into()),
        ("general.parameter_count".to_owned(), facts.parameters.into()),
        (format!("{family}.context_length"), facts.context_len.into()),
        (format!("{family}.embedding_length"), facts.hidden_size.into()),
    ];
    Ok(Shown {
        modelfile: format!("FROM {source}\n"),
        parameters: format!("num_ctx {}", facts.context_len),
        template: template(abilities),
        model_info: Map::from_iter(model_info),
        details,
        capabilities: capabilities
            .into_iter()
            .filter_map(|(name, is_able)| is_able.then_some(name))
            .collect(),
        modified_at: timestamp(facts.modified),
    })
}

/// Continue fills in the middle only if it finds Go's variable `.Suffix` here, so a comment names that.
fn template(Abilities { template, fills_in_middle, .. }: Abilities) -> String {
    let comment = if fills_in_middle { "{# Fills the gap between .Prompt and .Suffix #}" } else { "" };
    format!("{comment}{}", template.as_deref().unwrap_or(BARE_TEMPLATE))
}
