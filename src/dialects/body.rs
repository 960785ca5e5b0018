//! A request's JSON, from which each typed group of fields takes its own. What is left over is unknown.

use std::collections::HashMap;

use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::{Map, Value};

use super::error::{ApiError, BAD_REQUEST, Result, require};
use super::limits::BodyLimits;
use crate::generate::{Field, FieldNames, top_field};
use crate::json::{self, FieldError};

pub struct Body {
    fields: Map<String, Value>,
    ignored: Vec<String>,
    /// For each field that was lifted out of another, where the client wrote it.
    origins: HashMap<String, String>,
    pub(super) limits: BodyLimits,
    pub(super) ids: Ids,
}

/// What a request may be called, beside its own field for that.
#[derive(Clone)]
pub struct Ids {
    /// From the `X-Request-Id` header.
    pub given: Option<String>,
    /// It is drawn once, since a body may be parsed twice.
    pub random: String,
}

impl Body {
    pub fn parse(bytes: &[u8], limits: BodyLimits, ids: Ids) -> Result<Self> {
        let broken =
            |problem| ApiError::new(BAD_REQUEST, format!("the body is not a JSON object: {problem}"));
        limits.check_json(bytes)?;
        let Value::Object(mut fields) = json::parse(bytes).map_err(|error| broken(error.to_string()))? else {
            return Err(broken("it is JSON of another kind".to_owned()));
        };
        json::tidy(&mut fields);
        limits.check_schemas(&fields)?;
        Ok(Self { fields, ignored: Vec::new(), origins: HashMap::new(), limits, ids })
    }

    /// Takes the fields that the struct `T` declares.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let fields = field_names::<T>().iter().filter_map(|&name| self.fields.shift_remove_entry(name));
        json::read(fields.collect())
            .map_err(|FieldError { path, problem }| ApiError::invalid(&self.as_written(&path), problem))
    }

    /// Makes the members of the object `parent` fields of the body, each under the name that `rename` gives it.
    pub(super) fn lift(
        &mut self,
        parent: &str,
        members: Map<String, Value>,
        rename: fn(&str) -> &str,
    ) -> Result<()> {
        for (key, value) in members {
            let (name, path) = (rename(&key), format!("{parent}.{key}"));
            let agrees = self.fields.get(name).is_none_or(|other| *other == value);
            require!(agrees, &path, "differs from `{}`, which sets the same thing", self.as_written(name));
            self.fields.insert(name.to_owned(), value);
            self.origins.insert(name.to_owned(), path);
        }
        self.limits.check_schemas(&self.fields)
    }

    /// Lets the core's errors name each lifted field that has been read as the client wrote it.
    pub(super) fn name_lifted(&self, names: &mut FieldNames) {
        let taken = self.origins.keys().filter(|name| !self.has(name)).map(|name| Field::from(name.clone()));
        for field in [Field::MaxTokens, Field::MinTokens, Field::Constraint].into_iter().chain(taken) {
            let origin = self.origins.get(&names.path(&field));
            names.exceptions.extend(origin.map(|path| (field, path.clone())));
        }
    }

    fn as_written(&self, path: &str) -> String {
        let (field, rest) = path.split_at(top_field(path).len());
        self.origins.get(field).map_or_else(|| path.to_owned(), |origin| format!("{origin}{rest}"))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Whether the field is absent, or is an empty string or list.
    pub(super) fn is_blank(&self, name: &str) -> bool {
        self.fields.get(name).is_none_or(|value| value == "" || value.as_array().is_some_and(Vec::is_empty))
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        self.fields.shift_remove(name)
    }

    /// Refuses each field of the table, with its remedy, unless it has the harmless value, which is in JSON.
    pub(super) fn refuse(&mut self, table: &[(&str, &str, &str)]) -> Result<()> {
        for &(name, harmless, remedy) in table {
            let is_harmless =
                |value: Value| serde_json::from_str::<Value>(harmless).is_ok_and(|known| known == value);
            require!(
                self.take(name).is_none_or(is_harmless),
                &self.as_written(name),
                "is not supported on this route: {remedy}"
            );
        }
        Ok(())
    }

    /// Notes something that was read but has no effect.
    pub(super) fn ignore(&mut self, name: impl Into<String>) {
        self.ignored.push(name.into());
    }

    /// Notes the keys that the object in the field `parent` does not declare.
    pub(super) fn ignore_within(&mut self, parent: &str, unknown: &Map<String, Value>) {
        let given = unknown.iter().filter(|(_, value)| !value.is_null());
        self.ignored.extend(given.map(|(key, _)| format!("{parent}.{key}")));
    }

    /// The fields that nothing took, and those that were noted.
    pub fn into_ignored(self) -> impl Iterator<Item = String> {
        let Self { fields, ignored, mut origins, .. } = self;
        fields.into_iter().map(move |(name, _)| origins.remove(&name).unwrap_or(name)).chain(ignored)
    }
}

/// The names of a struct's fields, as its derived `Deserialize` lists them.
fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names are wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            names: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = names;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut names: &[&str] = &[];
    let _ = T::deserialize(Probe(&mut names));
    names
}
