//! How a batch's attention is shared out among a GPU's blocks of threads. One plan serves every layer.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::ops::{BLOCK_TOKENS, BlockId, Heads, Run};

/// The most lines in an item, as in `attention.cu`.
pub const LINES: usize = 8;
/// The words of that file's `Item`.
pub const ITEM_WORDS: usize = 6;
/// Enough warps to fill the largest GPU.
const BUSY_WARPS: usize = 4096;
const MAX_SPLITS: usize = 64;
/// Bounds the memory for the splits' partial results.
const MAX_PARTIAL_FLOATS: usize = 16 << 20;

/// Which runs go through cuBLAS, and in what slices.
#[derive(Clone, Copy)]
pub struct LongRuns {
    /// The fewest rows, which share the cost of copying the context.
    pub rows: usize,
    /// The fewest pairs of a row and a token, which share the cost of the run's own launches.
    pub pairs: usize,
    /// The most rows in a slice. A causal slice scores half a square of hidden tokens too.
    pub slice_rows: usize,
    /// The most scores in a slice, each of which takes six bytes.
    pub slice_scores: usize,
}

impl LongRuns {
    pub const DEFAULT: Self = Self { rows: 32, pairs: 128 * 128, slice_rows: 512, slice_scores: 32 << 20 };

    pub fn includes(self, positions: &Range<usize>) -> bool {
        positions.len() >= self.rows && positions.len() * positions.end >= self.pairs
    }

    pub fn slice_rows(self, scores_in_row: usize) -> usize {
        (self.slice_scores / scores_in_row).clamp(1, self.slice_rows)
    }
}

/// A run that goes through cuBLAS, and has no items.
pub struct LongRun {
    pub first_row: usize,
    pub positions: Range<usize>,
    /// Where its blocks are listed in [`Plan::tables`].
    pub table: usize,
}

#[derive(Default)]
pub struct Plan {
    /// Each row's block and its slot there.
    pub slots: Vec<u32>,
    pub items: Vec<u32>,
    pub tables: Vec<BlockId>,
    pub long_runs: Vec<LongRun>,
    /// Into how many pieces each item's context is cut.
    pub splits: usize,
}

impl Plan {
    /// Fails if a run leaves the pool of `blocks`, since the kernels trust the plan.
    pub fn new(heads: Heads, blocks: usize, runs: &[Run], long_runs: LongRuns) -> Result<Self> {
        let (mut plan, mut work, mut longest) = (Self::default(), 0, 0);
        for run in runs {
            let table = run
                .blocks
                .get(..run.positions().end.div_ceil(BLOCK_TOKENS))
                .context("a sequence lacks KV blocks")?;
            ensure!(table.iter().all(|&block| (block as usize) < blocks), "a KV block is outside the pool");
            let (first_row, positions) = (plan.slots.len() / 2, run.positions());
            let lines = if long_runs.includes(&positions) {
                plan.long_runs.push(LongRun { first_row, positions, table: plan.tables.len() });
                0
            } else {
                longest = longest.max(table.len());
                run.rows * heads.group()
            };
            for first in (0..lines).step_by(LINES) {
                let item: [_; ITEM_WORDS] = [
                    first_row,
                    run.start,
                    plan.tables.len(),
                    run.positions().end,
                    first,
                    LINES.min(lines - first),
                ];
                plan.items.extend(item.map(|word| word as u32));
                work += table.len() * heads.key_value;
            }
            let slot = |position| [table[position / BLOCK_TOKENS], (position % BLOCK_TOKENS) as u32];
            plan.slots.extend(run.positions().flat_map(slot));
            plan.tables.extend(table);
        }
        // The longest context is cut until its pieces are no longer than a warp's share of the work.
        let wanted = longest.div_ceil(work.div_ceil(BUSY_WARPS).max(1));
        let partial_floats = plan.items.len() / ITEM_WORDS * heads.key_value * LINES * (heads.size + 2);
        plan.splits = wanted.min(MAX_SPLITS).min(MAX_PARTIAL_FLOATS / partial_floats.max(1)).max(1);
        Ok(plan)
    }
}
