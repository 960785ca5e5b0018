//! The GGUF architectures, and what their keys and tensors are called in the Hugging Face checkpoints that
//! they are made from.

mod bert;
mod definition;
mod gemma;
mod gpt_oss;
mod granite;
mod lfm2;
mod nemotron;
mod qwen;

use anyhow::{Context, Result};

use self::definition::BASE;
pub use self::definition::{Architecture, Renames};
use super::header::Keys;

const LLAMA: Architecture =
    Architecture { name: "llama", model_type: "llama", interleaves_heads: true, ..BASE };

/// GGUF calls this Llama too.
const MIXTRAL: Architecture = Architecture {
    model_type: "mixtral",
    names: &[&[
        ("ffn_gate_inp", "block_sparse_moe.gate"),
        ("ffn_gate_exps", "block_sparse_moe.experts.*.w1"),
        ("ffn_down_exps", "block_sparse_moe.experts.*.w2"),
        ("ffn_up_exps", "block_sparse_moe.experts.*.w3"),
    ]],
    ..LLAMA
};

const PHI3: Architecture = Architecture {
    name: "phi3",
    model_type: "phi3",
    names: &[&[
        ("attn_q", "self_attn.qkv_proj#0"),
        ("attn_k", "self_attn.qkv_proj#1"),
        ("attn_v", "self_attn.qkv_proj#2"),
        ("ffn_up", "mlp.gate_up_proj"),
    ]],
    ..BASE
};

pub const ARCHITECTURES: &[Architecture] = &[
    LLAMA,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen::QWEN35,
    qwen::QWEN35_MOE,
    granite::GRANITE,
    granite::GRANITE_HYBRID,
    Architecture { name: "smollm3", model_type: "smollm3", ..LLAMA },
    PHI3,
    gemma::GEMMA3,
    gemma::GEMMA4,
    gpt_oss::GPT_OSS,
    lfm2::LFM2,
    lfm2::LFM2_MOE,
    nemotron::NEMOTRON_H,
    nemotron::NEMOTRON_H_MOE,
    bert::BERT,
    bert::NOMIC_BERT,
];

impl Architecture {
    pub fn of(keys: &Keys) -> Result<&'static Self> {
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
}
