//! How a model is to be loaded.

use std::str::FromStr;

use anyhow::Result;

use super::calibration::{Sample, SampleMaker};
use super::capacity::Capacity;
use crate::ops::{CacheType, Level, Quantization};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub device: Device,
    pub kernels: Kernels,
    pub quantization: Option<Quantization>,
    /// Makes 4-bit weights more exact.
    pub calibration: Sample,
    pub cache_type: CacheType,
    pub cache_bytes: Option<u64>,
    /// In place of `cache_bytes`: how much of a GPU's memory may be in use.
    pub gpu_share: Option<f64>,
    /// In place of `cache_bytes`: how many blocks or slots each store has.
    pub blocks: Option<usize>,
    /// For a draft model: the cache and the context of the model whose block numbers it uses.
    pub follows: Option<(Capacity, usize)>,
    pub context_len: Option<usize>,
    /// In place of `context_len`, for models of all sizes: one that has less keeps that.
    pub context_limit: Option<usize>,
    /// For comparing kernels: loads only so many layers and no tower. Portable kernels then hold no matrix.
    pub first_layers: Option<usize>,
}

impl LoadOptions {
    pub(super) fn is_calibrated(&self) -> bool {
        self.quantization == Some(Quantization::Q4)
    }

    /// With the sample that these weights need, if they need one.
    pub fn calibrated(&self, encode: impl FnOnce(&str) -> Result<Vec<u32>>) -> Result<Self> {
        let (options, maker) = self.calibrated_later();
        maker.make(encode).map(|()| options)
    }

    /// As [`calibrated`](Self::calibrated), for a load that starts before there is a tokenizer.
    pub fn calibrated_later(&self) -> (Self, SampleMaker) {
        let (calibration, maker) = self.is_calibrated().then(Sample::awaited).unwrap_or_default();
        (Self { calibration, ..self.clone() }, maker)
    }

    /// The context's length, for a model whose own is `usual`.
    pub fn context_within(&self, usual: usize) -> usize {
        self.context_len.unwrap_or(usual.min(self.context_limit.unwrap_or(usize::MAX)))
    }

    /// With a further limit on the context, which a length that is asked for overrides.
    pub fn limited(&self, tokens: Option<usize>) -> Self {
        Self { context_limit: self.context_limit.into_iter().chain(tokens).min(), ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Device {
    /// The first GPU, if the build and the options allow one and one answers.
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => text.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda),
        }
        .ok_or("expected auto, cpu, cuda or cuda:N")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Kernels {
    /// The fastest that the device has.
    #[default]
    Auto,
    Tuned(Level),
    Portable,
}
