//! RoBERTa and XLM-RoBERTa: BERT with positions that start after the padding token, and another head.

use anyhow::{Result, ensure};

use super::bert::{BERT, NAMES};
use super::definition::EncoderFamily;
use crate::model::encoder::config::{EncoderConfig, EncoderNames, Positions};
use crate::model::settings::Settings;

pub const ROBERTA: EncoderFamily = EncoderFamily {
    stem: "Roberta",
    model_type: "roberta",
    names: EncoderNames { classifier: ["classifier.dense", "classifier.out_proj"], ..NAMES },
    read,
    ..BERT
};

pub const XLM_ROBERTA: EncoderFamily =
    EncoderFamily { stem: "XLMRoberta", model_type: "xlm-roberta", ..ROBERTA };

fn read(settings: &Settings<EncoderNames>) -> Result<EncoderConfig> {
    let (config, padding) = (EncoderConfig::new(settings)?, settings.or("pad_token_id", 1u32)?);
    let max_tokens = config.max_tokens.saturating_sub(padding as usize + 1);
    ensure!(max_tokens > 0, "`pad_token_id` leaves none of `max_position_embeddings`");
    Ok(EncoderConfig { positions: Positions::AfterPadding(padding), max_tokens, ..config })
}
