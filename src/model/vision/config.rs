//! What `config.json` says of a vision tower, and of the layers that join it to the decoder.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json;
use crate::model::Folder;
use crate::ops::{Activation, Heads};

/// Far above any real tower. It keeps the products of a broken file's sizes from overflowing.
const MAX_SIZE: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct VisionConfig {
    pub placeholder: u32,
    /// Of a tile, and of a patch, in pixels.
    pub side: usize,
    pub patch: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: Heads,
    /// Those that are run, which may stop short of the last.
    pub layers: usize,
    pub epsilon: f32,
    pub activation: Activation,
    /// CLIP has a class row before the patches, a norm before the layers, and no bias on the patches.
    pub is_clip: bool,
    pub joining: Joining,
}

#[derive(Clone, Copy)]
pub enum Joining {
    /// Idefics 3: a norm, then each square of `factor`² patches is projected to one row.
    Shuffle { factor: usize },
    /// LLaVA: two layers on each row but the first `skipped_rows`.
    Mlp { activation: Activation, has_bias: bool, skipped_rows: usize },
}

#[derive(Deserialize)]
struct Outer {
    vision_config: Option<Map<String, Value>>,
    image_token_id: Option<u32>,
    image_token_index: Option<u32>,
    scale_factor: Option<usize>,
    projector_hidden_act: Option<Activation>,
    multimodal_projector_bias: Option<bool>,
    vision_feature_layer: Option<i64>,
    vision_feature_select_strategy: Option<Features>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Features {
    Default,
    Full,
}

#[derive(Deserialize)]
struct Inner {
    model_type: Option<String>,
    hidden_size: Option<usize>,
    intermediate_size: Option<usize>,
    num_hidden_layers: Option<usize>,
    num_attention_heads: Option<usize>,
    image_size: Option<usize>,
    patch_size: Option<usize>,
    layer_norm_eps: Option<f32>,
    hidden_act: Option<Activation>,
}

/// Where Transformers' towers differ in what a config leaves out.
struct Defaults {
    width: usize,
    heads: usize,
    patch: usize,
    epsilon: f32,
    activation: Activation,
    is_clip: bool,
}

const SIGLIP: Defaults = Defaults {
    width: 768,
    heads: 12,
    patch: 16,
    epsilon: 1e-6,
    activation: Activation::GeluTanh,
    is_clip: false,
};
const IDEFICS: Defaults = Defaults { width: 1152, heads: 16, patch: 32, ..SIGLIP };
const CLIP: Defaults =
    Defaults { patch: 32, epsilon: 1e-5, activation: Activation::QuickGelu, is_clip: true, ..SIGLIP };

impl VisionConfig {
    /// Absent for a model that reads only text.
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        let fields: Map<String, Value> = folder.required_settings("config.json")?;
        let is_llava = match fields.get("model_type").and_then(Value::as_str) {
            Some("llava") => true,
            Some("idefics3" | "smolvlm") => false,
            _ => return Ok(None),
        };
        let path = folder.path("config.json");
        let read = || Self::new(json::read(fields)?, is_llava);
        read().map(Some).with_context(|| format!("cannot use the vision tower of {}", path.display()))
    }

    fn new(outer: Outer, is_llava: bool) -> Result<Self> {
        let inner: Inner = json::read(outer.vision_config.context("it has no `vision_config`")?)?;
        let defaults = match inner.model_type.as_deref() {
            _ if !is_llava => IDEFICS,
            None | Some("clip_vision_model") => CLIP,
            Some("siglip_vision_model") => SIGLIP,
            Some(other) => {
                bail!("{other} is not supported; LLaVA runs with clip_vision_model or siglip_vision_model")
            }
        };
        let size = |name, value: Option<usize>, default| {
            let size = value.unwrap_or(default);
            ensure!((1..=MAX_SIZE).contains(&size), "`{name}` must be from 1 to {MAX_SIZE}, not {size}");
            Ok(size)
        };
        let width = size("hidden_size", inner.hidden_size, defaults.width)?;
        let heads = size("num_attention_heads", inner.num_attention_heads, defaults.heads)?;
        ensure!(width.is_multiple_of(heads), "`num_attention_heads` does not divide `hidden_size`");
        let (side, patch) = (
            size("image_size", inner.image_size, 224)?,
            size("patch_size", inner.patch_size, defaults.patch)?,
        );
        let mut layers = size("num_hidden_layers", inner.num_hidden_layers, 12)?;

        let joining = if is_llava {
            // An index into the states before the first layer and after each, perhaps from the end.
            let (state, states) = (outer.vision_feature_layer.unwrap_or(-2), layers as i64 + 1);
            ensure!(
                (-states..states).contains(&state),
                "`vision_feature_layer` is {state}, with {layers} layers"
            );
            layers = state.rem_euclid(states) as usize;
            Joining::Mlp {
                activation: outer.projector_hidden_act.unwrap_or(Activation::Gelu),
                has_bias: outer.multimodal_projector_bias.unwrap_or(true),
                skipped_rows: usize::from(outer.vision_feature_select_strategy != Some(Features::Full)),
            }
        } else {
            let factor = size("scale_factor", outer.scale_factor, 2)?;
            ensure!(
                (side / patch).is_multiple_of(factor),
                "`scale_factor` does not divide the patches of a side"
            );
            Joining::Shuffle { factor }
        };
        ensure!(side / patch > 1, "`image_size` must be at least twice `patch_size`");
        let placeholder = outer.image_token_id.or(outer.image_token_index);
        Ok(Self {
            placeholder: placeholder.unwrap_or(if is_llava { 32_000 } else { 128_257 }),
            side,
            patch,
            width,
            mlp_width: size("intermediate_size", inner.intermediate_size, 3072)?,
            heads: Heads { query: heads, key_value: heads, size: width / heads },
            layers,
            epsilon: inner.layer_norm_eps.unwrap_or(defaults.epsilon),
            activation: inner.hidden_act.unwrap_or(defaults.activation),
            is_clip: defaults.is_clip,
            joining,
        })
    }

    pub fn patches_per_side(&self) -> usize {
        self.side / self.patch
    }

    /// Rows within the tower.
    pub fn positions(&self) -> usize {
        self.patches_per_side().pow(2) + usize::from(self.is_clip)
    }

    /// Rows that reach the decoder.
    pub fn rows_per_tile(&self) -> usize {
        match self.joining {
            Joining::Shuffle { factor } => self.positions() / factor.pow(2),
            Joining::Mlp { skipped_rows, .. } => self.positions() - skipped_rows,
        }
    }

    /// The multiplications in the larger half of a layer.
    pub fn piece_products(&self) -> usize {
        let per_element = (4 * self.width + 2 * self.positions()).max(2 * self.mlp_width);
        per_element.saturating_mul(self.positions() * self.width)
    }
}
