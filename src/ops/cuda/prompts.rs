//! Attention for long runs: cuBLAS does its two products, and the kernels of `prompts.cu` the rest.

use std::ops::Range;

use anyhow::Result;
use candle_core::DType::{BF16, F32, U32};
use candle_core::Tensor;

use super::plan::LongRun;
use super::runtime::Argument::{self, Count, Tensor as At, Words};
use super::runtime::{Launch, Runtime};
use super::{Cuda, THREADS, WARP};
use crate::ops::{Attention, BLOCK_TOKENS, Heads};

/// Scores for each thread of `weigh_scores`, until its block is full.
const SCORES_EACH: usize = 8;

/// One layer's attention over a batch, whose keys and values are in the cache.
pub(super) struct Batch<'a> {
    pub heads: Heads,
    pub layer: Attention<'a>,
    pub qkv: &'a Tensor,
    pub tables: &'a Tensor,
    pub blocks: &'a Tensor,
    pub out: &'a Tensor,
    /// The kernels' parameters of these names.
    pub sinks: Argument<'a>,
    pub shape: Argument<'a>,
    pub context: Argument<'a>,
}

impl<R: Runtime> Cuda<R> {
    /// Fills the run's rows of `batch.out`, a slice of rows at a time.
    ///
    /// # Safety
    /// The run must be of the plan that `batch.tables` comes from, and all of `batch` must fit that plan.
    pub(super) unsafe fn attend_long(&self, batch: &Batch, run: &LongRun) -> Result<()> {
        let Batch { heads, layer, sinks, shape, context, .. } = *batch;
        let (matrices, group, positions) = (heads.key_value, heads.group(), run.positions.clone());
        let launch = |kernel, [x, y]: [usize; 2], threads, arguments: &[Argument]| {
            // SAFETY: the caller's promise, and each tensor below is made in the shape that its kernel takes.
            unsafe { self.runtime.launch(Launch { kernel, grid: [x, y, 1], threads, arguments }) }
        };
        let halves = |rows, columns| self.runtime.allocate((matrices, rows, columns).into(), BF16);

        let rows = batch.qkv.narrow(0, run.first_row, positions.len())?;
        let queries = halves(positions.len() * group, heads.size)?;
        let arguments = [At(&rows, F32), At(&queries, BF16), shape, context];
        launch("gather_queries", [positions.len(), 1], THREADS, &arguments)?;

        let held = visible(layer, &positions, positions.end);
        let table =
            batch.tables.narrow(0, run.table + held.start / BLOCK_TOKENS, held.len() / BLOCK_TOKENS)?;
        let (keys, values) = (halves(held.len(), heads.size)?, halves(heads.size, held.len())?);
        let written = Count(positions.end - held.start);
        let arguments =
            [At(&table, U32), At(batch.blocks, U32), At(&keys, BF16), At(&values, BF16), shape, written];
        launch("gather_context", [table.elem_count(), matrices], THREADS, &arguments)?;

        let height = self.long_runs.slice_rows(heads.query * held.len());
        for start in positions.clone().step_by(height) {
            let slice = start..positions.end.min(start + height);
            let (seen, row) = (visible(layer, &slice, positions.end), start - positions.start);
            let (lines, token) = (slice.len() * group, seen.start - held.start);
            let scores =
                self.multiply(&queries.narrow(1, row * group, lines)?, &keys.narrow(1, token, seen.len())?)?;

            let weights = halves(lines, seen.len())?;
            let bounds = [start, positions.end, seen.start, seen.len()].map(|bound| bound as u32);
            let threads = THREADS.min(seen.len().div_ceil(SCORES_EACH).next_multiple_of(WARP));
            let arguments = [At(&scores, F32), At(&weights, BF16), sinks, shape, context, Words(&bounds)];
            launch("weigh_scores", [lines, matrices], threads, &arguments)?;

            let results = self.multiply(&weights, &values.narrow(2, token, seen.len())?)?;
            let out = batch.out.narrow(0, run.first_row + row, slice.len())?;
            launch("scatter_results", [slice.len(), 1], THREADS, &[At(&results, F32), At(&out, F32), shape])?;
        }
        Ok(())
    }
}

/// The tokens that the rows at these positions see, in whole blocks, which keeps cuBLAS's operands aligned.
fn visible(layer: Attention, positions: &Range<usize>, run_end: usize) -> Range<usize> {
    let end = layer.end_of_visible(positions.end - 1, run_end);
    layer.first_visible(positions.start) / BLOCK_TOKENS * BLOCK_TOKENS..end.next_multiple_of(BLOCK_TOKENS)
}
