//! `config.json`, checked and reduced to what the decoder needs.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::family::{FAMILIES, Family, Windows};
use super::folder::Folder;
use super::rope::Rope;
use crate::ops::Heads;

const FILE: &str = "config.json";
/// Bounds on sizes, far above any real model's, that keep their products from overflowing.
const MAX_COUNT: usize = 1 << 12;
const MAX_WIDTH: usize = 1 << 24;

pub struct Config {
    pub family: &'static Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub mlp_size: usize,
    pub heads: Heads,
    /// Each layer's sliding window.
    pub windows: Vec<Option<usize>>,
    pub rope: Option<Rope>,
    pub max_positions: usize,
    pub norm_epsilon: f32,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Absent when the file does not say.
    pub tied_embeddings: Option<bool>,
    pub scales: Scales,
}

pub struct Scales {
    pub embedding: f32,
    pub residual: f32,
    pub attention: f32,
    pub logits: f32,
}

#[derive(Deserialize)]
struct Identity {
    #[serde(default)]
    architectures: Vec<String>,
    model_type: Option<String>,
}

#[derive(Deserialize)]
struct Fields {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    quantization_config: Option<Value>,

    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<usize>,
    layer_types: Option<Vec<String>>,

    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
    rope_scaling: Option<Map<String, Value>>,
    rope_parameters: Option<Map<String, Value>>,

    embedding_multiplier: Option<f32>,
    residual_multiplier: Option<f32>,
    attention_multiplier: Option<f32>,
    logits_scaling: Option<f32>,

    position_embedding_type: Option<String>,
    shared_intermediate_size: Option<usize>,
    num_local_experts: Option<usize>,
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self> {
        let family = folder.required_settings::<Identity>(FILE)?.family()?;
        let fields: Fields = folder.required_settings(FILE)?;
        fields
            .config(family)
            .with_context(|| format!("cannot run the model of {}", folder.path(FILE).display()))
    }

    pub fn layers(&self) -> usize {
        self.windows.len()
    }

    /// The longest context that the model's positions are made for.
    pub fn longest_context(&self) -> usize {
        self.rope.as_ref().map_or(0, Rope::scaled_positions).max(self.max_positions)
    }

    /// See [`ModelInfo::attention_parity`](super::ModelInfo::attention_parity).
    pub fn attention_parity(&self) -> usize {
        let weights =
            self.hidden_size * (self.heads.row_width() + self.heads.query_width() + 3 * self.mlp_size);
        (weights / (2 * self.heads.query_width())).max(1)
    }
}

impl Identity {
    fn family(&self) -> Result<&'static Family> {
        let name =
            self.architectures.first().or(self.model_type.as_ref()).map_or("(none given)", String::as_str);
        FAMILIES.iter().find(|family| [family.architecture, family.model_type].contains(&name)).with_context(
            || {
                let supported: Vec<_> = FAMILIES.iter().map(|family| family.architecture).collect();
                format!(
                    "the architecture {name} is not supported; choose a model of {}",
                    supported.join(", ")
                )
            },
        )
    }
}

impl Fields {
    fn config(self, family: &'static Family) -> Result<Config> {
        self.refuse_unsupported(family)?;
        let size = |name: &str, value: usize, most: usize| {
            ensure!((1..=most).contains(&value), "`{name}` is {value}, and must be from 1 to {most}");
            Ok(value)
        };
        let hidden_size = size("hidden_size", self.hidden_size, MAX_WIDTH)?;
        let query = size("num_attention_heads", self.num_attention_heads, MAX_COUNT)?;
        let heads = Heads {
            query,
            key_value: size("num_key_value_heads", self.num_key_value_heads.unwrap_or(query), query)?,
            size: size("head_dim", self.head_dim.unwrap_or(hidden_size / query), MAX_COUNT)?,
        };
        ensure!(
            query.is_multiple_of(heads.key_value),
            "`num_key_value_heads` does not divide `num_attention_heads`"
        );
        let mlp_size =
            self.shared_intermediate_size.filter(|_| family.hybrid).unwrap_or(self.intermediate_size);
        let max_positions =
            size("max_position_embeddings", self.max_position_embeddings.unwrap_or(2048), MAX_WIDTH)?;
        let layers = size("num_hidden_layers", self.num_hidden_layers, MAX_COUNT)?;
        let has_rope = !family.hybrid || self.position_embedding_type.as_deref() == Some("rope");
        let attention_bias = self.attention_bias.unwrap_or(false) && !family.qkv_bias;
        Ok(Config {
            family,
            vocab_size: size("vocab_size", self.vocab_size, MAX_WIDTH)?,
            hidden_size,
            mlp_size: size("intermediate_size", mlp_size, MAX_WIDTH)?,
            heads,
            windows: (0..layers).map(|layer| self.window(family, layer)).collect(),
            rope: has_rope.then(|| Rope::new(self.rope_fields(), heads.size, max_positions)).transpose()?,
            max_positions,
            norm_epsilon: self.rms_norm_eps.unwrap_or(1e-6),
            qkv_bias: family.qkv_bias || attention_bias,
            output_bias: attention_bias,
            mlp_bias: self.mlp_bias.unwrap_or(false),
            tied_embeddings: self.tie_word_embeddings,
            scales: self.scales(family, heads),
        })
    }

    fn refuse_unsupported(&self, family: &Family) -> Result<()> {
        ensure!(self.quantization_config.is_none(), "it is quantized; choose its bf16, f16 or f32 version");
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        ensure!(
            ["silu", "swish"].contains(&activation),
            "`hidden_act` is {activation}; choose a model that uses silu"
        );
        if family.hybrid {
            let is_attention = |kind: &String| kind.ends_with("attention") && !kind.starts_with("linear");
            ensure!(
                self.layer_types.as_ref().is_some_and(|kinds| kinds.iter().all(is_attention))
                    && self.num_local_experts == Some(0),
                "it has Mamba layers or experts; choose a dense Granite (one without -h- in its name)"
            );
        }
        Ok(())
    }

    fn window(&self, family: &Family, layer: usize) -> Option<usize> {
        let chosen = match self.layer_types.as_ref().and_then(|kinds| kinds.get(layer)) {
            Some(kind) => kind == "sliding_attention",
            None => layer >= self.max_window_layers.unwrap_or(28),
        };
        let applies = match family.windows {
            Windows::None => false,
            Windows::All => true,
            Windows::Chosen => chosen && self.use_sliding_window == Some(true),
        };
        self.sliding_window.filter(|&window| applies && window > 0)
    }

    /// The RoPE settings, from wherever this version of the format keeps them.
    fn rope_fields(&self) -> Map<String, Value> {
        let mut fields = Map::from_iter([
            ("rope_theta".to_owned(), self.rope_theta.into()),
            ("partial_rotary_factor".to_owned(), self.partial_rotary_factor.into()),
            ("original_max_position_embeddings".to_owned(), self.original_max_position_embeddings.into()),
        ]);
        let nested = self.rope_parameters.iter().chain(&self.rope_scaling).flatten();
        fields.extend(
            nested.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.clone(), value.clone())),
        );
        fields
    }

    fn scales(&self, family: &Family, heads: Heads) -> Scales {
        if !family.multipliers {
            return Scales {
                embedding: 1.0,
                residual: 1.0,
                attention: (heads.size as f32).sqrt().recip(),
                logits: 1.0,
            };
        }
        Scales {
            embedding: self.embedding_multiplier.unwrap_or(1.0),
            residual: self.residual_multiplier.unwrap_or(1.0),
            attention: self.attention_multiplier.unwrap_or(1.0),
            logits: self.logits_scaling.unwrap_or(1.0).recip(),
        }
    }
}
