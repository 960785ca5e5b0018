//! Rotary position embeddings, and the scalings that stretch them over longer contexts.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use libm::{log, pow, sincosf};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json;

#[derive(Deserialize)]
struct Fields {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    old_type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    attention_factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    truncate: Option<bool>,
    short_factor: Option<Vec<f64>>,
    long_factor: Option<Vec<f64>>,
}

pub struct Rope {
    fields: Fields,
    pairs: usize,
    /// Those of a whole head.
    all_pairs: usize,
    /// The context that the model was first trained on, and how far the scaling stretches it.
    original: f64,
    factor: f64,
}

impl Rope {
    pub fn new(fields: Map<String, Value>, head_size: usize, max_positions: usize) -> Result<Self> {
        let fields: Fields = json::read(fields)?;
        let pairs = (head_size as f64 * fields.partial_rotary_factor.unwrap_or(1.0)) as usize / 2;
        ensure!(
            (1..=head_size / 2).contains(&pairs),
            "`head_dim` and `partial_rotary_factor` leave nothing to rotate"
        );
        let original = fields.original_max_position_embeddings.unwrap_or(max_positions as f64);
        let factor = fields.factor.unwrap_or(max_positions as f64 / original);
        let rope = Self { fields, pairs, all_pairs: head_size / 2, original, factor };
        rope.frequencies(max_positions)?;
        Ok(rope)
    }

    fn kind(&self) -> &str {
        self.fields.rope_type.as_deref().or(self.fields.old_type.as_deref()).unwrap_or("default")
    }

    /// The context that the scaling reaches, where `max_position_embeddings` may not include it.
    pub fn scaled_positions(&self) -> usize {
        if ["linear", "dynamic", "yarn"].contains(&self.kind()) {
            (self.original * self.factor) as usize
        } else {
            0
        }
    }

    /// Scalings that follow a sequence's length are fixed here by the server's context length,
    /// since a token's keys must not depend on what comes after it.
    pub fn frequencies(&self, context_len: usize) -> Result<Frequencies> {
        let theta = self.fields.rope_theta.unwrap_or(10_000.0);
        let plain =
            |theta: f64| (0..self.pairs).map(move |pair| pow(theta, -(pair as f64) / self.pairs as f64));
        // Between a plain frequency (at 0) and one that is slowed by the whole factor (at 1).
        let slowed = |frequency: f64, share: f64| {
            frequency * (1.0 + share.clamp(0.0, 1.0) * (self.factor.recip() - 1.0))
        };
        let (values, amplitude): (Vec<f64>, f64) = match self.kind() {
            "default" => (plain(theta).collect(), 1.0),
            "linear" => (plain(theta).map(|frequency| frequency / self.factor).collect(), 1.0),
            // The frequencies of a whole head, of which the slower ones stand still.
            "proportional" => {
                let turning = |pair: usize| {
                    pow(theta, -(pair as f64) / self.all_pairs as f64) / self.fields.factor.unwrap_or(1.0)
                };
                (
                    (0..self.all_pairs)
                        .map(|pair| if pair < self.pairs { turning(pair) } else { 0.0 })
                        .collect(),
                    1.0,
                )
            }
            "dynamic" => {
                let stretch = self.factor * ((context_len as f64 / self.original).max(1.0) - 1.0) + 1.0;
                (plain(theta * pow(stretch, self.pairs as f64 / (self.pairs as f64 - 1.0))).collect(), 1.0)
            }
            "llama3" => {
                let (low, high) =
                    (self.fields.low_freq_factor.unwrap_or(1.0), self.fields.high_freq_factor.unwrap_or(4.0));
                let share = |frequency: f64| (high - self.original * frequency / TAU) / (high - low);
                (plain(theta).map(|frequency| slowed(frequency, share(frequency))).collect(), 1.0)
            }
            "yarn" => {
                let (low, high) = self.yarn_ramp(theta);
                let shares = (0..).map(|pair| (f64::from(pair) - low) / (high - low).max(0.001));
                (
                    plain(theta).zip(shares).map(|(frequency, share)| slowed(frequency, share)).collect(),
                    self.yarn_amplitude(),
                )
            }
            "longrope" | "su" => {
                let is_long = context_len as f64 > self.original;
                let divisors = if is_long { &self.fields.long_factor } else { &self.fields.short_factor };
                let divisors = (divisors.as_ref().filter(|divisors| divisors.len() == self.pairs))
                    .with_context(|| format!("longrope needs {} long and short factors", self.pairs))?;
                let amplitude = (1.0 + log(self.factor.max(1.0)) / log(self.original)).sqrt();
                (
                    plain(theta).zip(divisors).map(|(frequency, divisor)| frequency / divisor).collect(),
                    amplitude,
                )
            }
            other => bail!(
                "the RoPE type {other} is not one of default, linear, proportional, dynamic, llama3, yarn and longrope"
            ),
        };
        let frequencies = Frequencies {
            values: values.into_iter().map(|value| value as f32).collect(),
            amplitude: self.fields.attention_factor.unwrap_or(amplitude) as f32,
        };
        let is_finite =
            frequencies.values.iter().chain([&frequencies.amplitude]).all(|value| value.is_finite());
        ensure!(is_finite, "`rope_theta` and the RoPE scaling give frequencies that are not finite");
        Ok(frequencies)
    }

    /// The pairs between which YaRN goes from plain to slowed.
    fn yarn_ramp(&self, theta: f64) -> (f64, f64) {
        let pair_turning = |turns: f64| self.pairs as f64 * log(self.original / (turns * TAU)) / log(theta);
        let mut low = pair_turning(self.fields.beta_fast.unwrap_or(32.0));
        let mut high = pair_turning(self.fields.beta_slow.unwrap_or(1.0));
        if self.fields.truncate.unwrap_or(true) {
            (low, high) = (low.floor(), high.ceil());
        }
        (low.max(0.0), high.min(2.0 * self.pairs as f64 - 1.0))
    }

    fn yarn_amplitude(&self) -> f64 {
        let amplitude = |scale: f64| 1.0 + 0.1 * scale * log(self.factor.max(1.0));
        match (self.fields.mscale, self.fields.mscale_all_dim) {
            (Some(own), Some(all)) if own != 0.0 && all != 0.0 => amplitude(own) / amplitude(all),
            _ => amplitude(1.0),
        }
    }
}

/// Radians per position for each rotated pair.
pub struct Frequencies {
    values: Vec<f32>,
    amplitude: f32,
}

impl Frequencies {
    /// All of its numbers, for hashing.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.values.iter().chain([&self.amplitude]).flat_map(|value| value.to_le_bytes()).collect()
    }

    /// Each has a row of pairs for each position.
    pub fn cos_and_sin(&self, positions: impl Iterator<Item = usize>) -> [Vec<f32>; 2] {
        let (sin, cos): (Vec<_>, Vec<_>) = positions
            .flat_map(|position| {
                self.values.iter().map(move |frequency| sincosf(position as f32 * frequency))
            })
            .map(|(sin, cos)| (sin * self.amplitude, cos * self.amplitude))
            .unzip();
        [cos, sin]
    }
}
