//! An encoder's `config.json`, checked and reduced to what its forward pass needs.

use anyhow::{Result, ensure};

use crate::model::nn::{BidirectionalConfig, BidirectionalNames};
use crate::model::rope::Rope;
use crate::model::settings::{MAX_COUNT, MAX_WIDTH, Settings};
use crate::ops::{Activation, Heads};

/// The names in which encoders differ, less the checkpoint's prefix and `.weight`.
pub struct EncoderNames {
    pub embedding_norm: &'static str,
    /// What comes before a layer's number.
    pub layers: &'static str,
    pub layer: BidirectionalNames,
    /// Of a sequence classifier: the projection that tanh follows, and the one to the labels.
    pub classifier: [&'static str; 2],
}

pub struct EncoderConfig {
    pub names: &'static EncoderNames,
    pub vocab_size: usize,
    /// The rows of the table of token types, if there is one.
    pub types: Option<usize>,
    pub positions: Positions,
    pub max_tokens: usize,
    pub layers: usize,
    pub layer: BidirectionalConfig,
}

pub enum Positions {
    /// A table, from its first row.
    Learned,
    /// A table, from the row after this token's id. That token takes its own row, and is not counted.
    AfterPadding(u32),
    Rotary(Box<Rope>),
}

impl EncoderConfig {
    /// As BERT has it, which the others start from.
    pub(super) fn new(settings: &Settings<EncoderNames>) -> Result<Self> {
        let width = settings.size("hidden_size", Some(768), MAX_WIDTH)?;
        let heads = settings.size("num_attention_heads", Some(12), MAX_COUNT)?;
        ensure!(width.is_multiple_of(heads), "`num_attention_heads` does not divide `hidden_size`");
        settings.require("head_dim", width / heads)?;
        settings.require("num_key_value_heads", heads)?;
        settings.require("position_embedding_type", "absolute")?;
        settings.refuse("is_decoder")?;
        Ok(Self {
            names: settings.names,
            vocab_size: settings.size("vocab_size", None, MAX_WIDTH)?,
            types: settings.optional_size("type_vocab_size", MAX_COUNT)?,
            positions: Positions::Learned,
            max_tokens: settings.size("max_position_embeddings", Some(512), MAX_WIDTH)?,
            layers: settings.size("num_hidden_layers", Some(12), MAX_COUNT)?,
            layer: BidirectionalConfig {
                names: &settings.names.layer,
                heads: Heads { query: heads, key_value: heads, size: width / heads },
                mlp_width: settings.size("intermediate_size", Some(3072), MAX_WIDTH)?,
                epsilon: settings.positive("layer_norm_eps")?.unwrap_or(1e-12),
                activation: settings.or("hidden_act", Activation::Gelu)?,
                has_bias: true,
                normalizes_sums: true,
            },
        })
    }

    /// The multiplications for one token, apart from those of attention.
    pub fn token_products(&self) -> usize {
        let mlp_rows = (self.layer.names.mlp_in.len() + 1) * self.layer.mlp_width;
        (self.width() * (4 * self.width() + mlp_rows)).saturating_mul(self.layers)
    }

    pub fn width(&self) -> usize {
        self.layer.heads.query_width()
    }
}
