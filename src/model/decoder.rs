//! The one forward pass, for every family and every implementation of the operations.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::config::Config;
use super::layer::{Layer, Loader, Pass};
use super::rope::Frequencies;
use super::weights::Weights;
use super::{BlockId, Input, LoadOptions, Model, ModelInfo, Span};
use crate::ops::{BLOCK_TOKENS, Norm, Ops, Quantization, Run};

pub struct Decoder<O: Ops> {
    ops: O,
    config: Config,
    info: ModelInfo,
    embeddings: O::Linear,
    layers: Vec<Layer<O>>,
    final_norm: Norm,
    /// Absent when the embeddings serve.
    output: Option<O::Linear>,
    frequencies: Option<Frequencies>,
    cache: O::Cache,
    /// The final states of the latest batch's rows that want logits.
    states: Option<Tensor>,
}

impl<O: Ops> Decoder<O> {
    pub fn load(
        ops: O,
        config: Config,
        weights: &Weights,
        options: &LoadOptions,
        info: ModelInfo,
    ) -> Result<Self> {
        let loader = Loader { ops: &ops, config: &config, weights, quantization: options.quantization };
        let embeddings = loader.table("model.embed_tokens")?;
        let frequencies = config.rope.as_ref().map(|rope| rope.frequencies(info.context_len)).transpose()?;

        let sample = options.calibration.iter().filter(|&&token| (token as usize) < config.vocab_size);
        let sample: Vec<_> = sample.map(|&token| Input::Token(token)).collect();
        let blocks = Vec::from_iter(0..=(sample.len() / BLOCK_TOKENS) as BlockId);
        let runs = [Run { start: 0, rows: sample.len(), blocks: &blocks }];
        let mut scratch_cache = ops.new_cache(config.heads, config.layers(), blocks.len())?;
        let mut calibration = None;
        if options.quantization == Some(Quantization::Q4) && !sample.is_empty() {
            let pass = begin(&ops, &config, frequencies.as_ref(), &mut scratch_cache, &runs)?;
            calibration = Some((pass, embed(&ops, &config, &embeddings, &sample)?));
        }
        let layers = (0..config.layers())
            .map(|index| loader.layer(index, calibration.as_mut()))
            .collect::<Result<_>>()?;

        let is_tied = config.tied_embeddings.unwrap_or(!weights.has("lm_head.weight"));
        let final_norm = loader.norm("model.norm", config.hidden_size)?;
        Ok(Self {
            // Scaling this norm scales the logits, without a pass over them.
            final_norm: Norm { weight: (final_norm.weight * f64::from(config.scales.logits))?, ..final_norm },
            output: (!is_tied).then(|| loader.table("lm_head")).transpose()?,
            cache: ops.new_cache(config.heads, config.layers(), info.blocks)?,
            states: None,
            embeddings,
            layers,
            frequencies,
            ops,
            config,
            info,
        })
    }
}

fn embed<O: Ops>(ops: &O, config: &Config, embeddings: &O::Linear, inputs: &[Input]) -> Result<Tensor> {
    let tokens: Vec<_> =
        inputs.iter().map(|&input| if let Input::Token(token) = input { token } else { 0 }).collect();
    let x = ops.lookup(embeddings, &tokens)?;
    for (row, &input) in inputs.iter().enumerate() {
        if let Input::Embedding(values) = input {
            x.slice_set(&Tensor::from_slice(values, (1, values.len()), x.device())?, 0, row)?;
        }
    }
    Ok((x * f64::from(config.scales.embedding))?)
}

fn begin<'a, O: Ops>(
    ops: &'a O,
    config: &'a Config,
    frequencies: Option<&Frequencies>,
    cache: &'a mut O::Cache,
    runs: &'a [Run],
) -> Result<Pass<'a, O>> {
    let angles =
        frequencies.map(|frequencies| frequencies.angles(runs.iter().flat_map(Run::positions), ops.device()));
    Ok(Pass { ops, config, cache, runs, angles: angles.transpose()? })
}

impl<O: Ops> Model for Decoder<O> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn forward(&mut self, batch: &[Span]) -> Result<()> {
        self.states = None;
        let rows = || batch.iter().flat_map(|span| &span.rows);
        let wanted: Vec<u32> =
            rows().zip(0..).filter_map(|(row, index)| row.wants_logits.then_some(index)).collect();
        let runs: Vec<_> = batch
            .iter()
            .map(|span| Run { start: span.start, rows: span.rows.len(), blocks: span.blocks })
            .collect();
        let mut pass = begin(&self.ops, &self.config, self.frequencies.as_ref(), &mut self.cache, &runs)?;
        let mut x =
            embed(&self.ops, &self.config, &self.embeddings, &Vec::from_iter(rows().map(|row| row.input)))?;
        for (index, layer) in self.layers.iter().enumerate() {
            // Once the last keys are cached, only rows that want logits have work left.
            x = layer.forward(&mut pass, &x, (index + 1 == self.layers.len()).then_some(&wanted))?;
        }
        self.states = (!wanted.is_empty()).then(|| self.ops.rms_norm(&x, &self.final_norm)).transpose()?;
        Ok(())
    }

    fn logits(&mut self, first: usize, out: &mut [f32]) -> Result<()> {
        let states = self.states.as_ref().context("no row of the batch wanted logits")?;
        let states = states.narrow(0, first, out.len() / self.info.vocab_size)?;
        self.ops.linear_to_host(&states, self.output.as_ref().unwrap_or(&self.embeddings), out)
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.ops.copy_block(&mut self.cache, from, to)
    }
}
