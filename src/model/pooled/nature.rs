//! What a model's own settings say it is for.

use anyhow::{Result, bail};
use serde_json::Value;

use super::interface::Pooling;
use crate::model::encoder::read_encoder_config;
use crate::model::family::read_config;
use crate::model::folder::Folder;
use crate::model::gguf::Metadata;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nature {
    /// An encoder cannot generate. A decoder can both generate and pool.
    pub is_encoder: bool,
    /// Absent unless `config.json` names a classifier, or a GGUF file a pooling.
    pub pooling: Option<Pooling>,
}

impl Nature {
    /// Reads no weights. Fails if the model is of no family that we run.
    pub fn read(folder: &Folder) -> Result<Self> {
        let is_encoder = read_encoder_config(folder)?.is_some();
        if !is_encoder {
            read_config(folder)?;
        }
        if let Some(gguf) = folder.gguf() {
            return Ok(Self { is_encoder, pooling: gguf_pooling(&gguf.metadata()?, is_encoder)? });
        }
        let config: Value = folder.required_settings("config.json")?;
        let class = config["architectures"][0].as_str().unwrap_or_default();
        Ok(Self {
            is_encoder,
            pooling: class.ends_with("ForSequenceClassification").then_some(Pooling::Classifier),
        })
    }
}

fn gguf_pooling(metadata: &Metadata, is_encoder: bool) -> Result<Option<Pooling>> {
    let [has_pooler, has_output] =
        ["cls.weight", "cls.output.weight"].map(|name| metadata.tensor(name).is_some());
    let pooling = match metadata.raw("pooling_type").as_u64().unwrap_or(0) {
        // Conversion gives an encoder's head no pooling key.
        _ if has_pooler || has_output => Some(Pooling::Classifier),
        0 => None,
        1 => Some(Pooling::Mean),
        2 => Some(Pooling::Cls),
        3 => Some(Pooling::LastToken),
        4 => Some(Pooling::Classifier),
        other => bail!("{} is {other}, which is not supported", metadata.quoted("pooling_type")),
    };
    if pooling == Some(Pooling::Classifier) && !(has_output && (has_pooler || !is_encoder)) {
        bail!(
            "this GGUF file lacks a layer of its classifier, so its scores would be wrong; use the model's safetensors version"
        );
    }
    Ok(pooling)
}
