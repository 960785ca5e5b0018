//! The paged KV cache on the GPU.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::plan::Kernels;
use super::runtime::Runtime;
use crate::ops::{BLOCK_TOKENS, BlockId, Heads, Run};

pub struct Cache {
    pub(super) heads: Heads,
    pub(super) layers: usize,
    pub(super) kernels: Kernels,
    /// A row of words for each block; see `pages.cu`.
    pub(super) blocks: Tensor,
    pub(super) staged: Option<Staged>,
}

/// The plan of the latest batch, on the GPU.
pub(super) struct Staged {
    /// What it was made for: each run's positions and blocks.
    pub runs: Vec<(std::ops::Range<usize>, Vec<BlockId>)>,
    pub splits: usize,
    pub warps: usize,
    pub slots: Tensor,
    pub short_items: Tensor,
    pub long_items: Tensor,
    pub tables: Tensor,
}

impl Cache {
    pub(super) fn new(runtime: &impl Runtime, heads: Heads, layers: usize, blocks: usize) -> Result<Self> {
        let kernels = Kernels::of(heads)?;
        let blocks = runtime.allocate((blocks, layers * BLOCK_TOKENS * heads.key_width()).into(), DType::U32);
        let blocks =
            blocks.context("the KV cache does not fit on the GPU; lower --gpu-memory-utilization")?;
        Ok(Self { heads, layers, kernels, blocks, staged: None })
    }

    pub(super) fn block(&self, block: BlockId) -> Result<Tensor> {
        Ok(self.blocks.get(block as usize)?)
    }

    pub(super) fn is_staged(&self, runs: &[Run]) -> bool {
        let Some(staged) = self.staged.as_ref().filter(|staged| staged.runs.len() == runs.len()) else {
            return false;
        };
        staged
            .runs
            .iter()
            .zip(runs)
            .all(|((rows, blocks), run)| *rows == run.positions() && blocks == run.blocks)
    }
}
