//! Launches the kernels of `attention.cu`.

use anyhow::{Context, Result, ensure};
use candle_core::DType::{F32, U32};
use candle_core::Tensor;

use super::cache::{Cache, Staged};
use super::plan::{ITEM_WORDS, LINES, Plan};
use super::prompts::Batch;
use super::runtime::Argument::{self, Count, Null, Tensor as At, Words};
use super::runtime::{Launch, Runtime};
use super::{Cuda, THREADS, WARP};
use crate::ops::{Attention, Run};

impl<R: Runtime> Cuda<R> {
    /// Uploads the plan for each cache's runs together with `parts`, and returns those.
    pub(super) fn stage(&self, caches: Vec<(&mut Cache, &[Run])>, parts: &[&[u32]]) -> Result<Vec<Tensor>> {
        let plans = caches
            .iter()
            .map(|(cache, runs)| Plan::new(cache.heads, cache.blocks.dim(0)?, runs, self.long_runs));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let words = plans.iter().flat_map(|plan| [&plan.slots[..], &plan.items, &plan.tables]);
        let mut uploaded = self.upload_words(&Vec::from_iter(words.chain(parts.iter().copied())))?;
        for ((cache, runs), Plan { splits, long_runs, .. }) in caches.into_iter().zip(plans) {
            let [slots, items, tables] = [(); 3].map(|()| uploaded.remove(0));
            let runs = runs.iter().map(|run| (run.positions(), run.blocks.to_vec())).collect();
            cache.staged = Some(Staged { runs, splits, long_runs, slots, items, tables });
        }
        Ok(uploaded)
    }

    /// At most three launches, whatever the number of sequences, and then those of each long run.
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
        let Staged { splits, long_runs, slots, items, tables, .. } =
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
        let sinks = sinks.as_ref().map_or(Null, |bits| At(bits, U32));
        let (blocks, out) = (&cache.blocks, &self.floats(rows, heads.query_width())?);
        let item_count = items.elem_count() / ITEM_WORDS;
        let launch = |kernel, grid, threads, arguments: &[Argument]| {
            // SAFETY: the shapes were checked above, and the plan keeps to the cache's blocks.
            unsafe { self.runtime.launch(Launch { kernel, grid, threads, arguments }) }
        };

        if layer.writes_keys {
            let arguments = [At(qkv, F32), At(slots, U32), At(blocks, U32), shape];
            launch("write_cache", [rows, 1, 1], THREADS, &arguments)?;
        }
        if item_count > 0 {
            let parts = match splits {
                1 => out.clone(),
                _ => self.floats(item_count * heads.key_value * LINES, splits * (heads.size + 2))?,
            };
            let (items, parts) = (At(items, U32), At(&parts, F32));
            let arguments =
                [At(qkv, F32), items, At(tables, U32), At(blocks, U32), parts, sinks, shape, context];
            launch(cache.kernel, [item_count, heads.key_value, splits], WARP, &arguments)?;
            if splits > 1 {
                let (grid, threads) =
                    ([item_count, heads.key_value, LINES], heads.size.next_multiple_of(WARP));
                launch("merge_splits", grid, threads, &[parts, items, At(out, F32), shape, Count(splits)])?;
            }
        }
        let batch = Batch { heads, layer, qkv, tables, blocks, out, sinks, shape, context };
        for run in long_runs {
            // SAFETY: as above.
            unsafe { self.attend_long(&batch, run) }?;
        }
        Ok(out.clone())
    }
}
