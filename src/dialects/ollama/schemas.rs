//! The JSON Schemas of requests. They come from the types that read them.

use schemars::SchemaGenerator;
use serde_json::Value;

use super::chat::{ChatFields, ChoiceFields};
use super::embed::{InputField, PromptField, VectorFields};
use super::generate::GenerateFields;
use super::options::OptionsField;
use super::pull::PullFields;
use super::residence::KeepAliveField;
use super::settings::{REFUSED, SharedFields};
use super::show::NameFields;
use crate::dialects::conversation::TemplateFields;
use crate::dialects::retrieving::RetrievalFields;
use crate::dialects::schemas::{GENERATING, Group, MODEL, fields, merged, request};

const SHARED: &[Group] =
    &[fields::<SharedFields>, fields::<OptionsField>, fields::<KeepAliveField>, fields::<TemplateFields>];
const EMBEDDING: &[Group] =
    &[fields::<VectorFields>, fields::<RetrievalFields>, fields::<OptionsField>, fields::<KeepAliveField>];

/// The schema of each route's body, with its name.
pub fn requests(generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
    let routes: [(&str, &[&[Group]]); _] = [
        ("OllamaChatRequest", &[&[fields::<ChatFields>, fields::<ChoiceFields>], SHARED, GENERATING]),
        ("OllamaGenerateRequest", &[&[fields::<GenerateFields>], SHARED, GENERATING]),
        ("OllamaEmbedRequest", &[MODEL, &[fields::<InputField>], EMBEDDING]),
        ("OllamaEmbeddingsRequest", &[MODEL, &[fields::<PromptField>], EMBEDDING]),
        ("OllamaShowRequest", &[&[fields::<NameFields>]]),
        ("OllamaPullRequest", &[&[fields::<NameFields>, fields::<PullFields>]]),
    ];
    let schema = |(name, groups)| {
        let mut properties = merged(generator, groups);
        properties.retain(|name, _| REFUSED.iter().all(|(refused, ..)| name != refused));
        request(name, properties, &[])
    };
    routes.into_iter().map(schema).collect()
}
