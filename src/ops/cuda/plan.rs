//! How a batch's attention is shared out among a GPU's blocks of threads. One plan serves every layer.

use anyhow::{Context, Result, ensure};

use crate::ops::{BLOCK_TOKENS, BlockId, Heads, Run};

/// The most lines in an item of `attention.cu`, and in one of `prompts.cu`.
pub const LINES: usize = 8;
const LONG_LINES: usize = 128;
/// The words of `Item` in `pages.cu`.
pub const ITEM_WORDS: usize = 6;
/// The fewest rows of a *long* run, which has enough lines to fill the GPU without sharing out its context.
pub const LONG_ROWS: usize = 64;
/// Enough warps to fill the largest GPU.
const BUSY_WARPS: usize = 4096;
const MAX_SPLITS: usize = 32;
/// Bounds the memory for the splits' partial results.
const MAX_PARTIAL_FLOATS: usize = 16 << 20;

/// The attention kernels for heads up to some size.
#[derive(Clone, Copy)]
pub struct Kernels {
    largest_head: usize,
    pub for_short_runs: &'static str,
    pub for_long_runs: &'static str,
    /// For short runs, the most in a block that shared memory has room for.
    pub warps: usize,
}

const KERNELS: [Kernels; 4] = [
    Kernels { largest_head: 64, for_short_runs: "attend_64", for_long_runs: "attend_long_64", warps: 8 },
    Kernels { largest_head: 128, for_short_runs: "attend_128", for_long_runs: "attend_long_128", warps: 8 },
    Kernels { largest_head: 256, for_short_runs: "attend_256", for_long_runs: "attend_long_256", warps: 4 },
    Kernels { largest_head: 512, for_short_runs: "attend_512", for_long_runs: "attend_long_512", warps: 2 },
];

impl Kernels {
    pub fn of(Heads { size, .. }: Heads) -> Result<Self> {
        KERNELS
            .into_iter()
            .find(|kernels| size <= kernels.largest_head && size.is_multiple_of(2))
            .with_context(|| {
                format!("the CUDA kernels take even heads of up to 512, not {size}; use --kernels portable")
            })
    }
}

#[derive(Default)]
pub struct Plan {
    /// Each row's block and its slot there.
    pub slots: Vec<u32>,
    pub short_items: Vec<u32>,
    pub long_items: Vec<u32>,
    pub tables: Vec<BlockId>,
    /// How many blocks of threads share the context of a short run's item, and the warps of each.
    pub splits: usize,
    pub warps: usize,
}

impl Plan {
    /// Fails if a run leaves the pool of `blocks`, since the kernels trust the plan.
    pub fn new(heads: Heads, blocks: usize, runs: &[Run], long_rows: usize) -> Result<Self> {
        let (mut plan, most_warps) = (Self::default(), Kernels::of(heads)?.warps);
        let (mut pages, mut longest) = (0, 0);
        for run in runs {
            let table = run
                .blocks
                .get(..run.positions().end.div_ceil(BLOCK_TOKENS))
                .context("a sequence lacks KV blocks")?;
            ensure!(table.iter().all(|&block| (block as usize) < blocks), "a KV block is outside the pool");
            let (first_row, lines) = (plan.slots.len() / 2, run.rows * heads.group());
            let (items, most_lines) = if run.rows >= long_rows {
                (&mut plan.long_items, LONG_LINES)
            } else {
                longest = longest.max(table.len());
                pages += lines.div_ceil(LINES) * table.len() * heads.key_value;
                (&mut plan.short_items, LINES)
            };
            // Later lines see more tokens, so they start first.
            for first in (0..lines).step_by(most_lines).rev() {
                let item: [_; ITEM_WORDS] = [
                    first_row,
                    run.start,
                    plan.tables.len(),
                    run.positions().end,
                    first,
                    most_lines.min(lines - first),
                ];
                items.extend(item.map(|word| word as u32));
            }
            let slot = |position| [table[position / BLOCK_TOKENS], (position % BLOCK_TOKENS) as u32];
            plan.slots.extend(run.positions().flat_map(slot));
            plan.tables.extend(table);
        }
        // The longest context is cut until its pieces are no longer than a warp's share of the pages.
        let pieces = longest.div_ceil(pages.div_ceil(BUSY_WARPS).max(1));
        let items = (plan.short_items.len() / ITEM_WORDS * heads.key_value).max(1);
        // On a GPU with room to spare, warps with no page still help to load the queries.
        plan.warps = pieces.max(BUSY_WARPS / (most_warps * items)).clamp(1, most_warps);
        // A second page for each warp costs less than joining splits does.
        let splits = pieces.div_ceil(2 * plan.warps).min(MAX_SPLITS);
        plan.splits = splits.min(MAX_PARTIAL_FLOATS / (items * LINES * (heads.size + 2))).max(1);
        Ok(plan)
    }
}
