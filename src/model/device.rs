//! Chooses where a model runs, and on which kernels.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail, ensure};

use super::options::{Device, Kernels, LoadOptions};
use crate::ops::{CacheType, Cpu, Level, Ops, Portable, Workers};

/// Work that is written once for all implementations of the operations.
pub trait OnDevice {
    type Output;

    fn run<O: Ops>(self, ops: O, placement: Placement) -> Result<Self::Output>;
}

pub struct Placement {
    /// The name of the kernels.
    pub kernels: String,
    /// The name of those that they stand in for, which failed their start-up check.
    pub fell_back_from: Option<String>,
    pub gpu: Option<Gpu>,
}

pub struct Gpu {
    pub name: String,
    pub free_bytes: u64,
    pub total_bytes: u64,
    /// In bytes a second.
    pub bandwidth: f64,
}

/// Runs `work` on what the options ask for. Tuned kernels that fail their check give way to plainer ones.
pub fn on_device<W: OnDevice>(options: &LoadOptions, workers: &Arc<Workers>, work: W) -> Result<W::Output> {
    let has_int8_cache = options.cache_type == CacheType::Int8;
    ensure!(
        !has_int8_cache || !matches!(options.device, Device::Cuda(_)),
        "--kv-cache-dtype int8 needs the CPU's kernels; drop it or --device cuda"
    );
    ensure!(
        !has_int8_cache || !matches!(options.kernels, Kernels::Portable),
        "--kv-cache-dtype int8 needs the tuned kernels; drop it or --kernels portable"
    );
    let is_for_cpu =
        has_int8_cache || options.quantization.is_some() || matches!(options.kernels, Kernels::Tuned(_));
    match options.device {
        Device::Cuda(ordinal) => {
            ensure!(!is_for_cpu, "--quantize and the CPU's --kernels do not go with --device cuda; drop one");
            match gpu::open(ordinal) {
                Ok(driver) => return gpu::run(driver, options.kernels, work),
                Err(error) => bail!("cannot use --device cuda: {error:#}; use --device cpu"),
            }
        }
        Device::Auto if cfg!(feature = "cuda") && !is_for_cpu => match gpu::open(0) {
            Ok(driver) => return gpu::run(driver, options.kernels, work),
            Err(error) => tracing::warn!("{error:#}; running on the CPU"),
        },
        Device::Auto | Device::Cpu => {}
    }
    let level = match options.kernels {
        Kernels::Auto => Level::available()[0],
        Kernels::Tuned(level) => level,
        Kernels::Portable => {
            return work.run(
                Portable(candle_core::Device::Cpu),
                Placement { kernels: "portable".into(), fell_back_from: None, gpu: None },
            );
        }
    };
    let cpu = checked_cpu(level, options.cache_type, workers)?;
    let kernels = cpu.level().to_string();
    let fell_back_from = (cpu.level() != level).then(|| level.to_string());
    work.run(cpu, Placement { kernels, fell_back_from, gpu: None })
}

/// Kernels are checked once, and not again for each model that loads.
fn checked_cpu(level: Level, cache_type: CacheType, workers: &Arc<Workers>) -> Result<Cpu> {
    /// What was asked for, and the level that passed in its place.
    static PASSED: Mutex<Vec<((Level, CacheType), Level)>> = Mutex::new(Vec::new());
    let cpu = |level| anyhow::Ok(Cpu::new(level, Arc::clone(workers))?.with_cache(cache_type));
    let passed = || PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, level)) = passed().iter().find(|(asked, _)| *asked == (level, cache_type)) {
        return cpu(level);
    }
    let checked = cpu(level)?.checked()?;
    passed().push(((level, cache_type), checked.level()));
    Ok(checked)
}

/// Runs `work` on these CUDA kernels if they pass their check, and otherwise on the portable ones.
#[cfg(any(test, feature = "cuda"))]
pub fn on_cuda<W: OnDevice>(cuda: impl Ops, kernels: Kernels, gpu: Gpu, work: W) -> Result<W::Output> {
    use anyhow::Context;

    use crate::ops::Case;
    let mut placement = Placement { kernels: "cuda".into(), fell_back_from: None, gpu: Some(gpu) };
    if matches!(kernels, Kernels::Auto) {
        match Case::for_a_gpu().iter().try_for_each(|case| case.check(&cuda)) {
            Ok(()) => return work.run(cuda, placement),
            Err(error) => tracing::warn!("on CUDA, {error:#}; falling back to portable"),
        }
        placement.fell_back_from = Some(placement.kernels);
    }
    let portable = Portable(cuda.device().clone());
    Case::start_up()
        .check(&portable)
        .context("the GPU fails even on the portable operations; use --device cpu")?;
    work.run(portable, Placement { kernels: "portable".into(), ..placement })
}

#[cfg(feature = "cuda")]
mod gpu {
    use super::{Gpu, Kernels, OnDevice, Result, on_cuda};
    use crate::ops::{Cuda, Driver};

    pub fn open(ordinal: usize) -> Result<Driver> {
        Driver::open(ordinal)
    }

    pub fn run<W: OnDevice>(driver: Driver, kernels: Kernels, work: W) -> Result<W::Output> {
        let (free_bytes, total_bytes) = driver.memory()?;
        let gpu = Gpu { name: driver.name()?, free_bytes, total_bytes, bandwidth: driver.bandwidth()? };
        tracing::info!("device: {}", gpu.name);
        on_cuda(Cuda::new(driver), kernels, gpu, work)
    }
}

#[cfg(not(feature = "cuda"))]
mod gpu {
    use std::convert::Infallible;

    use super::{Kernels, OnDevice, Result, bail};

    pub fn open(_: usize) -> Result<Infallible> {
        bail!("this build has no CUDA (`cargo install --features cuda` gives one that has)")
    }

    pub fn run<W: OnDevice>(driver: Infallible, _: Kernels, _: W) -> Result<W::Output> {
        match driver {}
    }
}
