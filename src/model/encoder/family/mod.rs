//! The architectures that the encoder runs.

mod bert;
mod definition;
mod nomic;
mod roberta;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use self::definition::EncoderFamily;
use super::config::EncoderConfig;
use crate::model::folder::Folder;
use crate::model::settings::Settings;

const FILE: &str = "config.json";

pub const ENCODERS: &[EncoderFamily] =
    &[bert::BERT, roberta::ROBERTA, roberta::XLM_ROBERTA, nomic::NOMIC_BERT];

/// The family that the fields of a `config.json` name. The type decides, since the class varies by head.
pub fn encoder_family(fields: &Map<String, Value>) -> Option<&'static EncoderFamily> {
    let class = fields.get("architectures").and_then(|names| names[0].as_str()).unwrap_or_default();
    ENCODERS.iter().find(|family| match fields.get("model_type").and_then(Value::as_str) {
        Some(model_type) => model_type == family.model_type,
        None => {
            class.strip_prefix(family.stem).is_some_and(|head| head == "Model" || head.starts_with("For"))
        }
    })
}

/// Absent if the model is no encoder.
pub fn read_encoder_config(folder: &Folder) -> Result<Option<EncoderConfig>> {
    let fields = folder.required_settings(FILE)?;
    let Some(family) = encoder_family(&fields) else { return Ok(None) };
    let settings = Settings::new(fields, family.defaults, family.synonyms, &family.names)?;
    let config = settings.refuse("quantization_config").and_then(|()| (family.read)(&settings));
    config.map(Some).with_context(|| format!("cannot run the model of {}", folder.path(FILE).display()))
}
