//! Structured output, in all its spellings.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::body::Body;
use super::error::{ApiError, Result, require};
use crate::grammar::{Constraint, JsonOptions, Unsupported, Whitespace};

/// A constraint in a route's own field: an object whose `type` says what kind it is.
pub struct Format {
    pub field: &'static str,
    pub members: Map<String, Value>,
    /// The keys that lead to the schema, if its type is `json_schema`.
    pub schema_path: &'static [&'static str],
}

#[derive(Deserialize, JsonSchema)]
pub struct ConstraintFields {
    /// One constraint on the output, with its options.
    structured_outputs: Option<StructuredOutputs>,
    /// Another spelling of structured_outputs.json.
    guided_json: Option<Value>,
    /// Another spelling of structured_outputs.regex.
    guided_regex: Option<String>,
    /// Another spelling of structured_outputs.choice.
    guided_choice: Option<Vec<String>>,
    /// Another spelling of structured_outputs.grammar.
    guided_grammar: Option<String>,
    /// Another spelling of structured_outputs.whitespace_pattern.
    guided_whitespace_pattern: Option<String>,
    /// Steers a constraint or a tool call to its close within max_tokens.
    finish_in_budget: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct StructuredOutputs {
    /// A JSON Schema that the output fits, as itself or in a string.
    json: Option<Value>,
    /// The output is any JSON object.
    json_object: Option<bool>,
    /// A regex that the whole output matches, with no look-around or back-references.
    regex: Option<String>,
    /// The output is one of these.
    choice: Option<Vec<String>>,
    /// A Lark or GBNF grammar that the output fits.
    grammar: Option<String>,
    /// Free text, in which tagged spans hold JSON that fits their schemas.
    structural_tag: Option<Value>,
    /// A regex for the gaps in JSON.
    whitespace_pattern: Option<String>,
    /// Allows no gaps in JSON.
    disable_any_whitespace: Option<bool>,
    /// Closes the objects that do not say otherwise.
    disable_additional_properties: Option<bool>,
    /// The same as the request's own field.
    finish_in_budget: Option<bool>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

pub struct Constraints {
    /// With the field that it came in.
    pub constraint: Option<(&'static str, Constraint)>,
    pub finish_in_budget: bool,
}

pub fn read(body: &mut Body, format: Option<Format>) -> Result<Constraints> {
    const OUTPUTS: &str = "structured_outputs";
    let fields: ConstraintFields = body.read()?;
    let has_outputs = fields.structured_outputs.is_some();
    let outputs = fields.structured_outputs.unwrap_or_default();
    body.ignore_within(OUTPUTS, &outputs.unknown);
    let options = json_options(&outputs, fields.guided_whitespace_pattern.as_ref())?;
    let schema = |param, schema| -> Result<_> {
        Ok(Constraint::JsonSchema { schema: document(param, schema)?, options: options.clone() })
    };

    let spellings = [
        (OUTPUTS, outputs.json.map(|json| schema(OUTPUTS, json)).transpose()?),
        (
            OUTPUTS,
            (outputs.json_object == Some(true)).then(|| Constraint::JsonObject { options: options.clone() }),
        ),
        (OUTPUTS, outputs.regex.map(Constraint::Regex)),
        (OUTPUTS, outputs.choice.map(Constraint::Choice)),
        (OUTPUTS, outputs.grammar.map(Constraint::Grammar)),
        (
            OUTPUTS,
            outputs
                .structural_tag
                .map(|tag| document(OUTPUTS, tag))
                .transpose()?
                .map(Constraint::StructuralTag),
        ),
        ("guided_json", fields.guided_json.map(|json| schema("guided_json", json)).transpose()?),
        ("guided_regex", fields.guided_regex.map(Constraint::Regex)),
        ("guided_choice", fields.guided_choice.map(Constraint::Choice)),
        ("guided_grammar", fields.guided_grammar.map(Constraint::Grammar)),
        match format {
            Some(format) => (format.field, format.constraint(options.clone())?),
            None => ("response_format", None),
        },
    ];
    let mut given = spellings.into_iter().filter_map(|(param, constraint)| Some((param, constraint?)));
    let constraint = given.next();
    if let (Some((first, _)), Some((second, _))) = (&constraint, given.next()) {
        return Err(ApiError::invalid(
            second,
            format!("a request takes one constraint, and `{first}` has one already"),
        ));
    }
    require!(
        !has_outputs || matches!(constraint, Some((OUTPUTS, _))),
        OUTPUTS,
        "needs one of `json`, `json_object`, `regex`, `choice`, `grammar` and `structural_tag`"
    );
    if !matches!(constraint, Some((_, Constraint::JsonSchema { .. } | Constraint::JsonObject { .. }))) {
        let param =
            if fields.guided_whitespace_pattern.is_some() { "guided_whitespace_pattern" } else { OUTPUTS };
        require!(options == JsonOptions::default(), param, "options for JSON need a JSON constraint");
    }
    Ok(Constraints {
        constraint,
        finish_in_budget: fields.finish_in_budget.or(outputs.finish_in_budget) == Some(true),
    })
}

fn json_options(outputs: &StructuredOutputs, guided_pattern: Option<&String>) -> Result<JsonOptions> {
    let rules = [
        (outputs.disable_any_whitespace == Some(true)).then_some(Whitespace::None),
        outputs.whitespace_pattern.clone().map(Whitespace::Pattern),
        guided_pattern.cloned().map(Whitespace::Pattern),
    ];
    let mut rules = rules.into_iter().flatten();
    let whitespace = rules.next().unwrap_or_default();
    require!(
        rules.next().is_none(),
        "structured_outputs",
        "give only one of `disable_any_whitespace` and a whitespace pattern"
    );
    Ok(JsonOptions {
        whitespace,
        unsupported: Unsupported::Refuse,
        disable_additional_properties: outputs.disable_additional_properties == Some(true),
    })
}

/// JSON that is given as itself or inside a string.
fn document(param: &str, value: Value) -> Result<Value> {
    let Value::String(text) = value else { return Ok(value) };
    crate::json::parse(text.as_bytes())
        .map_err(|error| ApiError::invalid(param, format!("the string is not JSON: {error}")))
}

impl Format {
    fn constraint(self, mut options: JsonOptions) -> Result<Option<Constraint>> {
        let (field, mut format) = (self.field, Value::Object(self.members));
        Ok(Some(match format["type"].as_str() {
            Some("text") => return Ok(None),
            Some("json_object") => Constraint::JsonObject { options },
            Some("structural_tag") => Constraint::StructuralTag(format),
            Some("json_schema") => {
                let beside_schema = self.schema_path.iter().rev().skip(1).rfold(&format, |it, key| &it[key]);
                if beside_schema["strict"] == false {
                    options.unsupported = Unsupported::Drop;
                }
                let schema = self.schema_path.iter().try_fold(&mut format, |value, key| value.get_mut(key));
                let schema = schema.map_or(Value::Null, Value::take);
                require!(
                    !schema.is_null(),
                    field,
                    "the type json_schema needs `{}`",
                    self.schema_path.join(".")
                );
                Constraint::JsonSchema { schema: document(field, schema)?, options }
            }
            _ => {
                let problem = "`type` must be text, json_object, json_schema or structural_tag";
                return Err(ApiError::invalid(field, problem));
            }
        }))
    }
}
