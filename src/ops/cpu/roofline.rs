//! This machine's peak bandwidth and arithmetic, for benchmarks to compare with.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;

use super::Cpu;
use super::memory::Buffer;

const TRIALS: usize = 9;

impl Cpu {
    /// Bytes a second that all threads read from a buffer of this size; the best of a few trials.
    pub fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        let mut buffer = Buffer::new(bytes)?;
        buffer.as_mut_slice::<u32>().fill(1);
        let words = buffer.as_slice::<u32>();
        Ok(best_rate(|| {
            let pieces = words.chunks(words.len().div_ceil(16 * self.workers.threads()));
            self.workers.for_each(pieces, |piece| self.kernels.burn_bandwidth(piece));
            bytes
        }))
    }

    /// FLOP a second of all threads, in the instruction that multiplies bf16 weights at this level.
    pub fn peak_flops(&self) -> f64 {
        self.peak(false)
    }

    /// The same for quantized weights.
    pub fn peak_quantized_flops(&self) -> f64 {
        self.peak(true)
    }

    fn peak(&self, is_quantized: bool) -> f64 {
        best_rate(|| {
            let done = AtomicUsize::new(0);
            self.workers.for_each(0..16 * self.workers.threads(), |_| {
                done.fetch_add(self.kernels.burn_arithmetic(1 << 19, is_quantized), Ordering::Relaxed);
            });
            done.into_inner()
        })
    }
}

fn best_rate(work: impl Fn() -> usize) -> f64 {
    let trial = |_| {
        let start = Instant::now();
        work() as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}
