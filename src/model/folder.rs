//! A model's folder, and the small files in it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json;

pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).is_file()
    }

    /// A text file, if it exists.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name);
        match std::fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text.strip_prefix('\u{FEFF}').map(str::to_owned).unwrap_or(text))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn required_text(&self, name: &str) -> Result<String> {
        self.text(name)?.with_context(|| self.lacks(name))
    }

    /// A JSON file of settings, if it exists.
    pub fn settings<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| match json::parse(text.as_bytes())? {
            Value::Object(fields) => Ok(json::read(fields)?),
            _ => bail!("it is not a JSON object"),
        };
        let settings = self.text(name)?.map(parse).transpose();
        settings
            .with_context(|| format!("{} is broken; mend it or download it again", self.path(name).display()))
    }

    pub fn required_settings<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.settings(name)?.with_context(|| self.lacks(name))
    }

    /// The names of the files that hold the weights.
    pub fn weight_files(&self) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Index {
            weight_map: std::collections::HashMap<String, String>,
        }
        if self.has(WEIGHTS) {
            return Ok(vec![WEIGHTS.to_owned()]);
        }
        let index: Index = self.settings(WEIGHTS_INDEX)?.with_context(|| self.lacks(WEIGHTS))?;
        let names: std::collections::BTreeSet<_> = index.weight_map.into_values().collect();
        if let Some(name) = names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
            bail!(
                "{} names {name:?}, which is not a file of that folder",
                self.path(WEIGHTS_INDEX).display()
            );
        }
        Ok(names.into_iter().collect())
    }

    pub fn lacks(&self, name: &str) -> String {
        format!(
            "{} has no {name}; give a complete model in Hugging Face's safetensors format",
            self.0.display()
        )
    }
}
