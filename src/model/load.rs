//! Chooses the kernels, sizes the cache and the context, and loads a model.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::Device;
use indicatif::HumanBytes;
use sysinfo::{Pid, Process, ProcessesToUpdate, System};

use super::config::{Config, Mixer};
use super::decoder::Decoder;
use super::memory::block_bytes;
use super::vision::Vision;
use super::weights::Weights;
use super::{BlockId, Folder, Model, ModelInfo, Quantization, Workers};
use crate::ops::{BLOCK_TOKENS, Cpu, Level, Ops, Portable};

/// The default cache, where half of the memory left beside the weights allows it.
const DEFAULT_CACHE_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, Default)]
pub enum Kernels {
    /// The fastest level that this CPU has.
    #[default]
    Auto,
    Tuned(Level),
    Portable,
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub kernels: Kernels,
    pub quantization: Option<Quantization>,
    /// The tokens of [`CALIBRATION_TEXT`](super::CALIBRATION_TEXT), which make 4-bit weights more exact.
    pub calibration: Vec<u32>,
    pub cache_bytes: Option<u64>,
    /// In place of `cache_bytes`, for a model that must have as many blocks as another.
    pub blocks: Option<usize>,
    pub context_len: Option<usize>,
}

pub fn load(folder: &Folder, options: &LoadOptions, workers: &Arc<Workers>) -> Result<Box<dyn Model>> {
    let config = Config::read(folder)?;
    let vision = Vision::read(folder)?;
    let weights = Weights::open(folder)?;
    let level = match options.kernels {
        Kernels::Auto => Level::available().first().copied(),
        Kernels::Tuned(level) => Some(level),
        Kernels::Portable => None,
    };
    let cpu = level.map(|level| Cpu::new(level, Arc::clone(workers))?.checked()).transpose()?;
    let (portable, quantization) = (Portable(Device::Cpu), options.quantization);
    let block_bytes = cpu.as_ref().map_or(block_bytes(&portable, &config), |cpu| block_bytes(cpu, &config));
    let is_recurrent = matches!(config.mixer, Mixer::Mamba(_));
    let cache_bytes = options.cache_bytes.unwrap_or_else(|| default_cache_bytes(weights.bytes()));
    let blocks =
        options.blocks.unwrap_or((cache_bytes / block_bytes).min(u64::from(BlockId::MAX - 1)) as usize);
    ensure!(
        blocks > 0,
        "the KV cache must hold a block of {}; raise --kv-cache-size",
        HumanBytes(block_bytes)
    );
    let cache_tokens = if is_recurrent { usize::MAX } else { blocks * BLOCK_TOKENS };
    let context_len = context_len(&config, options.context_len, cache_tokens)?;
    let tile_rows = cpu.as_ref().map_or(portable.free_rows(quantization), |cpu| cpu.free_rows(quantization));
    let info = ModelInfo {
        vocab_size: config.vocab_size,
        hidden_size: config.embedding_size,
        context_len,
        block_tokens: if is_recurrent { context_len } else { BLOCK_TOKENS },
        blocks,
        block_bytes,
        kernels: cpu.as_ref().map_or("portable".to_owned(), |cpu| cpu.level().to_string()),
        attention_parity: config.attention_parity(),
        // Each further row brings in the weights of other experts.
        free_rows: if config.has_experts() { tile_rows.min(2) } else { tile_rows },
        reuses_prefixes: !is_recurrent,
        drops_tails: !is_recurrent,
        vision: vision.as_ref().map(|vision| vision.info(&config)).transpose()?,
    };
    Ok(match cpu {
        Some(cpu) => Box::new(Decoder::load(cpu, config, vision, &weights, options, info)?),
        None => Box::new(Decoder::load(portable, config, vision, &weights, options, info)?),
    })
}

/// No longer than the cache, so that whatever is admitted can finish.
fn context_len(config: &Config, asked: Option<usize>, cache_tokens: usize) -> Result<usize> {
    let Some(asked) = asked else { return Ok(config.max_positions.min(cache_tokens)) };
    let longest = config.longest_context();
    ensure!(
        asked <= longest,
        "--max-model-len is {asked}, but the model has only {longest} positions; lower it"
    );
    ensure!(
        asked <= cache_tokens,
        "--max-model-len is {asked}, but the KV cache holds only {cache_tokens} tokens; lower it or raise --kv-cache-size"
    );
    Ok(asked)
}

fn default_cache_bytes(weight_bytes: u64) -> u64 {
    DEFAULT_CACHE_BYTES.min(memory_limit().saturating_sub(weight_bytes) / 2)
}

/// A container sees its limit at the root of the cgroups, and a systemd service in its own.
fn memory_limit() -> u64 {
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    let limits = [system.cgroup_limits(), system.process(pid).and_then(Process::cgroup_limits)];
    limits.into_iter().flatten().map(|limits| limits.total_memory).fold(system.total_memory(), u64::min)
}
