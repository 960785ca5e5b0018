//! What a tower's layers and norms are made of.

use anyhow::Result;

use super::config::VisionConfig;
use crate::model::nn::{
    BidirectionalConfig, BidirectionalLayer, BidirectionalNames, Loader, NormKind, Normalization,
};
use crate::ops::Ops;

const NAMES: BidirectionalNames = BidirectionalNames {
    attention_norm: "layer_norm1",
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_out: "self_attn.out_proj",
    mlp_norm: "layer_norm2",
    mlp_in: &["mlp.fc1"],
    mlp_out: "mlp.fc2",
};

pub fn load_layer<O: Ops>(loader: &Loader<O>, config: &VisionConfig) -> Result<BidirectionalLayer<O>> {
    let VisionConfig { heads, mlp_width, epsilon, activation, .. } = *config;
    let (names, has_bias, normalizes_sums) = (&NAMES, true, false);
    BidirectionalLayer::load(
        loader,
        BidirectionalConfig { names, heads, mlp_width, epsilon, activation, has_bias, normalizes_sums },
    )
}

pub fn layer_norm<O: Ops>(loader: &Loader<O>, name: &str, config: &VisionConfig) -> Result<Normalization> {
    loader.norm(name, config.width, NormKind::Layer, config.epsilon)
}
