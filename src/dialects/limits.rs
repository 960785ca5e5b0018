//! How large a body may be. Each check comes before the work that it bounds.

use std::io::Write;

use serde::Serialize;
use serde_json::{Map, Value};

use super::error::{ApiError, BAD_REQUEST, PAYLOAD_TOO_LARGE, Result, require};

/// The fields that are compiled to a grammar.
const SCHEMA_FIELDS: [&str; 11] = [
    "tools",
    "format",
    "response_format",
    "structured_outputs",
    "text",
    "output_config",
    "output_format",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
];

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub body_bytes: usize,
    pub json_depth: usize,
    pub json_values: usize,
    pub schema_bytes: usize,
}

impl BodyLimits {
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes <= self.body_bytes {
            return Ok(());
        }
        let message = format!("the body is over {} bytes (--max-body-size)", self.body_bytes);
        Err(ApiError::new(PAYLOAD_TOO_LARGE, message))
    }

    /// Measures JSON without parsing it, since a parsed value takes up to a hundred times its text's room.
    pub(super) fn check_json(&self, text: &[u8]) -> Result<()> {
        let (mut depth, mut values, mut is_in_string) = (0usize, 1, false);
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            match (is_in_string, byte) {
                (_, b'"') => is_in_string = !is_in_string,
                (true, b'\\') => _ = bytes.next(),
                (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
                (false, b']' | b'}') => depth = depth.saturating_sub(1),
                (false, b',' | b':') => values += 1,
                _ => continue,
            }
            let problem = if depth > self.json_depth {
                format!("the JSON is nested more than {} deep (--max-json-depth)", self.json_depth)
            } else if values > self.json_values {
                format!("the JSON has more than {} keys and values (--max-json-values)", self.json_values)
            } else {
                continue;
            };
            return Err(ApiError::new(BAD_REQUEST, problem));
        }
        Ok(())
    }

    /// For JSON inside strings, which may be broken, so that all of its punctuation counts.
    pub(super) fn check_quoted_json<'a>(
        &self,
        param: &str,
        texts: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let mut values = texts.flat_map(str::bytes).filter(|byte| b"[{,:".contains(byte));
        require!(
            values.nth(self.json_values).is_none(),
            param,
            "the JSON in its strings has more than {} keys and values (--max-json-values)",
            self.json_values
        );
        Ok(())
    }

    pub(super) fn check_schemas(&self, fields: &Map<String, Value>) -> Result<()> {
        let mut given = SCHEMA_FIELDS.into_iter().filter_map(|name| Some((name, fields.get(name)?)));
        given.try_for_each(|(name, value)| self.check_schema(name, value))
    }

    pub(super) fn check_schema(&self, path: &str, value: &impl Serialize) -> Result<()> {
        let fits = serde_json::to_writer(Room(self.schema_bytes), value).is_ok();
        require!(fits, path, "is over {} bytes (--max-schema-size)", self.schema_bytes);
        Ok(())
    }
}

/// Takes this many bytes, and then fails.
struct Room(usize);

impl Write for Room {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(std::io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
