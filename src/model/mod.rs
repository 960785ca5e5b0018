//! Models: finding their files, reading their configuration, and the forward pass.

mod backbone;
mod calibration;
mod capacity;
mod comparison;
mod config;
mod decoder;
mod device;
mod encoder;
mod family;
mod file;
mod folder;
mod footprint;
mod gguf;
mod hub;
mod inputs;
mod layer;
mod layout;
mod load;
mod memory;
mod names;
mod nn;
mod options;
mod outer_layers;
mod pooled;
mod recurrence;
mod rope;
mod runs;
mod sentence_files;
mod settings;
mod solo;
mod summary;
#[cfg(test)]
mod tests;
mod vision;
mod weights;

use anyhow::{Result, bail};

pub use self::capacity::{Capacity, Store, StoreSize};
pub use self::comparison::{Comparison, compare_kernels};
pub use self::device::{OnDevice, Placement, on_device};
pub use self::folder::{Folder, TOKENIZER, VOCABULARY};
pub use self::footprint::Footprint;
pub use self::hub::{CachedModel, cached_models, find_cached, locate, names_alike, pull, pull_watched};
pub use self::load::{DEFAULT_CACHE_BYTES, load, memory_limit};
pub use self::options::{Device, Kernels, LoadOptions};
pub use self::pooled::{Nature, Passage, PooledInfo, PooledModel, Pooling, load_pooled};
pub use self::sentence_files::SentenceFiles;
pub use self::solo::Solo;
pub use self::summary::Summary;
pub use self::vision::PREPROCESSING_FILES;
pub use crate::ops::{Best, BlockId, Greedy, Quantization, SlotId, Workers};
use crate::picture::Processor;

/// All that the engine knows of a model: four jobs, each a trait of its own. The engine decides
/// which blocks and slots a sequence uses; the model owns what is in them.
pub trait Model: ForwardPass + OutputHead + CacheStore + ImageEncoder + Send {
    fn info(&self) -> &ModelInfo;

    /// A hash of what decides its results beside `config.json`: the weights, their quantization, the
    /// cache's type and the arithmetic.
    fn digest(&self) -> [u8; 32];
}

/// Runs the layers.
pub trait ForwardPass {
    /// Runs one flat batch, and keeps the rows that want logits for the [`OutputHead`].
    fn forward(&mut self, batch: &[Span]) -> Result<()>;
}

/// Turns the rows that the latest forward pass kept into logits.
pub trait OutputHead {
    /// Fills `out` with the logits of the kept rows from `first` on. The caller asks in slices, so
    /// that scoring a prompt does not take memory for prompt × vocabulary.
    fn logits(&mut self, first: usize, out: &mut [f32]) -> Result<()>;

    /// As [`OutputHead::logits`], but a greedy row may get its best token instead, which spares a
    /// download. That is at the row's place in the result, which may be shorter than the rows.
    fn logits_or_best(
        &mut self,
        first: usize,
        _greedy: Greedy,
        out: &mut [f32],
    ) -> Result<Vec<Option<Best>>> {
        self.logits(first, out).map(|()| Vec::new())
    }
}

/// Holds the contents of the cache's blocks and slots.
pub trait CacheStore {
    /// Copies a block or a state that is shared, for a sequence that is about to write to it.
    fn copy(&mut self, store: Store, from: BlockId, to: BlockId) -> Result<()>;

    /// A filled block or a state, for another process with the same model and kernels.
    fn export_block(&self, _store: Store, _block: BlockId) -> Result<Vec<u8>> {
        bail!("this model cannot export its blocks")
    }

    /// Overwrites a block or a state with one that such a process exported.
    fn import_block(&mut self, _store: Store, _block: BlockId, _bytes: &[u8]) -> Result<()> {
        bail!("this model cannot import blocks")
    }
}

/// Turns the tiles of an image into rows of a prompt.
pub trait ImageEncoder {
    /// Runs one piece of the vision tower on a tile. Pieces come in order from 0, which drops any
    /// unfinished tile. The last gives the tile's rows, each an [`Input::Embedding`].
    fn encode(&mut self, pixels: &[u8], piece: usize) -> Result<Option<Vec<f32>>>;
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    /// Logits in a row, which may be more than the tokenizer has tokens.
    pub vocab_size: usize,
    /// The width of an [`Input::Embedding`].
    pub hidden_size: usize,
    /// Whether its layers look up each row's token, so that an embedding cannot stand in for one.
    pub needs_tokens: bool,
    pub context_len: usize,
    pub block_tokens: usize,
    pub cache: Capacity,
    /// The name of what runs the forward pass.
    pub kernels: String,
    /// The position at which a token's attention is as much work as the rest of its forward pass.
    pub attention_parity: usize,
    /// How many rows a step takes in about the time of one.
    pub free_rows: usize,
    /// The prompt work, in tokens at position 0, that one step may add to the wait of running streams.
    pub work_beside_decodes: usize,
    /// The most rows of logits to ask for at once.
    pub logit_rows: usize,
    /// Whether a full block can serve another sequence that starts with the same tokens.
    pub reuses_prefixes: bool,
    /// Absent for a model that reads only text.
    pub vision: Option<VisionInfo>,
}

#[derive(Clone, Debug)]
pub struct VisionInfo {
    pub processor: Processor,
    /// How many tokens are as much work as a piece of [`ImageEncoder::encode`].
    pub piece_work: usize,
}

/// Consecutive rows of one sequence.
pub struct Span<'a> {
    /// The position of the first row.
    pub start: usize,
    pub rows: Vec<Row<'a>>,
    pub place: Place<'a>,
}

/// Where a sequence is in the cache. A model ignores the stores that it does not use.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// From position 0.
    pub blocks: &'a [BlockId],
    /// Likewise. Those that no row of the span can see are never read.
    pub window_blocks: &'a [BlockId],
    /// Holds the state, which starts afresh at position 0.
    pub slot: SlotId,
    /// Positions in order, each with a slot that gets the state once it has read that many tokens.
    /// Those that the span's rows do not lead up to are ignored.
    pub snapshots: &'a [(usize, SlotId)],
}

impl<'a> Place<'a> {
    /// The same numbers in every store, with the first for the slot.
    pub fn of(blocks: &'a [BlockId]) -> Self {
        Self { blocks, window_blocks: blocks, slot: blocks[0], snapshots: &[] }
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub input: Input<'a>,
    pub wants_logits: bool,
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Token(u32),
    Embedding(&'a [f32]),
}
