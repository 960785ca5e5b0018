//! The kernels of one instruction set, behind a trait that hides which.

use std::hint::black_box;
use std::mem::MaybeUninit;

use anyhow::Result;
use candle_core::Tensor;
use half::bf16;
use pulp::Simd;

use super::attention::{self, Cache};
use super::elementwise::activation::activate;
use super::elementwise::rows::{self, Rotation};
use super::isa::Isa;
use super::linear::{self, Rows};
use super::recurrence::{self, States};
use super::tile::{int16, tile_rows};
use super::weights::float_rows::FloatRows;
use super::weights::layout::Layout;
use super::weights::packed::Packed;
use super::weights::quantize::quantize_panel;
use crate::ops::{Activation, Attention, Heads, RecurrentOp, Run, StateRun, Workers};
use crate::simd::vectorized;

pub trait Kernels: Send + Sync {
    fn panel_width(&self) -> usize;
    fn tile_rows(&self, is_quantized: bool) -> usize;
    fn round_weights(&self, weights: &[bf16], group: usize, out: &mut [f32]);
    fn round_floats(&self, weights: &[f32], group: usize, out: &mut [f32]);
    fn quantize_panel(&self, layout: Layout, weights: FloatRows, importance: &[f32], panel: &mut [u8]);
    fn linear(&self, workers: &Workers, x: Rows, matrices: &[(&Packed, usize)], out: &mut [MaybeUninit<f32>]);
    fn attend(
        &self,
        workers: &Workers,
        qkv: &[f32],
        cache: &mut Cache,
        layer: Attention,
        runs_and_only_rows: (&[Run], Option<&[u32]>),
    ) -> Vec<f32>;
    fn add_scaled(&self, x: &[f32], update: &[f32], scale: f32, out: &mut [f32]);
    fn accumulate(&self, x: &[f32], weight: f32, sums: &mut [f32]);
    fn rms_norm(&self, x: &mut [f32], weight: &[f32], epsilon: f32);
    fn layer_norm(&self, x: &[f32], norm: (&[f32], f32), bias: &[f32], out: &mut [f32]);
    fn activate(&self, activation: Activation, x: &[f32], factors: Option<&[f32]>, out: &mut [f32]);
    fn rotary(&self, qkv: &mut [f32], heads: Heads, rotation: &Rotation);
    fn recur(
        &self,
        workers: &Workers,
        op: &RecurrentOp,
        states: &mut States,
        part: usize,
        runs: &[StateRun],
    ) -> Result<Tensor>;
    /// Runs the instructions of a bf16 product or a quantized one on registers alone, and returns the FLOP done.
    fn burn_arithmetic(&self, rounds: usize, is_quantized: bool) -> usize;
    /// Reads `words` and does next to nothing with them.
    fn burn_bandwidth(&self, words: &[u32]);
}

impl<I: Isa> Kernels for I {
    fn panel_width(&self) -> usize {
        I::PANEL_WIDTH
    }

    fn tile_rows(&self, is_quantized: bool) -> usize {
        tile_rows::<I>(is_quantized)
    }

    fn quantize_panel(&self, layout: Layout, weights: FloatRows, importance: &[f32], panel: &mut [u8]) {
        vectorized!(self, quantize_panel(*self, layout, weights, importance, panel));
    }

    fn round_weights(&self, weights: &[bf16], group: usize, out: &mut [f32]) {
        vectorized!(self, int16::round_weights(self.simd(), weights, group, out));
    }

    fn round_floats(&self, weights: &[f32], group: usize, out: &mut [f32]) {
        vectorized!(self, int16::round_floats(self.simd(), weights, group, out));
    }

    fn linear(
        &self,
        workers: &Workers,
        x: Rows,
        matrices: &[(&Packed, usize)],
        out: &mut [MaybeUninit<f32>],
    ) {
        linear::multiply(*self, workers, x, matrices, out);
    }

    fn attend(
        &self,
        workers: &Workers,
        qkv: &[f32],
        cache: &mut Cache,
        layer: Attention,
        (runs, only): (&[Run], Option<&[u32]>),
    ) -> Vec<f32> {
        if layer.writes_keys {
            cache.write(*self, workers, qkv, layer.layer, runs);
        }
        attention::attend(*self, workers, qkv, cache, layer, runs, only)
    }

    fn add_scaled(&self, x: &[f32], update: &[f32], scale: f32, out: &mut [f32]) {
        vectorized!(self, rows::add_scaled(x, update, scale, out));
    }

    fn accumulate(&self, x: &[f32], weight: f32, sums: &mut [f32]) {
        vectorized!(self, rows::accumulate(x, weight, sums));
    }

    fn rms_norm(&self, x: &mut [f32], weight: &[f32], epsilon: f32) {
        vectorized!(self, rows::rms_norm(self.simd(), x, weight, epsilon));
    }

    fn layer_norm(&self, x: &[f32], norm: (&[f32], f32), bias: &[f32], out: &mut [f32]) {
        vectorized!(self, rows::layer_norm(self.simd(), x, norm, bias, out));
    }

    fn activate(&self, activation: Activation, x: &[f32], factors: Option<&[f32]>, out: &mut [f32]) {
        vectorized!(self, activate(self.simd(), activation, x, factors, out));
    }

    fn rotary(&self, qkv: &mut [f32], heads: Heads, rotation: &Rotation) {
        vectorized!(self, rows::rotary(self.simd(), qkv, heads, rotation));
    }

    fn recur(
        &self,
        workers: &Workers,
        op: &RecurrentOp,
        states: &mut States,
        part: usize,
        runs: &[StateRun],
    ) -> Result<Tensor> {
        recurrence::recur(*self, workers, op, states, part, runs)
    }

    fn burn_arithmetic(&self, rounds: usize, is_quantized: bool) -> usize {
        if is_quantized {
            vectorized!(self, burn::<I, 4>(*self, rounds))
        } else {
            vectorized!(self, burn::<I, 2>(*self, rounds))
        }
    }

    fn burn_bandwidth(&self, words: &[u32]) {
        // Several streams keep more reads in flight than one does.
        let quarter = words.len() / 4;
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| &words[index * quarter..][..quarter]);
        black_box(vectorized!(self, {
            let mut mixed = 0;
            for index in 0..quarter {
                mixed ^= a[index] ^ b[index] ^ c[index] ^ d[index];
            }
            mixed
        }));
    }
}

/// Multiplies and adds in lanes that hold `TERMS` numbers: two 16-bit integers or four bytes.
#[inline(always)]
fn burn<I: Isa, const TERMS: usize>(isa: I, rounds: usize) -> usize {
    // Enough independent chains to hide the instruction's latency.
    const CHAINS: usize = 12;
    let simd = isa.simd();
    let factor = simd.splat_f32s(black_box(0.5));
    let mut sums = [factor; CHAINS];
    for sum in &mut sums {
        *sum = simd.splat_f32s(black_box(1.0));
    }
    let words = |floats| simd.transmute_u32s_f32s(floats);
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = match TERMS {
                4 => simd.transmute_f32s_u32s(isa.dot_small(words(*sum), words(*sum), words(factor))),
                _ => simd.transmute_f32s_u32s(isa.dot_int16(words(*sum), words(*sum), words(factor))),
            };
        }
    }
    let mut total = factor;
    for sum in sums {
        total = simd.add_f32s(total, sum);
    }
    black_box(total);
    rounds * CHAINS * I::LANES * 2 * TERMS
}
