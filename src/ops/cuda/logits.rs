//! Brings the host what it needs of a step's logits.

use anyhow::{Result, ensure};
use candle_core::DType::{F32, U32};
use candle_core::Tensor;

use super::runtime::Argument::{Count, Tensor as At};
use super::runtime::{Launch, Runtime};
use super::{Cuda, THREADS};
use crate::ops::{Best, Greedy};

/// The logits that one block of `find_best` searches.
const PART: usize = 8 * THREADS;

impl<R: Runtime> Cuda<R> {
    /// The best of each greedy row. The other rows go to their places in `out`.
    pub(super) fn download_logits(
        &self,
        logits: &Tensor,
        greedy: Greedy,
        out: &mut [f32],
    ) -> Result<Vec<Option<Best>>> {
        let (rows, width) = logits.dims2()?;
        ensure!(out.len() == rows * width, "{logits:?} does not fit {} floats", out.len());
        let all = Vec::from_iter(0..rows);
        let bests = match all.iter().any(|&row| greedy.has(row)) {
            true => self.bests(logits, greedy.tokens.min(width))?,
            false => Vec::new(),
        };
        for whole in all.split(|&row| greedy.has(row)).filter(|whole| !whole.is_empty()) {
            let place = &mut out[whole[0] * width..][..whole.len() * width];
            self.runtime
                .download(&logits.narrow(0, whole[0], whole.len())?, bytemuck::cast_slice_mut(place))?;
        }
        Ok(bests.into_iter().enumerate().map(|(row, best)| greedy.has(row).then_some(best)).collect())
    }

    /// Of each row's first `tokens` logits.
    fn bests(&self, logits: &Tensor, tokens: usize) -> Result<Vec<Best>> {
        let ((rows, width), parts) = (logits.dims2()?, tokens.div_ceil(PART).max(1));
        let found = self.runtime.allocate((rows, parts, 2).into(), U32)?;
        let arguments = [At(logits, F32), At(&found, U32), Count(width), Count(tokens)];
        let launch =
            Launch { kernel: "find_best", grid: [rows, parts, 1], threads: THREADS, arguments: &arguments };
        // SAFETY: `found` has room for each block's result, and `tokens` is within a row.
        unsafe { self.runtime.launch(launch) }?;
        let mut words = vec![[0u32; 2]; rows * parts];
        self.runtime.download(&found, bytemuck::cast_slice_mut(&mut words))?;
        let best_of = |parts: &[[u32; 2]]| {
            let parts = parts.iter().map(|&[logit, token]| Best { token, logit: f32::from_bits(logit) });
            parts.reduce(
                |best, other| {
                    if (other.logit, best.token) > (best.logit, other.token) { other } else { best }
                },
            )
        };
        Ok(words.chunks(parts).filter_map(best_of).collect())
    }
}
