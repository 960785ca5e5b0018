//! BERT, and with it MiniLM, E5 and BGE, whatever their tokenizers.

use super::definition::EncoderFamily;
use crate::model::encoder::config::{EncoderConfig, EncoderNames};
use crate::model::nn::BidirectionalNames;

pub const NAMES: EncoderNames = EncoderNames {
    embedding_norm: "embeddings.LayerNorm",
    layers: "encoder.layer",
    layer: BidirectionalNames {
        attention_norm: "attention.output.LayerNorm",
        qkv: &["attention.self.query", "attention.self.key", "attention.self.value"],
        attention_out: "attention.output.dense",
        mlp_norm: "output.LayerNorm",
        mlp_in: &["intermediate.dense"],
        mlp_out: "output.dense",
    },
    classifier: ["pooler.dense", "classifier"],
};

pub const BERT: EncoderFamily = EncoderFamily {
    stem: "Bert",
    model_type: "bert",
    synonyms: &[],
    defaults: r#"{"type_vocab_size": 2}"#,
    names: NAMES,
    read: EncoderConfig::new,
};
