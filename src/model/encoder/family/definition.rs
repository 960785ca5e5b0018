//! What an encoder family's file must give.

use anyhow::Result;

use crate::model::encoder::config::{EncoderConfig, EncoderNames};
use crate::model::settings::{Settings, Synonyms};

pub struct EncoderFamily {
    /// What Transformers puts before `Model` or `ForSequenceClassification`.
    pub stem: &'static str,
    pub model_type: &'static str,
    pub synonyms: Synonyms,
    /// In JSON, what Transformers assumes where published files are silent.
    pub defaults: &'static str,
    pub names: EncoderNames,
    pub read: fn(&Settings<EncoderNames>) -> Result<EncoderConfig>,
}
