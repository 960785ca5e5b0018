//! Launches the kernels of `pages.cu`, `attention.cu` and `prompts.cu`.

use anyhow::{Context, Result, ensure};
use candle_core::DType::{F32, U32};
use candle_core::Tensor;

use super::cache::{Cache, Staged};
use super::plan::{ITEM_WORDS, LINES, Plan};
use super::runtime::Argument::{self, Count, Tensor as At, Words};
use super::runtime::{Launch, Runtime};
use super::{Cuda, THREADS, WARP};
use crate::ops::{Attention, Run};

/// Both as in `prompts.cu`.
const MAX_SUMMED: usize = 128;
const LONG_WARPS: usize = 8;

impl<R: Runtime> Cuda<R> {
    /// Uploads the plan for each cache's runs together with `parts`, and returns those.
    pub(super) fn stage(&self, caches: Vec<(&mut Cache, &[Run])>, parts: &[&[u32]]) -> Result<Vec<Tensor>> {
        let plans = caches
            .iter()
            .map(|(cache, runs)| Plan::new(cache.heads, cache.blocks.dim(0)?, runs, self.long_rows));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let words = plans
            .iter()
            .flat_map(|plan| [&plan.slots[..], &plan.short_items, &plan.long_items, &plan.tables]);
        let mut uploaded = self.upload_words(&Vec::from_iter(words.chain(parts.iter().copied())))?;
        for ((cache, runs), Plan { splits, warps, .. }) in caches.into_iter().zip(plans) {
            let [slots, short_items, long_items, tables] = [(); 4].map(|()| uploaded.remove(0));
            let runs = runs.iter().map(|run| (run.positions(), run.blocks.to_vec())).collect();
            cache.staged = Some(Staged { runs, splits, warps, slots, short_items, long_items, tables });
        }
        Ok(uploaded)
    }

    /// At most four launches, whatever the number of sequences.
    pub(super) fn attend(
        &self,
        qkv: &Tensor,
        cache: &mut Cache,
        layer: Attention,
        runs: &[Run],
    ) -> Result<Tensor> {
        if !cache.is_staged(runs) {
            self.stage(vec![(&mut *cache, runs)], &[])?;
        }
        let Staged { splits, warps, slots, short_items, long_items, tables, .. } =
            cache.staged.as_ref().context("no batch is staged")?;
        let (heads, rows, splits) = (cache.heads, slots.elem_count() / 2, *splits);
        ensure!(
            qkv.dims() == [rows, layer.row_width(heads)]
                && [0, heads.query].contains(&layer.sinks.len())
                && layer.layer < cache.layers,
            "attention over {rows} rows was given {:?}",
            qkv.shape()
        );
        let shape =
            [heads.query, heads.key_value, heads.size, cache.layers, layer.layer].map(|size| size as u32);
        let window = layer.window.and_then(|window| window.try_into().ok()).unwrap_or(u32::MAX);
        let context =
            [layer.scale.to_bits(), window, u32::from(layer.is_causal), layer.row_width(heads) as u32];
        let sinks = (!layer.sinks.is_empty())
            .then(|| self.runtime.upload(bytemuck::cast_slice(layer.sinks)))
            .transpose()?;
        let (shape, context) = (Words(&shape), Words(&context));
        let sinks = Argument::or_null(sinks.as_ref(), U32);
        let (blocks, out) = (&cache.blocks, &self.floats(rows, heads.query_width())?);
        let item_count = short_items.elem_count() / ITEM_WORDS;
        let launch = |kernel, grid, threads, arguments: &[Argument]| {
            // SAFETY: the shapes were checked above, and the plan keeps to the cache's blocks.
            unsafe { self.runtime.launch(Launch { kernel, grid, threads, arguments }) }
        };

        if layer.writes_keys {
            let arguments = [At(qkv, F32), At(slots, U32), At(blocks, U32), shape];
            launch("write_cache", [rows, heads.key_width().div_ceil(2 * THREADS), 1], THREADS, &arguments)?;
        }
        if item_count > 0 {
            let parts = match splits {
                1 => out.clone(),
                _ => self.floats(item_count * heads.key_value * LINES, splits * (heads.size + 2))?,
            };
            let (items, parts) = (At(short_items, U32), At(&parts, F32));
            let arguments =
                [At(qkv, F32), items, At(tables, U32), At(blocks, U32), parts, sinks, shape, context];
            launch(
                cache.kernels.for_short_runs,
                [item_count, heads.key_value, splits],
                warps * WARP,
                &arguments,
            )?;
            if splits > 1 {
                let (grid, threads) =
                    ([item_count, heads.key_value, LINES], heads.size.next_multiple_of(WARP));
                launch("merge_splits", grid, threads, &[parts, items, At(out, F32), shape, Count(splits)])?;
            }
        }
        if long_items.elem_count() > 0 {
            let grid =
                [long_items.elem_count() / ITEM_WORDS, heads.key_value, heads.size.div_ceil(MAX_SUMMED)];
            let (items, tables) = (At(long_items, U32), At(tables, U32));
            let arguments =
                [At(qkv, F32), items, tables, At(blocks, U32), At(out, F32), sinks, shape, context];
            launch(cache.kernels.for_long_runs, grid, LONG_WARPS * WARP, &arguments)?;
        }
        Ok(out.clone())
    }
}
