//! Qwen 2 and 3, and Qwen3.5 with its layers of Gated DeltaNet.

use anyhow::Result;
use serde_json::{Value, json};

use super::definition::{Architecture, BASE};
use crate::model::gguf::metadata::Metadata;

pub const QWEN2: Architecture = Architecture { name: "qwen2", model_type: "qwen2", ..BASE };
pub const QWEN3: Architecture =
    Architecture { name: "qwen3", model_type: "qwen3", names: &[&[("cls.output", "score")]], ..BASE };
pub const QWEN3_MOE: Architecture = Architecture {
    name: "qwen3moe",
    model_type: "qwen3_moe",
    implied: |_, _| Ok(json!({"norm_topk_prob": true})),
    ..BASE
};

pub const QWEN35: Architecture = Architecture {
    name: "qwen35",
    model_type: "qwen3_5_text",
    is_raised_by_one: |name| name.ends_with("norm.weight") && name != "linear_attn.norm.weight",
    names: &[&[
        ("post_attention_norm", "post_attention_layernorm"),
        ("attn_qkv", "linear_attn.in_proj_qkv"),
        ("attn_gate", "linear_attn.in_proj_z"),
        ("ssm_alpha", "linear_attn.in_proj_a"),
        ("ssm_beta", "linear_attn.in_proj_b"),
        ("ssm_conv1d", "linear_attn.conv1d"),
        ("ssm_a", "linear_attn.A_log"),
        ("ssm_dt.bias", "linear_attn.dt_bias"),
        ("ssm_norm", "linear_attn.norm"),
        ("ssm_out", "linear_attn.out_proj"),
        ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
        ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
        ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
        ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
    ]],
    settings: &[&[
        ("ssm.conv_kernel", "linear_conv_kernel_dim"),
        ("ssm.state_size", "linear_key_head_dim"),
        ("ssm.group_count", "linear_num_key_heads"),
        ("ssm.time_step_rank", "linear_num_value_heads"),
        ("expert_count", "num_experts"),
        ("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
    ]],
    implied,
    ..BASE
};
pub const QWEN35_MOE: Architecture =
    Architecture { name: "qwen35moe", model_type: "qwen3_5_moe_text", ..QWEN35 };

fn implied(metadata: &Metadata, _: &Value) -> Result<Value> {
    let interval = metadata.get("full_attention_interval").as_u64().unwrap_or(4);
    let is_recurrent = |layer: usize| match metadata.raw("attention.recurrent_layers") {
        Value::Null => anyhow::Ok(!(layer as u64 + 1).is_multiple_of(interval)),
        _ => Ok(metadata.of_layer("attention.recurrent_layers", layer)? > 0),
    };
    let kind = |layer| Ok(if is_recurrent(layer)? { "linear_attention" } else { "full_attention" });
    Ok(json!({
        "layer_types": metadata.list(kind)?,
        "linear_value_head_dim": metadata.ratio("ssm.inner_size", "ssm.time_step_rank")?,
        // Conversion reorders the value heads, also within the quantized rows of the output projection,
        // where it cannot be undone.
        "linear_value_heads_tiled": true,
    }))
}
