//! The encoders. RoBERTa's are stored as BERT, less the positions before its first.

use anyhow::Result;
use serde_json::{Value, json};

use super::definition::{Architecture, BASE, Renames};
use crate::model::gguf::metadata::Metadata;

const SHARED_NAMES: Renames = &[
    ("token_embd", "embeddings.word_embeddings"),
    ("token_types", "embeddings.token_type_embeddings"),
    ("cls", "pooler.dense"),
    ("cls.output", "classifier"),
];

pub const BERT: Architecture = Architecture {
    name: "bert",
    model_type: "bert",
    is_causal: false,
    layers: "encoder.layer",
    names: &[
        SHARED_NAMES,
        &[
            ("position_embd", "embeddings.position_embeddings"),
            ("token_embd_norm", "embeddings.LayerNorm"),
            ("attn_q", "attention.self.query"),
            ("attn_k", "attention.self.key"),
            ("attn_v", "attention.self.value"),
            ("attn_output", "attention.output.dense"),
            ("attn_output_norm", "attention.output.LayerNorm"),
            ("ffn_up", "intermediate.dense"),
            ("ffn_down", "output.dense"),
            ("layer_output_norm", "output.LayerNorm"),
        ],
    ],
    settings: &[&[("attention.layer_norm_epsilon", "layer_norm_eps")]],
    implied,
    ..BASE
};

pub const NOMIC_BERT: Architecture = Architecture {
    name: "nomic-bert",
    model_type: "nomic_bert",
    layers: "encoder.layers",
    names: &[
        SHARED_NAMES,
        &[
            ("token_embd_norm", "emb_ln"),
            ("attn_q", "attn.Wqkv#0"),
            ("attn_k", "attn.Wqkv#1"),
            ("attn_v", "attn.Wqkv#2"),
            ("attn_output", "attn.out_proj"),
            ("attn_output_norm", "norm1"),
            ("ffn_up", "mlp.fc11"),
            ("ffn_gate", "mlp.fc12"),
            ("ffn_down", "mlp.fc2"),
            ("layer_output_norm", "norm2"),
        ],
    ],
    ..BERT
};

fn implied(metadata: &Metadata, config: &Value) -> Result<Value> {
    // A table of one row may be stored as a vector.
    let rows = |shape: &[usize]| if shape.len() > 1 { shape[0] } else { 1 };
    Ok(json!({
        "type_vocab_size": metadata.tensor("token_types.weight").map_or(0, |table| rows(&table.shape)),
        "rotary_emb_fraction": config["partial_rotary_factor"],
        "qkv_proj_bias": config["attention_bias"],
        "mlp_fc1_bias": config["mlp_bias"],
    }))
}
