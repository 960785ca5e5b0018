//! Sizes the cache and the context, and loads a model.

use std::sync::Arc;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use sysinfo::{Pid, Process, ProcessesToUpdate, System};

use super::config::Config;
use super::decoder::Decoder;
use super::device::{Gpu, OnDevice, Placement, on_device};
use super::family::read_config;
use super::layout::Layout;
use super::options::LoadOptions;
use super::vision::Vision;
use super::weights::Weights;
use super::{Capacity, Folder, Model, ModelInfo, Workers};
use crate::ops::{BLOCK_TOKENS, Ops};

/// The default cache, where half of the memory left beside the weights allows it.
pub const DEFAULT_CACHE_BYTES: u64 = 4 << 30;
const DEFAULT_GPU_SHARE: f64 = 0.9;
/// What a step needs on a GPU beside the weights and the cache.
const ACTIVATION_BYTES: u64 = 1 << 30;
/// See [`ModelInfo::work_beside_decodes`]. A GPU reads hundreds of tokens in the time of one.
const CPU_WORK_BESIDE_DECODES: usize = 96;
const GPU_WORK_BESIDE_DECODES: usize = 1024;

pub fn load(folder: &Folder, options: &LoadOptions, workers: &Arc<Workers>) -> Result<Box<dyn Model>> {
    on_device(options, workers, Loading::new(folder, options)?)
}

/// A model whose files are open.
pub(super) struct Loading<'a> {
    pub config: Config,
    pub vision: Option<Vision>,
    pub weights: Weights,
    pub options: &'a LoadOptions,
}

impl<'a> Loading<'a> {
    pub fn new(folder: &Folder, options: &'a LoadOptions) -> Result<Self> {
        let (config, vision) = (read_config(folder)?, Vision::read(folder)?);
        let vision = vision.filter(|_| options.first_layers.is_none());
        let mut weights = Weights::open(folder)?.respelled(config.names.experts.respellings);
        weights.stay_in_files = options.first_layers.is_some();
        let weights = if vision.is_some() { weights } else { weights.without_towers() };
        Ok(Self { config, vision, weights, options })
    }

    fn cache_bytes(&self, gpu: Option<&Gpu>, is_bf16: bool) -> Result<u64> {
        let Some(gpu) = gpu.filter(|_| self.options.cache_bytes.is_none()) else {
            if self.options.gpu_share.is_some() {
                tracing::warn!("--gpu-memory-utilization has no effect on the CPU; use --kv-cache-size");
            }
            return Ok(self.options.cache_bytes.unwrap_or_else(|| default_cache_bytes(self.weights.bytes())));
        };
        let allowed = (gpu.total_bytes as f64 * self.options.gpu_share.unwrap_or(DEFAULT_GPU_SHARE)) as u64;
        let in_use = gpu.total_bytes.saturating_sub(gpu.free_bytes);
        let needed = self
            .weights
            .elements()
            .saturating_mul(if is_bf16 { 2 } else { 4 })
            .saturating_add(ACTIVATION_BYTES);
        let room = allowed.saturating_sub(in_use);
        ensure!(
            room > needed,
            "the model needs {} before any KV cache, and {} has {} to spare; raise --gpu-memory-utilization, or choose a smaller model",
            HumanBytes(needed),
            gpu.name,
            HumanBytes(room)
        );
        Ok(room - needed)
    }
}

impl OnDevice for Loading<'_> {
    type Output = Box<dyn Model>;

    fn run<O: Ops>(self, ops: O, placement: Placement) -> Result<Self::Output> {
        Ok(Box::new(self.decoder(ops, placement)?))
    }
}

impl Loading<'_> {
    pub fn decoder<O: Ops>(self, ops: O, Placement { kernels, gpu, .. }: Placement) -> Result<Decoder<O>> {
        let cache_bytes = self.cache_bytes(gpu.as_ref(), O::IS_BF16)?;
        let Self { config, vision, weights, options } = self;
        let layout = Layout::new(&config, options.follows.as_ref().map(|(cache, _)| cache));
        let cache = capacity(layout.sizes(&ops), cache_bytes, options)?;
        let context_len = context_len(&config, options, cache.longest_sequence() * BLOCK_TOKENS)?;
        let tile_rows = ops.free_rows(options.quantization.is_some() || weights.has_blocks());
        let info = ModelInfo {
            vocab_size: config.vocab_size,
            hidden_size: config.embedding_size,
            needs_tokens: config.layer_embedding_size.is_some(),
            context_len,
            block_tokens: BLOCK_TOKENS,
            cache,
            kernels,
            attention_parity: config.attention_parity(),
            // Each further row brings in the weights of other experts.
            free_rows: if config.has_experts() { tile_rows.min(2) } else { tile_rows },
            work_beside_decodes: if gpu.is_some() {
                GPU_WORK_BESIDE_DECODES
            } else {
                CPU_WORK_BESIDE_DECODES
            },
            logit_rows: O::LOGIT_ROWS,
            reuses_prefixes: true,
            vision: vision.as_ref().map(|vision| vision.info(&config)).transpose()?,
        };
        Decoder::load(ops, config, &layout, vision, &weights, options, info)
    }
}

/// How many blocks and slots of these `sizes` there are to be.
fn capacity(sizes: Capacity, budget: u64, options: &LoadOptions) -> Result<Capacity> {
    let own = options
        .blocks
        .map_or_else(|| sizes.dividing(budget, options.context_len), |count| sizes.with_count(count));
    let cache = options.follows.map_or(own, |(leader, context)| own.following(&leader, context));
    ensure!(
        cache.holds_a_sequence(),
        "the KV cache must hold {} of {}; raise --kv-cache-size",
        if sizes.states.bytes > 0 { "a sequence" } else { "a block" },
        HumanBytes(sizes.least_bytes())
    );
    Ok(cache)
}

/// No longer than the cache, so that whatever is admitted can finish.
fn context_len(config: &Config, options: &LoadOptions, cache_tokens: usize) -> Result<usize> {
    let Some(asked) = options.context_len else {
        return Ok(config.max_positions.min(cache_tokens).min(options.context_limit.unwrap_or(usize::MAX)));
    };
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
pub fn memory_limit() -> u64 {
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), false);
    let limits = [system.cgroup_limits(), system.process(pid).and_then(Process::cgroup_limits)];
    limits.into_iter().flatten().map(|limits| limits.total_memory).fold(system.total_memory(), u64::min)
}
