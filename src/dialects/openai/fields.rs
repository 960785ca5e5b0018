//! The fields that OpenAI's generating routes take, beside those of every dialect.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::dialects::body::Body;
use crate::dialects::constraints::Format;
use crate::dialects::error::{Result, require};
use crate::dialects::fields::{self, Route};
use crate::generate::{FieldNames, Request};

/// Fields that would change the result and that we do not honour, with what to do instead.
const REFUSED: [(&str, &str); 3] = [
    ("functions", "use `tools`"),
    ("function_call", "use `tool_choice`"),
    ("audio", "this server writes only text"),
];

/// Fields of other servers that change nothing here, or that we refuse when they would.
#[derive(Deserialize)]
struct ForeignFields {
    best_of: Option<i64>,
    modalities: Option<Vec<String>>,
    #[serde(rename = "user")]
    _user: Option<String>,
    /// We never put spaces between tokens, so either value gives the text as the model wrote it.
    #[serde(rename = "spaces_between_special_tokens")]
    _spaces_between_special_tokens: Option<bool>,
    #[serde(rename = "guided_decoding_backend")]
    _guided_decoding_backend: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct FormatField {
    /// A constraint whose type is text, json_object, json_schema or structural_tag.
    response_format: Option<Map<String, Value>>,
}

pub fn read(body: &mut Body, route: Route) -> Result<(Request, FieldNames)> {
    let (request, names) = fields::read(body, route)?;
    refuse_foreign(body, request.output.n.unwrap_or(1))?;
    Ok((request, names))
}

/// The `response_format` of a completion or a chat.
pub fn response_format(body: &mut Body) -> Result<Option<Format>> {
    let FormatField { response_format } = body.read()?;
    let schema_path = &["json_schema", "schema"];
    Ok(response_format.map(|members| Format { field: "response_format", members, schema_path }))
}

fn refuse_foreign(body: &mut Body, choices: i64) -> Result<()> {
    for (name, remedy) in REFUSED {
        require!(!body.has(name), name, "is not supported: {remedy}");
    }
    let foreign: ForeignFields = body.read()?;
    require!(foreign.best_of.is_none_or(|count| count <= choices), "best_of", "is not supported above `n`");
    let is_text = foreign.modalities.iter().flatten().all(|kind| kind == "text");
    require!(is_text, "modalities", "only \"text\" is supported");
    Ok(())
}
