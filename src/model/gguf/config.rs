//! A GGUF file's metadata, respelled as `config.json`.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::architecture::{Architecture, Renames};
use super::metadata::Metadata;

/// The keys that mean the same in every architecture.
const SETTINGS: Renames = &[
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("attention.sliding_window", "sliding_window"),
    ("rope.freq_base", "rope_theta"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("expert_count", "num_local_experts"),
    ("expert_used_count", "num_experts_per_tok"),
    ("expert_feed_forward_length", "moe_intermediate_size"),
];

const ROPE_SCALING: Renames = &[
    ("original_context_length", "original_max_position_embeddings"),
    ("yarn_attn_factor", "attention_factor"),
    ("yarn_beta_fast", "beta_fast"),
    ("yarn_beta_slow", "beta_slow"),
    ("yarn_truncate", "truncate"),
];

/// The starts of keys that do not bear on generating text.
const HARMLESS: [&str; 12] = [
    "vocab_size",
    "tensor_data_layout",
    "pooling_type",
    "classifier.output_labels",
    "attention.layer_norm_epsilon",
    "rope.scaling.finetuned",
    "rope.dimension_sections",
    "rope.section_order",
    "deepstack_mapping",
    "vision.",
    "audio.",
    "mm.",
];

/// Parts of the names of keys that change what a model computes.
const SIGNIFICANT: [&str; 10] = [
    "attention.",
    "rope.scaling.",
    "rope.dimension",
    "ssm.",
    "expert",
    "moe_",
    "capping",
    "_scale",
    "activation",
    "swiglu",
];

/// `config.json`, short of what concerns tokens.
pub fn config(architecture: &Architecture, metadata: &Metadata) -> Result<Value> {
    let embeddings = metadata.tensor("token_embd.weight").context("it has no tensor token_embd.weight")?;
    let renamed = SETTINGS.iter().chain(architecture.settings.iter().copied().flatten());
    let mut config = Value::from_iter(renamed.map(|&(own, usual)| (usual, metadata.get(own).clone())));
    let head_size = metadata.head_size();
    let rotated = metadata.get("rope.dimension_count").as_f64().zip(head_size);
    let has_bias = |names: &[&str]| names.iter().any(|name| metadata.any_layer_has(&format!("{name}.bias")));
    let derived = json!({
        "model_type": architecture.model_type,
        "vocab_size": embeddings.shape[0],
        "num_hidden_layers": metadata.layers,
        "head_dim": head_size,
        // Half a dimension more, so that rounding cannot lose one.
        "partial_rotary_factor": rotated.map(|(rotated, size)| ((rotated + 0.5) / size as f64).min(1.0)),
        "rope_scaling": rope_scaling(metadata)?,
        "tie_word_embeddings": metadata.tensor("output.weight").is_none(),
        "attention_bias": has_bias(&["attn_q", "attn_qkv", "attn_output"]),
        "mlp_bias": has_bias(&["ffn_up", "ffn_down"]),
    });
    extend(&mut config, derived);
    let implied = (architecture.implied)(metadata, &config)?;
    extend(&mut config, implied);
    metadata.expect("attention.value_length", head_size)?;
    metadata.expect("attention.causal", architecture.is_causal)?;
    Ok(config)
}

/// The keys that [`config`] has passed over and that are not known. One that is known to matter is an error.
pub fn unknown_keys(metadata: &Metadata) -> Result<Vec<String>> {
    let mut unread = metadata.unread();
    unread.retain(|name| !HARMLESS.iter().any(|start| name.starts_with(start)));
    if let Some(name) = unread.iter().find(|name| SIGNIFICANT.iter().any(|part| name.contains(part))) {
        bail!("{} is not supported", metadata.quoted(name));
    }
    Ok(unread.into_iter().map(|name| metadata.quoted(name)).collect())
}

/// Llama 3's scaling and LongRoPE are both stored as a divisor for each frequency.
fn rope_scaling(metadata: &Metadata) -> Result<Value> {
    let key = |name: &str| metadata.get(&format!("rope.scaling.{name}"));
    let kind = key("type").as_str().unwrap_or("linear");
    let factor = key("factor").as_f64().or(metadata.get("rope.scale_linear").as_f64());
    let longrope = |long: &[f32], short: Option<&[f32]>, amplitude: &Value| json!({"rope_type": "longrope", "long_factor": long, "short_factor": short, "attention_factor": amplitude});
    if let Some(long) = metadata.vector("rope_factors_long.weight")? {
        let short = metadata.vector("rope_factors_short.weight")?;
        return Ok(longrope(&long, short.as_deref(), key("attn_factor")));
    }
    metadata.expect("rope.scaling.attn_factor", 1)?;
    metadata.expect("rope.scaling.yarn_ext_factor", 1)?;
    if let Some(divisors) = metadata.vector("rope_freqs.weight")? {
        return Ok(longrope(&divisors, Some(&divisors), &json!(1)));
    }
    let given = ROPE_SCALING.iter().map(|&(own, usual)| (usual, key(own).clone()));
    let mut scaling = Value::from_iter(given.filter(|(_, value)| !value.is_null()));
    extend(&mut scaling, json!({"rope_type": kind, "factor": factor}));
    Ok(if factor > Some(0.0) && kind != "none" { scaling } else { Value::Null })
}

fn extend(object: &mut Value, more: Value) {
    for (key, value) in more.as_object().unwrap_or(&Map::new()) {
        object[key] = value.clone();
    }
}
