//! `sconce selftest`.

use anyhow::{Context, Result, ensure};

use super::load_flags::DeviceFlags;
use crate::model::{Kernels, OnDevice, Placement, on_device};
use crate::ops::{Case, Ops};

const CASES: u64 = 40;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sconce selftest --device cuda")]
pub struct SelftestFlags {
    #[command(flatten)]
    device: DeviceFlags,
}

struct Selftest(Kernels);

pub fn run(flags: &SelftestFlags) -> Result<()> {
    let options = flags.device.options();
    on_device(&options, &flags.device.start_workers()?, Selftest(options.kernels))
}

impl OnDevice for Selftest {
    type Output = ();

    fn run<O: Ops>(self, ops: O, Placement { kernels, gpu }: Placement) -> Result<()> {
        println!("device: {}", gpu.as_ref().map_or("cpu", |gpu| &gpu.name));
        if let Some(gpu) = &gpu {
            println!("bandwidth: {:.0} GB/s", gpu.bandwidth / 1e9);
        }
        println!("kernels: {kernels}");
        let best = match self.0 {
            Kernels::Portable => "portable".to_owned(),
            Kernels::Auto if gpu.is_some() => "cuda".to_owned(),
            Kernels::Auto => crate::ops::Level::available()[0].to_string(),
            Kernels::Tuned(level) => level.to_string(),
        };
        ensure!(kernels == best, "the {best} kernels fail their start-up check");
        for case in (0..CASES).map(Case::drawn) {
            case.check(&ops).with_context(|| format!("on {case:?}"))?;
        }
        println!("parity: every operation matches its portable definition on {CASES} mixed batches");
        Ok(())
    }
}
