//! The JSON Schemas of requests. They come from the types that read them.

use schemars::SchemaGenerator;
use serde_json::Value;

use super::prompt::PromptFields;
use super::request::{MessageFields, REFUSED};
use super::tools::ToolFields;
use crate::dialects::conversation::TemplateFields;
use crate::dialects::schemas::{GENERATING, Group, MODEL, fields, merged, request};

const PROMPT: &[Group] = &[fields::<PromptFields>, fields::<ToolFields>, fields::<TemplateFields>];

/// The schema of each route's body, with its name.
pub fn requests(generator: &mut SchemaGenerator) -> [(String, Value); 2] {
    let mut message = merged(generator, &[PROMPT, &[fields::<MessageFields>], GENERATING]);
    message.retain(|name, _| REFUSED.iter().all(|(refused, ..)| name != refused));
    let count = merged(generator, &[MODEL, PROMPT]);
    [request("MessagesRequest", message, &["messages"]), request("CountTokensRequest", count, &["messages"])]
}
