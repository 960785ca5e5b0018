//! The one forward pass, for every family and every implementation of the operations.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::config::Config;
use super::ends::Ends;
use super::layer::{Layer, Pass};
use super::memory::Memory;
use super::parts::Loader;
use super::rope::Frequencies;
use super::vision::{Tower, Vision};
use super::weights::Weights;
use super::{BlockId, Input, LoadOptions, Model, ModelInfo, Span};
use crate::ops::{BLOCK_TOKENS, Ops, Quantization, Run};

pub struct Decoder<O: Ops> {
    ops: O,
    config: Config,
    info: ModelInfo,
    ends: Ends<O>,
    layers: Vec<Layer<O>>,
    /// For each of the model's RoPEs.
    frequencies: Vec<Frequencies>,
    memory: Memory<O>,
    tower: Option<Tower<O>>,
    /// The final states of the latest batch's rows that want logits.
    states: Option<Tensor>,
}

impl<O: Ops> Decoder<O> {
    pub fn load(
        ops: O,
        config: Config,
        vision: Option<Vision>,
        weights: &Weights,
        options: &LoadOptions,
        info: ModelInfo,
    ) -> Result<Self> {
        let prefix = weights.prefix_of(&format!("{}.weight", config.family.names.embeddings));
        let prefix = prefix.unwrap_or_default().to_owned();
        let loader = Loader { ops: &ops, weights, quantization: options.quantization, prefix };
        let ends = Ends::load(&loader, &config)?;
        let frequencies: Vec<_> =
            config.ropes.iter().map(|rope| rope.frequencies(info.context_len)).collect::<Result<_>>()?;

        let sample = options.calibration.iter().filter(|&&token| (token as usize) < config.vocab_size);
        let sample: Vec<_> = sample.take(config.max_positions).map(|&token| Input::Token(token)).collect();
        let blocks = Vec::from_iter(0..=(sample.len() / BLOCK_TOKENS) as BlockId);
        let runs = [Run { start: 0, rows: sample.len(), blocks: &blocks }];
        let mut scratch = Memory::new(&ops, &config, blocks.len())?;
        let mut calibration = None;
        if options.quantization == Some(Quantization::Q4) && !sample.is_empty() {
            let pass = begin(&ops, &config, &frequencies, &mut scratch, &runs)?;
            calibration = Some((pass, ends.embed(&ops, &config, &sample, &runs)?));
        }
        let layers = (0..config.layers.len())
            .map(|index| Layer::load(&loader, &config, index, calibration.as_mut()))
            .collect::<Result<_>>()?;
        let memory = Memory::new(&ops, &config, info.blocks)?;
        let tower = vision.map(|vision| Tower::load(&ops, weights, vision, info.hidden_size)).transpose()?;
        Ok(Self { ops, config, info, ends, layers, frequencies, memory, tower, states: None })
    }
}

fn begin<'a, O: Ops>(
    ops: &'a O,
    config: &'a Config,
    frequencies: &[Frequencies],
    memory: &'a mut Memory<O>,
    runs: &'a [Run],
) -> Result<Pass<'a, O>> {
    let angles = frequencies
        .iter()
        .map(|frequencies| frequencies.angles(runs.iter().flat_map(Run::positions), ops.device()));
    Ok(Pass { ops, config, memory, runs, angles: angles.collect::<Result<_>>()? })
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
        let mut pass = begin(&self.ops, &self.config, &self.frequencies, &mut self.memory, &runs)?;
        let inputs = Vec::from_iter(rows().map(|row| row.input));
        let mut x = self.ends.embed(&self.ops, &self.config, &inputs, &runs)?;
        for (index, layer) in self.layers.iter().enumerate() {
            // Once the last keys are cached, only rows that want logits have work left.
            x = layer.forward(&mut pass, &x, (index + 1 == self.layers.len()).then_some(&wanted))?;
        }
        self.states = (!wanted.is_empty()).then(|| self.ends.final_states(&self.ops, &x)).transpose()?;
        Ok(())
    }

    fn logits(&mut self, first: usize, out: &mut [f32]) -> Result<()> {
        let states = self.states.as_ref().context("no row of the batch wanted logits")?;
        self.ends.logits(&self.ops, &states.narrow(0, first, out.len() / self.info.vocab_size)?, out)
    }

    fn export_block(&self, block: BlockId) -> Result<Vec<u8>> {
        self.memory.export_block(&self.ops, block)
    }

    fn import_block(&mut self, block: BlockId, bytes: &[u8]) -> Result<()> {
        self.memory.import_block(&self.ops, block, bytes)
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.memory.copy_block(&self.ops, from, to)
    }

    fn encode(&mut self, pixels: &[u8], piece: usize) -> Result<Option<Vec<f32>>> {
        self.tower.as_mut().context("the model has no vision tower")?.encode(&self.ops, pixels, piece)
    }
}
