//! The flags that say how and where to run a model.

use clap::ValueEnum;

use super::values::{bytes, positive};
use crate::model::{Device, Kernels, LoadOptions, Quantization};
use crate::ops::{CacheType, Level};

pub const DEFAULT_MODEL: &str = "ibm-granite/granite-4.0-350m";

// How to run a model. A doc comment here would replace the help text of the commands that use it.
#[derive(clap::Args)]
pub struct LoadFlags {
    /// Round the weights to integers as they load: faster and smaller, and less exact
    #[arg(long, value_enum)]
    pub quantize: Option<Quantization>,

    /// The context length, for prompt and output together [default: the model's, or the cache's if that is less]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_model_len: Option<usize>,

    /// Memory for the KV cache, such as 512MiB or 8GB [default: 4GiB, or half of the memory beside the weights if that is less]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub kv_cache_size: Option<u64>,

    /// How the KV cache holds keys and values
    #[arg(long, value_enum, value_name = "TYPE", default_value_t)]
    pub kv_cache_dtype: CacheType,

    /// The share of a GPU's memory to fill; the KV cache gets what the weights leave of it [default: 0.9]
    #[arg(long, value_name = "SHARE", value_parser = share, conflicts_with = "kv_cache_size")]
    pub gpu_memory_utilization: Option<f64>,

    #[command(flatten)]
    pub device: DeviceFlags,
}

#[derive(clap::Args)]
pub struct DeviceFlags {
    /// Where the model runs: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,

    /// Threads for the model [default: the CPUs that this process may use; on a Mac, the performance cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// The implementation of the model's operations
    #[arg(long, value_enum, default_value_t = KernelsFlag::Auto)]
    pub kernels: KernelsFlag,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum KernelsFlag {
    /// The fastest that the device has
    Auto,
    Avx512,
    Avx2,
    Neon,
    /// Vectorized for any CPU
    Generic,
    /// Plain candle in f32: slow, and not repeatable
    Portable,
}

impl DeviceFlags {
    pub fn threads(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }

    pub fn options(&self) -> LoadOptions {
        let kernels = match self.kernels {
            KernelsFlag::Auto => Kernels::Auto,
            KernelsFlag::Avx512 => Kernels::Tuned(Level::Avx512),
            KernelsFlag::Neon => Kernels::Tuned(Level::Neon),
            KernelsFlag::Avx2 => Kernels::Tuned(Level::Avx2),
            KernelsFlag::Generic => Kernels::Tuned(Level::Generic),
            KernelsFlag::Portable => Kernels::Portable,
        };
        LoadOptions { device: self.device, kernels, ..LoadOptions::default() }
    }
}

impl LoadFlags {
    pub fn options(&self) -> LoadOptions {
        LoadOptions {
            quantization: self.quantize,
            cache_type: self.kv_cache_dtype,
            cache_bytes: self.kv_cache_size,
            context_len: self.max_model_len,
            gpu_share: self.gpu_memory_utilization,
            ..self.device.options()
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&share| share > 0.0 && share <= 1.0)
        .ok_or("expected a number above 0 and at most 1")
}
