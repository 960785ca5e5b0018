//! What must be known of a GGUF architecture to present its files as Hugging Face checkpoints.

use anyhow::Result;
use serde_json::{Value, json};

use crate::model::gguf::metadata::Metadata;

/// Pairs of a name in GGUF and the name in a checkpoint.
pub type Renames = &'static [(&'static str, &'static str)];

pub struct Architecture {
    pub name: &'static str,
    pub model_type: &'static str,
    pub is_causal: bool,
    /// What comes before a layer's number in the checkpoint.
    pub layers: &'static str,
    /// Whether the rows of each query and key head were reordered, to rotate neighbours together.
    pub interleaves_heads: bool,
    /// Whether the tensor of this name in the checkpoint had 1 added.
    pub is_raised_by_one: fn(&str) -> bool,
    /// Where its tensors differ from Llama's. A name without `.weight` or `.bias` stands for both.
    ///
    /// - `*` stands for the number of each expert, which the file keeps in one tensor.
    /// - `#0`, `#1` and so on are the pieces of a tensor that the file keeps apart.
    pub names: &'static [Renames],
    /// Its own keys, and their names in `config.json`.
    pub settings: &'static [Renames],
    /// Settings that the file implies, given the others.
    pub implied: fn(&Metadata, &Value) -> Result<Value>,
}

/// What the others start from.
pub const BASE: Architecture = Architecture {
    name: "",
    model_type: "",
    is_causal: true,
    layers: "layers",
    interleaves_heads: false,
    is_raised_by_one: |_| false,
    names: &[],
    settings: &[],
    implied: |_, _| Ok(json!({})),
};

const LLAMA_NAMES: Renames = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.experts.*.gate_proj"),
    ("ffn_up_exps", "mlp.experts.*.up_proj"),
    ("ffn_down_exps", "mlp.experts.*.down_proj"),
];

impl Architecture {
    /// A tensor's name in the checkpoint, if it has one. Neither name includes the layer.
    pub fn rename(&self, name: &str) -> Option<String> {
        self.names.iter().copied().flatten().chain(LLAMA_NAMES).find_map(|(own, usual)| {
            let ending = name.strip_prefix(own).filter(|ending| ["", ".weight", ".bias"].contains(ending))?;
            Some(format!("{usual}{ending}"))
        })
    }
}
