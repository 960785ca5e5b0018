//! The one forward pass, for every family and every implementation of the operations.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::calibration;
use super::config::Config;
use super::inputs::Batch;
use super::layer::{Layer, Pass};
use super::layout::Layout;
use super::memory::Memory;
use super::nn::Loader;
use super::options::LoadOptions;
use super::outer_layers::OuterLayers;
use super::rope::Frequencies;
use super::runs::Runs;
use super::vision::{Tower, Vision};
use super::weights::Weights;
use super::{BlockId, CacheStore, ForwardPass, ImageEncoder, Model, ModelInfo, OutputHead, Span, Store};
use crate::ops::{Best, Greedy, Ops};

pub struct Decoder<O: Ops> {
    ops: O,
    config: Config,
    info: ModelInfo,
    digest: [u8; 32],
    outer: OuterLayers<O>,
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
        layout: &Layout,
        vision: Option<Vision>,
        weights: &Weights,
        options: &LoadOptions,
        info: ModelInfo,
    ) -> Result<Self> {
        let prefix = weights.prefix_of(&format!("{}.weight", config.names.embeddings));
        let loader = Loader::new(&ops, weights, options.quantization, prefix.unwrap_or_default());
        let outer = OuterLayers::load(&loader, &config)?;
        let frequencies: Vec<_> =
            config.ropes.iter().map(|rope| rope.frequencies(info.context_len)).collect::<Result<_>>()?;

        let sample = options.calibration.inputs(&config);
        let layers = if options.is_calibrated() && !sample.is_empty() {
            calibration::load_layers(&loader, &config, &outer, &frequencies, &sample)?
        } else {
            (0..options.first_layers.unwrap_or(config.layers.len()))
                .map(|index| Layer::load(&loader, &config, index))
                .collect::<Result<_>>()?
        };
        let memory = Memory::new(&ops, layout, &info.cache)?;
        let tower = vision.map(|vision| Tower::load(&ops, weights, vision, info.hidden_size)).transpose()?;

        let mut hasher = blake3::Hasher::new();
        hasher.update(weights.digest().as_bytes());
        hasher.update(
            format!("{} {:?} {:?}", ops.arithmetic(), options.quantization, options.calibration.tokens())
                .as_bytes(),
        );
        // Some scalings of RoPE follow the context's length.
        for rope in &frequencies {
            hasher.update(&rope.to_bytes());
        }
        let digest = hasher.finalize().into();
        Ok(Self { ops, config, info, digest, outer, layers, frequencies, memory, tower, states: None })
    }

    /// Those of the latest batch's rows that wanted logits, row after row.
    pub fn final_states(&self) -> Result<Vec<f32>> {
        self.states.as_ref().map_or(Ok(Vec::new()), |states| Ok(states.flatten_all()?.to_vec1()?))
    }
}

impl<O: Ops> Model for Decoder<O> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn digest(&self) -> [u8; 32] {
        self.digest
    }
}

impl<O: Ops> ForwardPass for Decoder<O> {
    fn forward(&mut self, batch: &[Span]) -> Result<()> {
        self.states = None;
        let rows = || batch.iter().flat_map(|span| &span.rows);
        let wanted: Vec<u32> =
            rows().zip(0..).filter_map(|(row, index)| row.wants_logits.then_some(index)).collect();
        let runs = Runs::new(batch);
        let (ops, config, memory) = (&self.ops, &self.config, &mut self.memory);
        let batch =
            Batch { runs: &runs, inputs: &Vec::from_iter(rows().map(|row| row.input)), wanted: &wanted };
        let inputs = batch.upload(ops, memory, config, &self.frequencies)?;
        let mut x = self.outer.embed(ops, config, &inputs)?;
        let state_runs = &runs.of_states();
        let layer_embeddings = self.outer.embed_for_layers(ops, &inputs, &x)?;
        let mut pass =
            Pass { ops, config, memory, runs: &runs, state_runs, angles: inputs.angles, layer_embeddings };
        for (index, layer) in self.layers.iter().enumerate() {
            // Once the last keys are cached, only rows that want logits have work left.
            x = layer.forward(&mut pass, &x, (index + 1 == self.layers.len()).then_some(&inputs.wanted))?;
        }
        self.states = (!wanted.is_empty()).then(|| self.outer.final_states(&self.ops, &x)).transpose()?;
        Ok(())
    }
}

impl<O: Ops> OutputHead for Decoder<O> {
    fn logits(&mut self, first: usize, out: &mut [f32]) -> Result<()> {
        self.logits_or_best(first, Greedy::default(), out).map(drop)
    }

    fn logits_or_best(&mut self, first: usize, greedy: Greedy, out: &mut [f32]) -> Result<Vec<Option<Best>>> {
        let states = self.states.as_ref().context("no row of the batch wanted logits")?;
        self.outer.logits(&self.ops, &states.narrow(0, first, out.len() / self.info.vocab_size)?, greedy, out)
    }
}

impl<O: Ops> CacheStore for Decoder<O> {
    fn export_block(&self, store: Store, block: BlockId) -> Result<Vec<u8>> {
        self.memory.export_block(&self.ops, store, block)
    }

    fn import_block(&mut self, store: Store, block: BlockId, bytes: &[u8]) -> Result<()> {
        self.memory.import_block(&self.ops, store, block, bytes)
    }

    fn copy(&mut self, store: Store, from: BlockId, to: BlockId) -> Result<()> {
        self.memory.copy(&self.ops, store, from, to)
    }
}

impl<O: Ops> ImageEncoder for Decoder<O> {
    fn encode(&mut self, pixels: &[u8], piece: usize) -> Result<Option<Vec<f32>>> {
        self.tower.as_mut().context("the model has no vision tower")?.encode(&self.ops, pixels, piece)
    }
}
