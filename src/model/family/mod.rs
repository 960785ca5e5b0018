//! The architectures that the decoder runs: what each calls its settings and tensors, and how it
//! differs from Llama.

mod gemma;
mod gpt2;
mod granite;
mod llama;
mod mamba;
mod mistral;
mod opt;
mod phi;
mod qwen;
mod smollm;

use anyhow::Result;

use super::config::Config;
use super::settings::Settings;

pub const FAMILIES: &[Family] = &[
    llama::LLAMA,
    mistral::MISTRAL,
    mistral::MIXTRAL,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    granite::GRANITE,
    granite::GRANITE_HYBRID,
    gemma::GEMMA3,
    phi::PHI3,
    smollm::SMOLLM3,
    gpt2::GPT2,
    opt::OPT,
    mamba::MAMBA,
];

pub const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        architecture: "Gemma3ForConditionalGeneration",
        model_type: "gemma3",
        usual_family: "gemma3_text",
    },
    Wrapper {
        architecture: "Idefics3ForConditionalGeneration",
        model_type: "idefics3",
        usual_family: "llama",
    },
    Wrapper { architecture: "SmolVLMForConditionalGeneration", model_type: "smolvlm", usual_family: "llama" },
    Wrapper { architecture: "LlavaForConditionalGeneration", model_type: "llava", usual_family: "llama" },
];

pub struct Family {
    pub architecture: &'static str,
    pub model_type: &'static str,
    /// Llama's name for a setting, and this family's.
    pub synonyms: &'static [(&'static str, &'static str)],
    /// In JSON, what Transformers assumes where published files are silent.
    pub defaults: &'static str,
    pub names: Names,
    pub read: fn(&Settings) -> Result<Config>,
}

/// An architecture that holds one of the families under `text_config`.
pub struct Wrapper {
    pub architecture: &'static str,
    pub model_type: &'static str,
    /// For a `text_config` that names no `model_type`.
    pub usual_family: &'static str,
}

/// The names of tensors, less the checkpoint's prefix and `.weight`. A part with no name is absent.
pub struct Names {
    pub embeddings: &'static str,
    /// A table of learned positions, and the row in it of position 0.
    pub positions: Option<(&'static str, usize)>,
    pub final_norm: &'static str,
    /// What comes before a layer's number. The names below follow that.
    pub layers: &'static str,
    pub mixer_norm: &'static str,
    pub mlp_norm: &'static str,
    /// Of what the mixer and the MLP add to the residual stream.
    pub update_norms: Option<[&'static str; 2]>,
    /// Of each query and key head, before it is rotated.
    pub head_norms: Option<[&'static str; 2]>,
    /// Three tensors, or one that holds them all.
    pub qkv: &'static [&'static str],
    pub mixer_out: &'static str,
    /// The module of the MLP, or of the router and the experts.
    pub mlp: &'static str,
    /// Within an MLP: the up projection, after the gate if there is one, in one tensor or two.
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
    pub is_gated: bool,
    /// Whether the layers' matrices are stored with their inputs as rows.
    pub is_transposed: bool,
}
