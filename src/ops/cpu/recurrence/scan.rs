//! Mamba's selective scan, with its gate.

use anyhow::Result;

use super::states::Strip;
use crate::ops::cpu::elementwise::activation::activate;
use crate::ops::cpu::storage::Rows;
use crate::ops::{Activation, Scan};
use crate::simd::Vectors;

/// Channels in a strip: their state and their rates stay in the L1 cache.
pub const STRIP: usize = 128;
/// The lanes of the widest vectors.
pub const LANES: usize = 16;

pub struct Inputs<'a> {
    x: Rows<'a>,
    deltas: Rows<'a>,
    gates: Rows<'a>,
    writes: Rows<'a>,
    reads: Rows<'a>,
    rates: Rows<'a>,
    skip: Rows<'a>,
    activation: Activation,
}

impl<'a> Inputs<'a> {
    pub fn new(op: &Scan<'a>) -> Result<Self> {
        Ok(Self {
            x: Rows::new(op.x)?,
            deltas: Rows::new(op.deltas)?,
            gates: Rows::new(op.gates)?,
            writes: Rows::new(op.writes)?,
            reads: Rows::new(op.reads)?,
            rates: Rows::all(op.rates)?,
            skip: Rows::all(op.skip)?,
            activation: op.activation,
        })
    }

    /// The state has a row of channels for each `n`.
    #[inline(always)]
    pub fn advance<S: Vectors>(&self, simd: S, strip: Strip) {
        let (first, width) = (strip.first_column, strip.out[0].len());
        let [mut deltas, mut scaled_inputs, mut outputs] = [[0.0; STRIP]; 3];
        let (deltas, scaled_inputs) =
            (S::as_mut_simd_f32s(&mut deltas).0, S::as_mut_simd_f32s(&mut scaled_inputs).0);
        let skip = S::as_simd_f32s(&self.skip.row(0)[first..][..width]).0;
        for (row, out) in (strip.first_row..).zip(strip.out) {
            let sums = S::as_mut_simd_f32s(&mut outputs[..width]).0;
            let x = S::as_simd_f32s(&self.x.row(row)[first..][..width]).0;
            let raw_deltas = S::as_simd_f32s(&self.deltas.row(row)[first..][..width]).0;
            for index in 0..sums.len() {
                deltas[index] = softplus(simd, raw_deltas[index]);
                scaled_inputs[index] = simd.mul_f32s(deltas[index], x[index]);
                sums[index] = simd.mul_f32s(skip[index], x[index]);
            }
            let (writes, reads) = (self.writes.row(row), self.reads.row(row));
            for (n, state) in strip.state.chunks_exact_mut(width).enumerate() {
                let state = S::as_mut_simd_f32s(state).0;
                let rates = S::as_simd_f32s(&self.rates.row(n)[first..][..width]).0;
                let (write, read) = (simd.splat_f32s(writes[n]), simd.splat_f32s(reads[n]));
                for index in 0..sums.len() {
                    let decay = simd.exp(simd.mul_f32s(deltas[index], rates[index]));
                    state[index] = simd.mad(decay, state[index], simd.mul_f32s(write, scaled_inputs[index]));
                    sums[index] = simd.mad(read, state[index], sums[index]);
                }
            }
            let gates = &self.gates.row(row)[first..][..width];
            activate(simd, self.activation, gates, Some(&outputs[..width]), out);
        }
    }
}

/// `max(x, 0) + ln(1 + t)` with `t = exp(-|x|)`. The logarithm is `2 atanh(t / (2 + t))`, whose
/// series converges quickly and stays exact for tiny `t`.
#[inline(always)]
pub fn softplus<S: Vectors>(simd: S, x: S::f32s) -> S::f32s {
    let t = simd.exp(simd.neg_f32s(simd.abs_f32s(x)));
    let ratio = simd.div_f32s(t, simd.add_f32s(t, simd.splat_f32s(2.0)));
    let (square, mut series) = (simd.mul_f32s(ratio, ratio), simd.splat_f32s(0.0));
    for power in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = simd.mad(series, square, simd.splat_f32s(2.0 / power));
    }
    simd.mad(series, ratio, simd.at_least(x, 0.0))
}
