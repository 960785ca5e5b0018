//! The forward pass of a text encoder: a flat batch of whole inputs, with nothing kept between batches.

mod config;
mod embeddings;
mod family;

use anyhow::Result;
use candle_core::Tensor;

pub use self::config::EncoderConfig;
use self::config::Positions;
use self::embeddings::{Embeddings, TOKENS};
pub use self::family::{ENCODERS, encoder_family, read_encoder_config};
use super::backbone::{Backbone, Excerpt, block_ranges};
use super::nn::{BidirectionalLayer, Loader, NormKind, Normalization, Sequences};
use super::rope::Frequencies;
use super::weights::Weights;
use crate::ops::{Angles, BlockId, Ops, Quantization, Run, Upload, Uploaded};

pub struct Encoder<O: Ops> {
    ops: O,
    embeddings: Embeddings,
    embedding_norm: Normalization,
    frequencies: Option<Frequencies>,
    layers: Vec<BidirectionalLayer<O>>,
    /// Room for the keys and values of one layer, and the numbers of its blocks.
    cache: O::Cache,
    blocks: Vec<BlockId>,
    /// The most memory that the weights take.
    pub weight_bytes: u64,
}

impl<O: Ops> Encoder<O> {
    /// A batch may fill so many `blocks`.
    pub fn load(
        ops: O,
        config: &EncoderConfig,
        weights: &Weights,
        quantization: Option<Quantization>,
        blocks: usize,
    ) -> Result<Self> {
        let (names, prefix) = (config.names, weights.prefix_of(TOKENS).unwrap_or_default());
        let loader = Loader::new(&ops, weights, quantization, prefix);
        let layer = |index| {
            BidirectionalLayer::load(&loader.under(&format!("{}.{index}.", names.layers)), config.layer)
        };
        let embeddings = Embeddings::load(weights, prefix, config)?;
        Ok(Self {
            weight_bytes: embeddings.bytes() as u64
                + weights.bytes_under(&format!("{prefix}{}.", names.layers)),
            embeddings,
            embedding_norm: loader.norm(
                names.embedding_norm,
                config.width(),
                NormKind::Layer,
                config.layer.epsilon,
            )?,
            frequencies: match &config.positions {
                Positions::Rotary(rope) => Some(rope.frequencies(config.max_tokens)?),
                _ => None,
            },
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            cache: ops.new_working_cache(config.layer.heads, blocks)?,
            blocks: Vec::from_iter(0..blocks as BlockId),
            ops,
        })
    }
}

impl<O: Ops> Backbone for Encoder<O> {
    fn states(&mut self, excerpts: &[Excerpt]) -> Result<Vec<f32>> {
        let (ops, mut runs, mut wanted, mut rows) = (&self.ops, Vec::new(), Vec::new(), 0);
        for (excerpt, blocks) in excerpts.iter().zip(block_ranges(excerpts)) {
            runs.push(Run { start: 0, rows: excerpt.tokens.len(), blocks: &self.blocks[blocks] });
            wanted.extend(excerpt.wanted.clone().map(|row| (rows + row) as u32));
            rows += excerpt.tokens.len();
        }
        let positions = || runs.iter().flat_map(Run::positions);
        let tables = self.frequencies.iter().flat_map(|frequencies| frequencies.cos_and_sin(positions()));
        let floats = Vec::from_iter([self.embeddings.sums(excerpts)].into_iter().chain(tables));
        let upload =
            Upload { integers: &[&wanted], floats: &Vec::from_iter(floats.iter().map(Vec::as_slice)) };
        let Uploaded { integers, floats } = ops.upload(vec![(&mut self.cache, &runs)], upload)?;
        let by_row = |index: usize| -> Result<Tensor> { Ok(floats[index].reshape((rows, ()))?) };
        let angles =
            self.frequencies.as_ref().map(|_| anyhow::Ok(Angles { cos: by_row(1)?, sin: by_row(2)? }));
        let angles = angles.transpose()?;

        let mut x = self.embedding_norm.apply(ops, &by_row(0)?)?;
        for (index, layer) in self.layers.iter().enumerate() {
            // Past the last attention, only the wanted rows have work left.
            let kept = integers.first().filter(|_| index + 1 == self.layers.len() && wanted.len() < rows);
            let batch = Sequences { runs: &runs, angles: angles.as_ref(), kept };
            x = layer.mlp(ops, &layer.attend(ops, &mut self.cache, &batch, &x)?)?;
        }
        Ok(x.flatten_all()?.to_vec1()?)
    }
}
