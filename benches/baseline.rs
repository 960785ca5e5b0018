//! candle-transformers' own Llama on SmolLM2-135M, in one process and with no server around it.
//!
//! `cargo bench --bench baseline --features baseline`. It runs in f32, its fastest type on a CPU.

mod support;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use support::{MODEL, median_seconds};

fn main() -> Result<()> {
    let (folder, device) = (sconce::internal::locate(MODEL)?, Device::Cpu);
    let config = folder.required_settings::<LlamaConfig>("config.json")?.into_config(false);
    let weights = candle_core::safetensors::load(folder.path("model.safetensors"), &device)?;
    let model = Llama::load(candle_nn::VarBuilder::from_tensors(weights, DType::F32, &device), &config)?;
    let empty = Cache::new(true, DType::F32, &config, &device)?;

    let generate = |prompt_len: u32, outputs: usize| -> Result<()> {
        let (mut cache, mut position) = (empty.clone(), 0);
        let mut input = Tensor::arange(1000, 1000 + prompt_len, &device)?.unsqueeze(0)?;
        for _ in 0..outputs {
            let logits = model.forward(&input, position, &mut cache)?;
            position += input.dim(1)?;
            input = logits.argmax_keepdim(1)?;
        }
        Ok(())
    };
    println!("solo    {:6.1} output tokens/s", 128.0 / median_seconds(|| generate(32, 128).unwrap()));
    println!("prefill {:6.1} prompt tokens/s", 1024.0 / median_seconds(|| generate(1024, 1).unwrap()));
    Ok(())
}
