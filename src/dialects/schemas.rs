//! Makes the JSON Schema of a route's body from the structs that read its fields.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::constraints::ConstraintFields;
use super::fields::{AliasFields, ModelField, QueueFields};
use super::withdrawn::WithdrawnField;
use crate::generate::{OutputControls, SamplingControls};

/// Gives the schema of each field in one struct.
pub type Group = fn(&mut SchemaGenerator) -> Map<String, Value>;

pub const MODEL: &[Group] = &[fields::<ModelField>];
pub const GENERATING: &[Group] = &[
    fields::<ModelField>,
    fields::<SamplingControls>,
    fields::<OutputControls>,
    fields::<AliasFields>,
    fields::<ConstraintFields>,
    fields::<QueueFields>,
    fields::<WithdrawnField>,
];

pub fn request(name: &str, properties: Map<String, Value>, required: &[&str]) -> (String, Value) {
    (name.to_owned(), json!({"type": "object", "required": required, "properties": properties}))
}

pub fn merged(generator: &mut SchemaGenerator, groups: &[&[Group]]) -> Map<String, Value> {
    groups.concat().into_iter().flat_map(|group| group(generator)).collect()
}

pub fn fields<T: JsonSchema>(generator: &mut SchemaGenerator) -> Map<String, Value> {
    match T::json_schema(generator).remove("properties") {
        Some(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}
