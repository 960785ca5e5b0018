//! `sconce selftest`: checks a device's kernels, and with a model, that model on them.

mod device;
mod model;
mod report;
mod text;
mod turns;

use anyhow::{Result, ensure};

use super::load_flags::LoadFlags;
use crate::ops::CacheType;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sconce selftest ibm-granite/granite-4.0-350m
  sconce selftest --device cuda")]
pub struct SelftestFlags {
    /// A Hugging Face model id, a folder or a GGUF file [default: check only the kernels]
    model: Option<String>,

    #[command(flatten)]
    load: LoadFlags,
}

pub fn run(SelftestFlags { model, load }: &SelftestFlags) -> Result<()> {
    if let Some(source) = model {
        return model::run(source, load);
    }
    let for_models = [
        ("--quantize", load.quantize.is_some()),
        ("--max-model-len", load.max_model_len.is_some()),
        ("--kv-cache-size", load.kv_cache_size.is_some()),
        ("--kv-cache-dtype", load.kv_cache_dtype != CacheType::Auto),
        ("--gpu-memory-utilization", load.gpu_memory_utilization.is_some()),
    ];
    for (flag, is_given) in for_models {
        ensure!(!is_given, "{flag} needs a model; give one, or drop it");
    }
    device::run(&load.device)
}
