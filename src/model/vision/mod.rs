//! The vision tower: a transformer that turns a tile's pixels into rows for the decoder.
//!
//! A tile is far more work than a step should hold, so it is done in pieces: the patches, each half
//! of each layer, and the connector.

mod config;
mod connector;
mod layer;
mod preprocessing;

use anyhow::{Context, Result, ensure};
use candle_core::Tensor;

use self::config::VisionConfig;
use self::connector::Connector;
use self::layer::{layer_norm, load_layer};
pub use self::preprocessing::FILES as PREPROCESSING_FILES;
use self::preprocessing::Preprocessing;
use super::config::Config;
use super::nn::{BidirectionalLayer, Loader, Normalization, Projection, Sequences, Shape};
use super::weights::Weights;
use super::{Folder, VisionInfo};
use crate::ops::{BLOCK_TOKENS, BlockId, Ops, Run};

const PATCHES: &str = "embeddings.patch_embedding";

/// What a folder's settings say of the model's images.
pub struct Vision {
    config: VisionConfig,
    preprocessing: Preprocessing,
}

impl Vision {
    /// The files that a model may have beyond a text model's.
    pub fn files(folder: &Folder) -> Vec<&'static str> {
        let has_tower = matches!(VisionConfig::read(folder), Ok(Some(_)));
        preprocessing::FILES.into_iter().chain(["chat_template.json"]).filter(|_| has_tower).collect()
    }

    /// Absent for a model that reads only text.
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        let read = |config| Ok(Self { preprocessing: Preprocessing::read(folder, &config)?, config });
        VisionConfig::read(folder)?.map(read).transpose()
    }

    pub fn info(&self, decoder: &Config) -> Result<VisionInfo> {
        let processor = self.preprocessing.processor.clone();
        let token = processor.placeholder;
        ensure!(
            (token as usize) < decoder.vocab_size,
            "config.json has the image token {token}, outside the vocabulary"
        );
        ensure!(decoder.attention_heads().is_some(), "images need a language model with attention");
        Ok(VisionInfo {
            processor,
            piece_work: self.config.piece_products().div_ceil(decoder.token_products()),
        })
    }
}

pub struct Tower<O: Ops> {
    config: VisionConfig,
    levels: [[f32; 256]; 3],
    patches: Projection<O>,
    /// All that is added to the patches' rows: their positions, and the class row.
    offsets: Tensor,
    first_norm: Option<Normalization>,
    layers: Vec<BidirectionalLayer<O>>,
    connector: Connector<O>,
    /// Room for the keys and values of one layer.
    cache: O::Cache,
    /// The residual stream of the tile in progress.
    stream: Option<Tensor>,
}

impl<O: Ops> Tower<O> {
    /// The weights are never quantized: the work is arithmetic, which that would not shorten.
    pub fn load(
        ops: &O,
        weights: &Weights,
        Vision { config, preprocessing }: Vision,
        output_width: usize,
    ) -> Result<Self> {
        let prefix = weights.prefix_of(&format!("{PATCHES}.weight")).unwrap_or_default();
        let loader = Loader::new(ops, weights, None, prefix);
        let kernel = Shape {
            patch: Some(config.patch),
            has_bias: !config.is_clip,
            ..Shape::new(PATCHES, config.width, 3 * config.patch.pow(2))
        };
        let mut offsets =
            loader.tensor("embeddings.position_embedding.weight", &[config.positions(), config.width])?;
        if config.is_clip {
            let class = loader.tensor("embeddings.class_embedding", &[config.width])?.unsqueeze(0)?;
            offsets = (class.pad_with_zeros(0, 0, config.positions() - 1)? + offsets)?;
        }
        // The misspelling is the checkpoints' own.
        let first_norm = config.is_clip.then(|| layer_norm(&loader, "pre_layrnorm", &config));
        let layer = |index| load_layer(&loader.under(&format!("encoder.layers.{index}.")), &config);
        Ok(Self {
            levels: preprocessing.levels,
            patches: loader.projection(&kernel)?,
            offsets,
            first_norm: first_norm.transpose()?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            connector: Connector::load(&loader, &config, output_width)?,
            cache: ops.new_working_cache(config.heads, config.positions().div_ceil(BLOCK_TOKENS))?,
            stream: None,
            config,
        })
    }

    /// See [`Model::encode`](super::Model::encode).
    pub fn encode(&mut self, ops: &O, pixels: &[u8], piece: usize) -> Result<Option<Vec<f32>>> {
        let Some(half) = piece.checked_sub(1) else {
            self.stream = Some(self.embed(ops, pixels)?);
            return Ok(None);
        };
        let x = self.stream.take().context("a tile's first piece was skipped")?;
        let blocks = Vec::from_iter(0..self.config.positions().div_ceil(BLOCK_TOKENS) as BlockId);
        let runs = &[Run { start: 0, rows: self.config.positions(), blocks: &blocks }];
        let tile = Sequences { runs, angles: None, kept: None };
        self.stream = Some(match self.layers.get(half / 2) {
            Some(layer) if half.is_multiple_of(2) => layer.attend(ops, &mut self.cache, &tile, &x)?,
            Some(layer) => layer.mlp(ops, &x)?,
            None => return Ok(Some(self.connector.apply(ops, &self.config, &x)?.flatten_all()?.to_vec1()?)),
        });
        Ok(None)
    }

    /// The convolution over the patches, as a product with one row for each.
    fn embed(&self, ops: &O, pixels: &[u8]) -> Result<Tensor> {
        let (VisionConfig { side, patch, .. }, across) = (self.config, self.config.patches_per_side());
        ensure!(pixels.len() == 3 * side * side, "a tile has the wrong size");
        let inputs = 3 * patch * patch;
        let mut values = vec![0.0; if self.config.is_clip { inputs } else { 0 }];
        for index in 0..across * across {
            let (top, left) = (index / across * patch, index % across * patch);
            for (channel, levels) in self.levels.iter().enumerate() {
                for y in top..top + patch {
                    let line = pixels[3 * (y * side + left)..][..3 * patch].iter().skip(channel).step_by(3);
                    values.extend(line.map(|&value| levels[usize::from(value)]));
                }
            }
        }
        let x = Tensor::from_vec(values, (self.config.positions(), inputs), ops.device())?;
        let x = ops.add_scaled(&self.patches.apply(ops, &x)?, &self.offsets, 1.0)?;
        match &self.first_norm {
            Some(norm) => norm.apply(ops, &x),
            None => Ok(x),
        }
    }
}
