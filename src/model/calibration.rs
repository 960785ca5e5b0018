//! Calibration makes 4-bit weights most exact for the inputs that matter most.
//!
//! A short text goes through the model as it loads. Each layer is first built with a probe in place of
//! each weight matrix, and runs its ordinary forward pass; a probe measures its inputs and quantizes
//! its matrix to suit them. The layer is then built for good, from those weights.

use std::sync::{Arc, LazyLock, mpsc};

use anyhow::Result;

use super::config::Config;
use super::inputs::Batch;
use super::layer::{Layer, Pass};
use super::layout::Layout;
use super::memory::Memory;
use super::nn::{Loader, Observer};
use super::outer_layers::OuterLayers;
use super::rope::Frequencies;
use super::runs::Runs;
use super::{Input, Place, Row, Span};
use crate::ops::{BLOCK_TOKENS, BlockId, Ops};

/// What counts is which channels have large values, and that barely depends on the subject.
const TEXT: &str = "The ferry left at 6:45, twenty minutes late, and by noon we could see the island. \
    \"Why is the water so green here?\" asked Maya. Her uncle explained that sunlight, scattered by tiny algae, \
    changes colour with depth.\n\ndef total(prices):\n    return sum(p * 1.2 for p in prices if p > 0)\n\n\
    In 1987 the council voted to rebuild the harbour; however, the work wasn't finished until a decade later. \
    Merci beaucoup, and please let me know what you think!";

type Wait = Box<dyn FnOnce() -> Vec<u32> + Send>;

/// The tokens of [`TEXT`]. They may come late, since the embeddings load without them.
#[derive(Clone, Debug)]
pub struct Sample(Arc<LazyLock<Vec<u32>, Wait>>);

impl Sample {
    pub fn new(tokens: Vec<u32>) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(|| tokens))))
    }

    /// One whose readers wait for its maker.
    pub(super) fn awaited() -> (Self, SampleMaker) {
        let (sender, receiver) = mpsc::channel();
        let wait = move || receiver.recv().unwrap_or_default();
        (Self(Arc::new(LazyLock::new(Box::new(wait)))), SampleMaker(Some(sender)))
    }

    pub(super) fn tokens(&self) -> &[u32] {
        &self.0
    }

    /// As much of it as this model can read.
    pub(super) fn inputs(&self, config: &Config) -> Vec<Input<'static>> {
        let known = self.tokens().iter().filter(|&&token| (token as usize) < config.vocab_size);
        known.take(config.max_positions).map(|&token| Input::Token(token)).collect()
    }
}

impl Default for Sample {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

/// Gives a [`Sample`] its tokens, if one waits for them. Dropping it leaves that sample empty.
#[derive(Default)]
pub struct SampleMaker(Option<mpsc::Sender<Vec<u32>>>);

impl SampleMaker {
    pub fn make(self, encode: impl FnOnce(&str) -> Result<Vec<u32>>) -> Result<()> {
        if let Some(sender) = self.0 {
            // Nobody listens if the weights have failed.
            let _ = sender.send(encode(TEXT)?);
        }
        Ok(())
    }
}

/// Loads all the layers, calibrated on `sample`.
pub fn load_layers<O: Ops>(
    loader: &Loader<O>,
    config: &Config,
    outer: &OuterLayers<O>,
    frequencies: &[Frequencies],
    sample: &[Input],
) -> Result<Vec<Layer<O>>> {
    let ops = loader.ops;
    let blocks = Vec::from_iter(0..=(sample.len() / BLOCK_TOKENS) as BlockId);
    let rows = sample.iter().map(|&input| Row { input, wants_logits: false }).collect();
    let spans = [Span { start: 0, rows, place: Place::of(&blocks) }];
    let (runs, layout) = (Runs::new(&spans), Layout::new(config, None));
    let mut memory = Memory::new(ops, &layout, &layout.sizes(ops).with_count(blocks.len()))?;
    let batch = Batch { runs: &runs, inputs: sample, wanted: &[] };
    let inputs = batch.upload(ops, &mut memory, config, frequencies)?;
    let mut x = outer.embed(ops, config, &inputs)?;
    let state_runs = &runs.of_states();
    let layer_embeddings = outer.embed_for_layers(ops, &inputs, &x)?;
    let mut pass = Pass {
        ops,
        config,
        memory: &mut memory,
        runs: &runs,
        state_runs,
        angles: inputs.angles,
        layer_embeddings,
    };
    let calibrated = |index| {
        let observer = Observer::new();
        x = Layer::load(&loader.probing(&observer), config, index)?.forward(&mut pass, &x, None)?;
        Layer::load(&loader.observed(&observer), config, index)
    };
    (0..config.layers.len()).map(calibrated).collect()
}
