//! What a model's folder says about preparing its images.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{Joining, VisionConfig};
use crate::json;
use crate::model::Folder;
use crate::picture::{Filter, Framing, Processor};

/// Transformers 5 keeps the settings within the first, and earlier versions in the second.
pub const FILES: [&str; 2] = ["processor_config.json", "preprocessor_config.json"];
/// Transformers' own cap.
const MAX_EDGE: u32 = 4096;
const CLIP_MEAN: [f64; 3] = [0.48145466, 0.4578275, 0.40821073];
const CLIP_DEVIATION: [f64; 3] = [0.26862954, 0.26130258, 0.27577711];

pub struct Preprocessing {
    pub processor: Processor,
    /// For each channel, what the tower reads for each value.
    pub levels: [[f32; 256]; 3],
}

#[derive(Deserialize)]
struct Settings {
    image_processor_type: Option<String>,
    size: Option<Size>,
    crop_size: Option<Size>,
    max_image_size: Option<Size>,
    resample: Option<u8>,
    rescale_factor: Option<f64>,
    image_mean: Option<[f64; 3]>,
    image_std: Option<[f64; 3]>,
    do_resize: Option<bool>,
    do_rescale: Option<bool>,
    do_normalize: Option<bool>,
    do_image_splitting: Option<bool>,
    do_pad: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number, `shortest_edge`, `longest_edge`, or `width` and `height`")]
enum Size {
    Plain(u32),
    Shortest { shortest_edge: u32 },
    Longest { longest_edge: u32 },
    Exact { width: u32, height: u32 },
}

impl Size {
    fn is_square_of(self, side: u32) -> bool {
        match self {
            Self::Plain(edge)
            | Self::Shortest { shortest_edge: edge }
            | Self::Longest { longest_edge: edge } => edge == side,
            Self::Exact { width, height } => (width, height) == (side, side),
        }
    }
}

impl Preprocessing {
    pub fn read(folder: &Folder, config: &VisionConfig) -> Result<Self> {
        #[derive(Deserialize)]
        struct Nested {
            image_processor: Option<Map<String, Value>>,
        }
        let (file, fields) =
            match folder.settings::<Nested>(FILES[0])?.and_then(|nested| nested.image_processor) {
                Some(fields) => (FILES[0], fields),
                None => (FILES[1], folder.required_settings(FILES[1])?),
            };
        let read = || Self::new(&json::read(fields)?, config);
        read().with_context(|| format!("cannot use {}", folder.path(file).display()))
    }

    fn new(settings: &Settings, config: &VisionConfig) -> Result<Self> {
        let (mean, deviation) =
            if config.is_clip { (CLIP_MEAN, CLIP_DEVIATION) } else { ([0.5; 3], [0.5; 3]) };
        let (mean, deviation) =
            (settings.image_mean.unwrap_or(mean), settings.image_std.unwrap_or(deviation));
        ensure!(deviation.iter().all(|&value| value > 0.0), "`image_std` must be above 0");
        let factor = if settings.do_rescale == Some(false) {
            1.0
        } else {
            settings.rescale_factor.unwrap_or(1.0 / 255.0)
        };
        let level = |channel: usize, value: usize| match settings.do_normalize {
            Some(false) => value as f64 * factor,
            _ => (value as f64 * factor - mean[channel]) / deviation[channel],
        };
        let framing = settings.framing(config, mean)?;
        let filter = match (settings.resample, framing) {
            (Some(1), _) | (None, Framing::Grid { .. }) => Filter::Lanczos,
            (Some(2), _) => Filter::Bilinear,
            (Some(3) | None, _) => Filter::Bicubic,
            (Some(other), _) => {
                bail!("`resample` must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic), not {other}")
            }
        };
        let (placeholder, rows_per_tile, side) =
            (config.placeholder, config.rows_per_tile(), config.side as u32);
        Ok(Self {
            processor: Processor { placeholder, rows_per_tile, side, filter, framing },
            levels: std::array::from_fn(|channel| std::array::from_fn(|value| level(channel, value) as f32)),
        })
    }
}

impl Settings {
    fn framing(&self, config: &VisionConfig, mean: [f64; 3]) -> Result<Framing> {
        let side = config.side as u32;
        ensure!(self.do_resize != Some(false), "`do_resize` must be true");
        for (name, size) in [("crop_size", self.crop_size), ("max_image_size", self.max_image_size)] {
            ensure!(
                size.is_none_or(|size| size.is_square_of(side)),
                "`{name}` is not the tower's {side} pixels"
            );
        }
        let is_llava = self.image_processor_type.as_ref().is_some_and(|name| name.starts_with("Llava"));
        let pads = is_llava && self.do_pad == Some(true);
        Ok(match (config.joining, self.size.context("it has no `size`")?) {
            (Joining::Shuffle { .. }, Size::Longest { longest_edge: longest_edge @ 1..=MAX_EDGE }) => {
                Framing::Grid { longest_edge, splits: self.do_image_splitting.unwrap_or(true) }
            }
            (Joining::Shuffle { .. }, _) => bail!("`size` must have a `longest_edge` from 1 to {MAX_EDGE}"),
            (_, Size::Plain(shortest_edge) | Size::Shortest { shortest_edge })
                if (side..=MAX_EDGE).contains(&shortest_edge) =>
            {
                Framing::Crop {
                    shortest_edge,
                    padding: pads.then(|| mean.map(|value| (value * 255.0) as u8)),
                }
            }
            (_, size @ Size::Exact { .. }) if size.is_square_of(side) && !pads => Framing::Stretch,
            _ => bail!("`size` does not lead to the tower's {side} pixels"),
        })
    }
}
