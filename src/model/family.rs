//! The architectures that the decoder runs, and how each differs from Llama.

pub struct Family {
    pub architecture: &'static str,
    pub model_type: &'static str,
    /// Query, key and value have biases, whatever `attention_bias` says.
    pub qkv_bias: bool,
    /// Each query and key head is normalised before it is rotated.
    pub head_norm: bool,
    pub windows: Windows,
    /// Embeddings, residuals, attention and logits are scaled by Granite's four multipliers.
    pub multipliers: bool,
    /// A hybrid of attention, Mamba and experts, of which we run the all-attention, dense case.
    pub hybrid: bool,
    /// The gate and up projections: two tensors, or one that holds both.
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
}

/// Which layers `sliding_window` applies to.
#[derive(PartialEq)]
pub enum Windows {
    None,
    All,
    /// Under `use_sliding_window`: those that `layer_types` marks, or else from `max_window_layers` on.
    Chosen,
}

const LLAMA: Family = Family {
    architecture: "LlamaForCausalLM",
    model_type: "llama",
    qkv_bias: false,
    head_norm: false,
    windows: Windows::None,
    multipliers: false,
    hybrid: false,
    mlp_in: &["mlp.gate_proj", "mlp.up_proj"],
    mlp_out: "mlp.down_proj",
};

pub const FAMILIES: &[Family] = &[
    LLAMA,
    Family { architecture: "MistralForCausalLM", model_type: "mistral", windows: Windows::All, ..LLAMA },
    Family {
        architecture: "Qwen2ForCausalLM",
        model_type: "qwen2",
        qkv_bias: true,
        windows: Windows::Chosen,
        ..LLAMA
    },
    Family {
        architecture: "Qwen3ForCausalLM",
        model_type: "qwen3",
        head_norm: true,
        windows: Windows::Chosen,
        ..LLAMA
    },
    Family { architecture: "GraniteForCausalLM", model_type: "granite", multipliers: true, ..LLAMA },
    Family {
        architecture: "GraniteMoeHybridForCausalLM",
        model_type: "granitemoehybrid",
        multipliers: true,
        hybrid: true,
        mlp_in: &["shared_mlp.input_linear"],
        mlp_out: "shared_mlp.output_linear",
        ..LLAMA
    },
];
