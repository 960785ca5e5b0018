//! A GGUF file's settings and tensor names, respelled as those of the Hugging Face checkpoint that it was made from.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::Gguf;

pub struct Architecture {
    name: &'static str,
    model_type: &'static str,
    /// Whether the rows of each query and key head were reordered, to rotate neighbours together.
    pub interleaves_heads: bool,
    /// Whether the norms' weights had 1 added.
    pub raises_norms: bool,
    /// Where a layer's tensors differ from [`LAYER_NAMES`].
    names: &'static [(&'static str, &'static str)],
    /// Settings that the file implies, given the others.
    implied: fn(&Value) -> Value,
}

const LLAMA: Architecture = Architecture {
    name: "llama",
    model_type: "llama",
    interleaves_heads: true,
    raises_norms: false,
    names: &[],
    implied: |_| json!({}),
};
const QWEN2: Architecture =
    Architecture { name: "qwen2", model_type: "qwen2", interleaves_heads: false, ..LLAMA };

/// GGUF calls this Llama too.
const MIXTRAL: Architecture = Architecture {
    model_type: "mixtral",
    names: &[
        ("ffn_gate_inp", "block_sparse_moe.gate"),
        ("ffn_gate_exps", "block_sparse_moe.experts.*.w1"),
        ("ffn_down_exps", "block_sparse_moe.experts.*.w2"),
        ("ffn_up_exps", "block_sparse_moe.experts.*.w3"),
    ],
    ..LLAMA
};

const ARCHITECTURES: &[Architecture] = &[
    LLAMA,
    QWEN2,
    Architecture { name: "qwen3", model_type: "qwen3", ..QWEN2 },
    Architecture {
        name: "qwen3moe",
        model_type: "qwen3_moe",
        implied: |_| json!({"norm_topk_prob": true}),
        ..QWEN2
    },
    Architecture { name: "granite", model_type: "granite", ..LLAMA },
    Architecture { name: "smollm3", model_type: "smollm3", ..LLAMA },
    Architecture { name: "phi3", model_type: "phi3", names: &[("ffn_up", "mlp.gate_up_proj")], ..QWEN2 },
    Architecture {
        name: "gemma3",
        model_type: "gemma3_text",
        raises_norms: true,
        names: &[
            ("ffn_norm", "pre_feedforward_layernorm"),
            ("post_attention_norm", "post_attention_layernorm"),
            ("post_ffw_norm", "post_feedforward_layernorm"),
        ],
        implied: implied_by_gemma,
        ..QWEN2
    },
];

fn implied_by_gemma(config: &Value) -> Value {
    // The file has no key for this. Only the 27B, of 62 layers, does not scale by the head's size.
    let scalar = if config["num_hidden_layers"] == 62 { json!(168) } else { config["head_dim"].clone() };
    // Ollama's earlier files leave out the scaling that all the long-context models have.
    let lacks_scaling =
        config["rope_scaling"].is_null() && config["max_position_embeddings"].as_u64() >= Some(1 << 17);
    let scaling = if lacks_scaling {
        json!({"rope_type": "linear", "factor": 8})
    } else {
        config["rope_scaling"].clone()
    };
    json!({"query_pre_attn_scalar": scalar, "rope_scaling": scaling})
}

const SETTINGS: [(&str, &str); 19] = [
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("block_count", "num_hidden_layers"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("attention.sliding_window", "sliding_window"),
    ("attention.scale", "attention_multiplier"),
    ("rope.freq_base", "rope_theta"),
    ("rope.freq_base_swa", "rope_local_base_freq"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("expert_count", "num_local_experts"),
    ("expert_used_count", "num_experts_per_tok"),
    ("expert_feed_forward_length", "moe_intermediate_size"),
    ("embedding_scale", "embedding_multiplier"),
    ("residual_scale", "residual_multiplier"),
    ("logit_scale", "logits_scaling"),
];

const OUTER_NAMES: [(&str, &str); 3] =
    [("token_embd", "embed_tokens"), ("output_norm", "norm"), ("output", "lm_head")];

/// A star stands for the number of each expert, which the file keeps in one tensor.
const LAYER_NAMES: [(&str, &str); 16] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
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
    pub fn of(keys: &super::Keys) -> Result<&'static Self> {
        let name = keys.get("general.architecture").as_str().unwrap_or("(none given)");
        if name == LLAMA.name && keys.get("llama.expert_count").as_u64() > Some(0) {
            return Ok(&MIXTRAL);
        }
        ARCHITECTURES.iter().find(|known| known.name == name).with_context(|| {
            let supported = Vec::from_iter(ARCHITECTURES.iter().map(|known| known.name));
            format!(
                "the GGUF architecture {name:?} is not supported; choose a model of {}",
                supported.join(", ")
            )
        })
    }

    /// A tensor's name in the checkpoint, if it has one.
    pub fn rename(&self, name: &str) -> Option<String> {
        let (stem, ending) = name.rsplit_once('.')?;
        let Some((layer, part)) = stem.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) else {
            return Some(format!("{}.{ending}", OUTER_NAMES.iter().find(|(own, _)| *own == stem)?.1));
        };
        let (_, usual) = self.names.iter().chain(&LAYER_NAMES).find(|(own, _)| *own == part)?;
        Some(format!("layers.{layer}.{usual}.{ending}"))
    }
}

impl Gguf {
    /// A setting of the architecture. One that is listed for each layer counts only if all agree.
    pub(super) fn setting(&self, name: &str) -> &Value {
        let value = self.keys.get(&format!("{}.{name}", self.architecture.name));
        let alike = value.as_array().filter(|values| values.iter().all(|value| *value == values[0]));
        alike.and_then(|values| values.first()).unwrap_or(value)
    }

    pub fn head_size(&self) -> Option<u64> {
        let number = |name| self.setting(name).as_u64();
        number("attention.key_length")
            .or_else(|| number("embedding_length")?.checked_div(number("attention.head_count")?))
    }

    /// `config.json`, short of what concerns tokens.
    pub(super) fn config(&self) -> Result<Value> {
        let has = |name: &str| self.tensors.contains_key(name);
        let embeddings =
            self.tensors.get("token_embd.weight").context("it has no tensor token_embd.weight")?;
        let mut config = Value::from_iter(SETTINGS.map(|(own, usual)| (usual, self.setting(own).clone())));
        let rotated = self.setting("rope.dimension_count").as_f64().zip(self.head_size());
        let derived = json!({
            "model_type": self.architecture.model_type,
            "vocab_size": embeddings.shape[0],
            "head_dim": self.head_size(),
            // Half a dimension more, so that rounding cannot lose one.
            "partial_rotary_factor": rotated.map(|(rotated, size)| ((rotated + 0.5) / size as f64).min(1.0)),
            "rope_scaling": self.rope_scaling()?,
            "tie_word_embeddings": !has("output.weight"),
            "attention_bias": has("blk.0.attn_q.bias") || has("blk.0.attn_output.bias"),
            "mlp_bias": has("blk.0.ffn_up.bias") || has("blk.0.ffn_down.bias"),
        });
        extend(&mut config, derived);
        let implied = (self.architecture.implied)(&config);
        extend(&mut config, implied);
        Ok(config)
    }

    /// Llama 3's scaling and LongRoPE are both stored as a divisor for each frequency.
    fn rope_scaling(&self) -> Result<Value> {
        if let Some(divisors) = self.vector("rope_freqs.weight")? {
            return Ok(
                json!({"rope_type": "longrope", "long_factor": divisors, "short_factor": divisors, "attention_factor": 1}),
            );
        }
        if let Some(long) = self.vector("rope_factors_long.weight")? {
            let (short, amplitude) =
                (self.vector("rope_factors_short.weight")?, self.setting("rope.scaling.attn_factor"));
            return Ok(
                json!({"rope_type": "longrope", "long_factor": long, "short_factor": short, "attention_factor": amplitude}),
            );
        }
        let kind = self.setting("rope.scaling.type").as_str().unwrap_or("linear");
        let factor =
            self.setting("rope.scaling.factor").as_f64().filter(|&factor| factor > 0.0 && kind != "none");
        Ok(factor.map_or(Value::Null, |factor| json!({"rope_type": kind, "factor": factor})))
    }
}

fn extend(object: &mut Value, more: Value) {
    for (key, value) in more.as_object().unwrap_or(&Map::new()) {
        object[key] = value.clone();
    }
}
