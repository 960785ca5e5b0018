//! Nomic's BERT: RoPE, a gated MLP and no biases. Its published files name their settings as GPT-2 does.

use anyhow::Result;
use serde_json::{Map, Value};

use super::bert::NAMES;
use super::definition::EncoderFamily;
use crate::model::encoder::config::{EncoderConfig, EncoderNames, Positions};
use crate::model::nn::BidirectionalNames;
use crate::model::rope::Rope;
use crate::model::settings::{MAX_WIDTH, Settings};

const TRAINED_POSITIONS: usize = 2048;

pub const NOMIC_BERT: EncoderFamily = EncoderFamily {
    stem: "NomicBert",
    model_type: "nomic_bert",
    synonyms: &[
        ("hidden_size", "n_embd"),
        ("intermediate_size", "n_inner"),
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
        ("layer_norm_eps", "layer_norm_epsilon"),
        ("rope_theta", "rotary_emb_base"),
    ],
    defaults: r#"{"type_vocab_size": 2, "hidden_act": "silu"}"#,
    names: EncoderNames {
        embedding_norm: "emb_ln",
        layers: "encoder.layers",
        layer: BidirectionalNames {
            attention_norm: "norm1",
            qkv: &["attn.Wqkv"],
            attention_out: "attn.out_proj",
            mlp_norm: "norm2",
            mlp_in: &["mlp.fc12", "mlp.fc11"],
            mlp_out: "mlp.fc2",
        },
        ..NAMES
    },
    read,
};

const UNSUPPORTED: [&str; 9] = [
    "causal",
    "prenorm",
    "parallel_block",
    "use_rms_norm",
    "qkv_proj_bias",
    "mlp_fc1_bias",
    "mlp_fc2_bias",
    "rotary_emb_interleaved",
    "rotary_emb_scale_base",
];

fn read(settings: &Settings<EncoderNames>) -> Result<EncoderConfig> {
    settings.require("moe_every_n_layers", 0)?;
    settings.require("activation_function", "swiglu")?;
    UNSUPPORTED.iter().try_for_each(|key| settings.refuse(key))?;
    let mut config = EncoderConfig::new(settings)?;
    // `n_positions` counts on stretching RoPE by the longest input of a batch, which would make a vector
    // depend on its neighbours. Up to the trained length, nothing is stretched.
    let trained = settings.size("max_trained_positions", Some(TRAINED_POSITIONS), MAX_WIDTH)?;
    config.max_tokens = settings.size("max_position_embeddings", Some(trained), MAX_WIDTH)?;
    config.layer.has_bias = false;

    let mut fields = Map::new();
    fields.insert("rope_theta".to_owned(), settings.or("rope_theta", Value::from(1000))?);
    fields.insert("partial_rotary_factor".to_owned(), settings.or("rotary_emb_fraction", Value::Null)?);
    for key in ["rope_parameters", "rope_scaling"] {
        fields.extend(settings.or(key, Map::new())?.into_iter().filter(|(_, value)| !value.is_null()));
    }
    let rope = Rope::new(fields, config.layer.heads.size, config.max_tokens)?;
    Ok(EncoderConfig { positions: Positions::Rotary(Box::new(rope)), ..config })
}
