//! The sampling controls for which a model brings defaults of its own.

use std::ops::Bound::{Excluded, Unbounded};

use anyhow::anyhow;
use serde::Deserialize;

use crate::generate::error::{Field, Result, number, within};
use crate::model::Folder;
use crate::sampling::{Filters, SamplingParams};

pub const GENERATION_CONFIG: &str = "generation_config.json";

/// From the model's `generation_config.json`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct SamplingDefaults {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<i64>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
}

impl SamplingDefaults {
    pub fn read(folder: &Folder) -> anyhow::Result<Self> {
        let defaults: Self = folder.settings(GENERATION_CONFIG)?.unwrap_or_default();
        defaults
            .check()
            .map_err(|problem| anyhow!("{problem}; mend {}", folder.path(GENERATION_CONFIG).display()))?;
        Ok(defaults)
    }

    /// What these leave out comes from `others`.
    pub fn or(self, others: Self) -> Self {
        Self {
            temperature: self.temperature.or(others.temperature),
            top_p: self.top_p.or(others.top_p),
            top_k: self.top_k.or(others.top_k),
            min_p: self.min_p.or(others.min_p),
            repetition_penalty: self.repetition_penalty.or(others.repetition_penalty),
        }
    }

    /// The settings of a request that says `given`. What it leaves out comes from these defaults.
    pub fn resolve(self, given: Self) -> Result<SamplingParams> {
        let top_k = within("top_k", given.top_k.or(self.top_k).unwrap_or(0), -1..)?;
        let repetition_penalty = given.repetition_penalty.or(self.repetition_penalty);
        Ok(SamplingParams {
            temperature: number("temperature", given.temperature.or(self.temperature), 1.0, 0.0..)?,
            repetition_penalty: number(
                "repetition_penalty",
                repetition_penalty,
                1.0,
                (Excluded(0.0), Unbounded),
            )?
            .max(f32::MIN_POSITIVE),
            filters: Filters {
                min_p: number("min_p", given.min_p.or(self.min_p), 0.0, 0.0..=1.0)?,
                top_k: (top_k > 0).then_some(top_k as usize),
                top_p: number("top_p", given.top_p.or(self.top_p), 1.0, 0.0..=1.0)?,
            },
            ..SamplingParams::default()
        })
    }

    /// Says what is wrong if a request could not use these defaults.
    pub fn check(self) -> Result<(), String> {
        self.resolve(Self::default()).map(drop).map_err(|error| match &error.field {
            Some(Field::Named(name)) => format!("`{name}`: {error}"),
            _ => error.to_string(),
        })
    }
}
