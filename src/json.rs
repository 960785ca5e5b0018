//! Reads JSON as people and other programs really write it.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Parses a document, with or without a byte-order mark.
pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes))
}

/// Makes `null` mean absent and `1.0` mean `1` in an object of settings. Nested objects are left
/// alone, since they may be data.
pub fn tidy(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| !value.is_null());
    fields.values_mut().for_each(round_whole_numbers);
}

fn round_whole_numbers(value: &mut Value) {
    const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
    if let Value::Array(items) = value {
        items.iter_mut().for_each(round_whole_numbers);
    } else if let Some(whole) =
        value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < LARGEST_EXACT)
    {
        *value = Value::from(whole as i64);
    }
}

/// A value of the wrong type or shape.
#[derive(Debug, thiserror::Error)]
#[error("`{path}`: {problem}")]
pub struct FieldError {
    pub path: String,
    pub problem: String,
}

/// Reads an object of settings, tidied, into a typed struct.
pub fn read<T: DeserializeOwned>(mut fields: Map<String, Value>) -> Result<T, FieldError> {
    tidy(&mut fields);
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| FieldError {
        path: error.path().to_string(),
        problem: error.into_inner().to_string(),
    })
}

/// A field that may be given as one item or as a list.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(untagged, expecting = "expected one item of the right type, or a list of them")]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn list(field: Option<Self>) -> Vec<T> {
        match field {
            None => Vec::new(),
            Some(Self::One(item)) => vec![item],
            Some(Self::Many(items)) => items,
        }
    }
}
