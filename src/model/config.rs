//! `config.json`, checked and reduced to what the decoder needs.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::family::{FAMILIES, Family, WRAPPERS};
use super::folder::Folder;
use super::parts::NormKind;
use super::rope::Rope;
use super::settings::{MAX_WIDTH, Settings};
use crate::ops::{Activation, Heads};

const FILE: &str = "config.json";

pub struct Config {
    pub family: &'static Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    /// Where it differs from `hidden_size`, a linear layer leads in and another out.
    pub embedding_size: usize,
    pub mixer: Mixer,
    pub layers: Vec<LayerConfig>,
    pub ropes: Vec<Rope>,
    pub max_positions: usize,
    pub norm: NormKind,
    pub norm_epsilon: f32,
    /// Whether norms follow each sum of the residual stream, rather than lead into each branch.
    pub normalizes_sums: bool,
    pub has_final_norm: bool,
    pub activation: Activation,
    /// Of the linear layers into and out of the mixer, and those of the MLP.
    pub input_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Absent when the file does not say.
    pub tied_embeddings: Option<bool>,
    pub scales: Scales,
}

/// How a token learns of those before it.
#[derive(Clone, Copy)]
pub enum Mixer {
    Attention(Heads),
    Mamba(MambaSizes),
}

#[derive(Clone, Copy)]
pub struct MambaSizes {
    pub channels: usize,
    /// Numbers of state for each channel.
    pub state: usize,
    /// How many of the latest tokens the convolution sees.
    pub taps: usize,
    pub step_rank: usize,
    pub convolution_bias: bool,
}

#[derive(Clone, Copy, Default)]
pub struct LayerConfig {
    pub window: Option<usize>,
    /// An index into [`Config::ropes`].
    pub rope: Option<usize>,
    pub attention_scale: f32,
    pub mlp: Option<MlpConfig>,
}

#[derive(Clone, Copy)]
pub struct MlpConfig {
    /// The width of the one MLP, or of each expert.
    pub size: usize,
    pub routing: Option<Routing>,
}

#[derive(Clone, Copy)]
pub struct Routing {
    pub experts: usize,
    pub per_token: usize,
    /// Whether the weights of a token's experts are scaled to sum to 1.
    pub renormalizes: bool,
}

pub struct Scales {
    /// Of a token's embedding, but not of one that is given in its place.
    pub token: f32,
    pub embedding: f32,
    pub residual: f32,
    pub logits: f32,
}

#[derive(Deserialize)]
struct Identity {
    #[serde(default)]
    architectures: Vec<String>,
    model_type: Option<String>,
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self> {
        let (identity, fields) = (folder.required_settings(FILE)?, folder.required_settings(FILE)?);
        let settings = language_model(&identity, fields)?;
        let read = || {
            let is_quantized = settings.get::<Value>("quantization_config")?.is_some();
            ensure!(!is_quantized, "it is quantized; choose its bf16, f16 or f32 version");
            (settings.family.read)(&settings)
        };
        read().with_context(|| format!("cannot run the model of {}", folder.path(FILE).display()))
    }

    /// What all families have in common. It has no layers yet.
    pub(super) fn new(settings: &Settings, mixer: Mixer) -> Result<Self> {
        let hidden_size = settings.size("hidden_size", None, MAX_WIDTH)?;
        Ok(Self {
            family: settings.family,
            vocab_size: settings.size("vocab_size", None, MAX_WIDTH)?,
            hidden_size,
            embedding_size: hidden_size,
            mixer,
            layers: Vec::new(),
            ropes: Vec::new(),
            max_positions: settings.size("max_position_embeddings", Some(2048), MAX_WIDTH)?,
            norm: NormKind::Rms,
            norm_epsilon: settings.or("rms_norm_eps", 1e-6)?,
            normalizes_sums: false,
            has_final_norm: true,
            activation: settings.or("hidden_act", Activation::Silu)?,
            input_bias: false,
            output_bias: false,
            mlp_bias: false,
            tied_embeddings: settings.get("tie_word_embeddings")?,
            scales: Scales { token: 1.0, embedding: 1.0, residual: 1.0, logits: 1.0 },
        })
    }

    /// The longest context that the model's positions are made for. Mamba has none to run out of.
    pub fn longest_context(&self) -> usize {
        match self.mixer {
            Mixer::Attention(_) => {
                self.ropes.iter().map(Rope::scaled_positions).fold(self.max_positions, usize::max)
            }
            Mixer::Mamba(_) => MAX_WIDTH,
        }
    }

    /// See [`ModelInfo::attention_parity`](super::ModelInfo::attention_parity).
    pub fn attention_parity(&self) -> usize {
        let Mixer::Attention(heads) = self.mixer else { return MAX_WIDTH };
        (self.layer_products(heads) / (2 * heads.query_width())).clamp(1, MAX_WIDTH)
    }

    /// The multiplications in the linear layers for one token. Absent for Mamba.
    pub fn token_products(&self) -> Option<usize> {
        let Mixer::Attention(heads) = self.mixer else { return None };
        Some(self.layer_products(heads).saturating_mul(self.layers.len()))
    }

    fn layer_products(&self, heads: Heads) -> usize {
        let mlp = self.layers.last().and_then(|layer| layer.mlp);
        let mlp_size = mlp.map_or(0, |mlp| mlp.size * mlp.routing.map_or(1, |routing| routing.per_token));
        let mlp_rows = mlp_size * if self.family.names.is_gated { 3 } else { 2 };
        self.hidden_size.saturating_mul(heads.row_width() + heads.query_width() + mlp_rows)
    }

    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| layer.mlp.is_some_and(|mlp| mlp.routing.is_some()))
    }
}

/// The settings of the whole file, or of the language model that it wraps.
fn language_model(identity: &Identity, mut fields: Map<String, Value>) -> Result<Settings> {
    let mut name = identity.architectures.first().or(identity.model_type.as_ref()).cloned();
    let is_named = |name: &Option<String>, spellings: [&str; 2]| {
        spellings.iter().any(|spelling| name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(spelling)))
    };
    if let Some(wrapper) =
        WRAPPERS.iter().find(|other| is_named(&name, [other.architecture, other.model_type]))
    {
        let mut inner = fields.get("text_config").and_then(Value::as_object).cloned().unwrap_or_default();
        inner.extend(
            ["tie_word_embeddings", "quantization_config"].iter().flat_map(|&key| fields.remove_entry(key)),
        );
        name =
            Some(inner.get("model_type").and_then(Value::as_str).unwrap_or(wrapper.usual_family).to_owned());
        fields = inner;
    }
    let family = FAMILIES.iter().find(|family| is_named(&name, [family.architecture, family.model_type]));
    let family = family.with_context(|| {
        let wrappers = WRAPPERS.iter().map(|wrapper| wrapper.architecture);
        let supported: Vec<_> = FAMILIES.iter().map(|family| family.architecture).chain(wrappers).collect();
        let name = name.as_deref().unwrap_or("(none given)");
        format!("the architecture {name} is not supported; choose a model of {}", supported.join(", "))
    })?;
    Settings::new(family, fields)
}
