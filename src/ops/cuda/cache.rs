//! The paged KV cache on the GPU, and attention over it.

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};

use super::plan::{ITEM_WORDS, Plan};
use super::runtime::Argument::{Count, Tensor as At, Words};
use super::runtime::Launch;
use super::{Cuda, Runtime, THREADS, WARP};
use crate::ops::{Attention, BLOCK_TOKENS, BlockId, Heads, Run};

/// The largest head of each attention kernel.
const KERNELS: [(usize, &str); 3] = [(64, "attend_64"), (128, "attend_128"), (256, "attend_256")];

pub struct Cache {
    heads: Heads,
    layers: usize,
    kernel: &'static str,
    /// A row of words for each block; see `attention.cu`.
    blocks: Tensor,
    staged: Option<Staged>,
}

/// The plan of the latest batch, on the GPU.
struct Staged {
    /// What it was made for: each run's positions and blocks.
    runs: Vec<(std::ops::Range<usize>, Vec<BlockId>)>,
    splits: usize,
    slots: Tensor,
    items: Tensor,
    tables: Tensor,
}

impl Cache {
    pub(super) fn new(runtime: &impl Runtime, heads: Heads, layers: usize, blocks: usize) -> Result<Self> {
        let kernel =
            KERNELS.iter().find(|&&(largest, _)| heads.size <= largest && heads.size.is_multiple_of(2));
        let &(_, kernel) = kernel.with_context(|| {
            format!(
                "the CUDA kernels take even heads of up to 256, not {}; use --kernels portable",
                heads.size
            )
        })?;
        let blocks = runtime.allocate((blocks, layers * BLOCK_TOKENS * heads.key_width()).into(), DType::U32);
        let blocks =
            blocks.context("the KV cache does not fit on the GPU; lower --gpu-memory-utilization")?;
        Ok(Self { heads, layers, kernel, blocks, staged: None })
    }

    pub(super) fn block(&self, block: BlockId) -> Result<Tensor> {
        Ok(self.blocks.get(block as usize)?)
    }

    fn is_staged(&self, runs: &[Run]) -> bool {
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

impl<R: Runtime> Cuda<R> {
    /// Uploads the plan for these runs together with `parts`, and returns those.
    pub(super) fn stage(&self, cache: &mut Cache, runs: &[Run], parts: &[&[u32]]) -> Result<Vec<Tensor>> {
        let Plan { slots, items, tables, splits } = Plan::new(cache.heads, cache.blocks.dim(0)?, runs)?;
        let mut uploaded = self.upload_words(&[&[&slots[..], &items, &tables], parts].concat())?;
        let [slots, items, tables] = [(); 3].map(|()| uploaded.remove(0));
        let runs = runs.iter().map(|run| (run.positions(), run.blocks.to_vec())).collect();
        cache.staged = Some(Staged { runs, splits, slots, items, tables });
        Ok(uploaded)
    }

    /// At most three launches, whatever the number of sequences.
    pub(super) fn attend(
        &self,
        qkv: &Tensor,
        cache: &mut Cache,
        layer: Attention,
        runs: &[Run],
    ) -> Result<Tensor> {
        if !cache.is_staged(runs) {
            self.stage(cache, runs, &[])?;
        }
        let Staged { splits, slots, items, tables, .. } =
            cache.staged.as_ref().context("no batch is staged")?;
        let (heads, rows, splits) = (cache.heads, slots.elem_count() / 2, *splits);
        ensure!(
            qkv.dims() == [rows, heads.row_width()]
                && qkv.dtype() == DType::F32
                && layer.layer < cache.layers,
            "attention over {rows} rows was given {:?}",
            qkv.shape()
        );
        let shape =
            [heads.query, heads.key_value, heads.size, cache.layers, layer.layer].map(|size| size as u32);
        let window = layer.window.and_then(|window| window.try_into().ok()).unwrap_or(u32::MAX);
        let context = [layer.scale.to_bits(), window, u32::from(layer.is_causal)];
        let out = self.floats(rows, heads.query_width())?;
        let parts = if splits == 1 {
            out.clone()
        } else {
            self.floats(rows * heads.query, splits * (heads.size + 2))?
        };

        let write = [At(qkv), At(slots), At(&cache.blocks), Words(&shape)];
        let attend =
            [At(qkv), At(items), At(tables), At(&cache.blocks), At(&parts), Words(&shape), Words(&context)];
        let merge = [At(&parts), At(&out), Count(heads.size), Count(splits)];
        let grid = [items.elem_count() / ITEM_WORDS, heads.key_value, splits];
        // SAFETY: the shapes were checked above, and the plan keeps to the cache's blocks.
        unsafe {
            self.runtime.launch(Launch {
                kernel: "write_cache",
                grid: [rows, 1, 1],
                threads: THREADS,
                arguments: &write,
            })?;
            self.runtime.launch(Launch { kernel: cache.kernel, grid, threads: WARP, arguments: &attend })?;
            if splits > 1 {
                let (grid, threads) = ([rows * heads.query, 1, 1], heads.size.next_multiple_of(WARP));
                self.runtime.launch(Launch { kernel: "merge_splits", grid, threads, arguments: &merge })?;
            }
        }
        Ok(out)
    }
}
