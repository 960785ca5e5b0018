//! The keys of `config.json`, read one at a time and under the names that Llama gives them.

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::names::Names;
use crate::json;

/// Bounds on sizes, far above any real model's, that keep their products from overflowing.
pub const MAX_COUNT: usize = 1 << 12;
pub const MAX_WIDTH: usize = 1 << 24;

/// Llama's name for a setting, and another family's.
pub type Synonyms = &'static [(&'static str, &'static str)];

/// `N` holds the names of the family's tensors.
pub struct Settings<N: 'static = Names> {
    pub names: &'static N,
    synonyms: Synonyms,
    fields: Map<String, Value>,
}

impl<N> Settings<N> {
    /// The file's fields, and then what its family says of them.
    pub fn new(
        mut given: Map<String, Value>,
        defaults: &str,
        synonyms: Synonyms,
        names: &'static N,
    ) -> Result<Self> {
        json::tidy(&mut given);
        let mut fields: Map<_, _> = serde_json::from_str(defaults)?;
        fields.extend(given);
        Ok(Self { names, synonyms, fields })
    }

    /// The name that this file has for `key`, or should have.
    fn name<'a>(&self, key: &'a str) -> &'a str {
        let synonym = self.synonyms.iter().find(|(usual, _)| *usual == key);
        synonym.filter(|_| !self.fields.contains_key(key)).map_or(key, |(_, own)| own)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let name = self.name(key);
        self.fields.get(name).map(T::deserialize).transpose().with_context(|| format!("`{name}`"))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    /// A number from 1 to `most`, which must be there unless it has a `default`.
    pub fn size(&self, key: &str, default: Option<usize>, most: usize) -> Result<usize> {
        let name = self.name(key);
        let value = self.get(key)?.or(default).with_context(|| format!("`{name}` is missing"))?;
        ensure!((1..=most).contains(&value), "`{name}` is {value}, and must be from 1 to {most}");
        Ok(value)
    }

    /// As [`Settings::size`], for a part that 0 or nothing leaves out.
    pub fn optional_size(&self, key: &str, most: usize) -> Result<Option<usize>> {
        self.get::<usize>(key)?.filter(|&size| size > 0).map(|_| self.size(key, None, most)).transpose()
    }

    /// A finite number above 0, if the file has one.
    pub fn positive(&self, key: &str) -> Result<Option<f32>> {
        let value = self.get::<f32>(key)?;
        ensure!(
            value.is_none_or(|value| value.is_normal() && value > 0.0),
            "`{}` must be above 0",
            self.name(key)
        );
        Ok(value)
    }

    /// Fails if the file has another value than the only one that we run.
    pub fn require(&self, key: &str, expected: impl Into<Value>) -> Result<()> {
        let (name, expected) = (self.name(key), expected.into());
        match self.fields.get(name).filter(|&value| *value != expected) {
            Some(value) => bail!("`{name}` is {value}, and only {expected} is supported"),
            None => Ok(()),
        }
    }

    /// Fails if the file switches on a feature that we lack.
    pub fn refuse(&self, key: &str) -> Result<()> {
        ensure!(self.fields.get(key).is_none_or(|value| value == false), "`{key}` is not supported");
        Ok(())
    }
}
