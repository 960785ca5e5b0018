//! What kind of model a folder holds, for a bug report.

use anyhow::Result;

use super::encoder::{encoder_family, read_encoder_config};
use super::family::{identify, read_config};
use super::folder::Folder;
use super::weights::Weights;

pub struct Summary {
    /// As Transformers names its language model.
    pub architecture: String,
    pub layers: usize,
    /// Of its files.
    pub format: &'static str,
    /// Of its tensors, from the one that holds the most weights down.
    pub types: Vec<String>,
}

impl Summary {
    /// Reads no weights.
    pub fn read(folder: &Folder) -> Result<Self> {
        let format = match folder.gguf() {
            Some(_) => "GGUF",
            None if folder.weight_files()?.iter().any(|name| name.ends_with(".bin")) => "PyTorch",
            None => "safetensors",
        };
        let family = encoder_family(&folder.required_settings("config.json")?);
        let (architecture, layers) = match family.zip(read_encoder_config(folder)?) {
            Some((family, config)) => (format!("{}Model", family.stem), config.layers),
            None => (identify(folder)?.0.architecture.to_owned(), read_config(folder)?.layers.len()),
        };
        Ok(Self { architecture, layers, format, types: Weights::open(folder)?.types() })
    }
}
