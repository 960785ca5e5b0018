//! Products of 16-bit integers, which run at up to twice the rate of f32 and are far more exact than bf16.
//!
//! A vector is held as integers times a *step*. A dot product is at most the product of the two
//! vectors' lengths, so steps that bound those lengths keep every sum within an `i32`.

use half::bf16;
use pulp::Simd;

use super::isa::{Floats, Isa, Words};
use super::tile::{Element, Grid, MAX_TILE_VECTORS, Prefetch, for_steps};
use crate::simd::{ROUNDER, Vectors};

/// The most inputs that share a step. The error of rounding grows with the root of this.
const MAX_CHUNK: usize = 256;
/// The lengths of the two sides of a product, in steps, with room for rounding to lengthen them.
const LEFT_LENGTH: f32 = 32_700.0;
const RIGHT_LENGTH: f32 = 65_400.0;
pub const LARGEST: f32 = i16::MAX as f32;
const TURN_PAIRS: usize = 4;

type Sums<I, const ROWS: usize> = [[Floats<I>; MAX_TILE_VECTORS]; ROWS];

/// How many of a layer's inputs share a step, if some whole number of turns of the loop divides them.
pub fn chunk_of(inputs: usize) -> Option<usize> {
    (1..=MAX_CHUNK).rev().step_by(2 * TURN_PAIRS).find(|&chunk| inputs.is_multiple_of(chunk))
}

/// The length of `values` and the largest of their sizes. The length is NaN if any of them is.
#[inline(always)]
pub fn measure<S: Vectors>(simd: S, values: &[f32]) -> (f32, f32) {
    let (body, tail) = S::as_simd_f32s(values);
    let tail = if tail.is_empty() { simd.splat_f32s(0.0) } else { simd.padded(tail, 0.0) };
    let (mut squares, mut largest) = (simd.mul_f32s(tail, tail), simd.abs_f32s(tail));
    for &vector in body {
        squares = simd.mad(vector, vector, squares);
        largest = simd.max_f32s(largest, simd.abs_f32s(vector));
    }
    // The constant outweighs any squares that underflowed, and keeps steps above zero.
    ((simd.reduce_sum_f32s(squares) + 1e-34).sqrt(), simd.reduce_max_f32s(largest))
}

#[inline(always)]
pub fn left_step<S: Vectors>(simd: S, values: &[f32]) -> f32 {
    measure(simd, values).0 * LEFT_LENGTH.recip()
}

#[inline(always)]
pub fn right_step<S: Vectors>(simd: S, values: &[f32]) -> f32 {
    let (length, largest) = measure(simd, values);
    let (for_length, for_largest) = (length * RIGHT_LENGTH.recip(), largest * LARGEST.recip());
    power_of_two(if for_largest > for_length { for_largest } else { for_length })
}

/// Rounds a step up, so that numbers with few bits of their own, such as bf16 weights, lose none
/// unless they are tiny beside their neighbours.
#[inline(always)]
pub fn power_of_two(step: f32) -> f32 {
    const FRACTION: u32 = (1 << 23) - 1;
    if step.is_finite() { f32::from_bits((step.to_bits() + FRACTION) & !FRACTION) } else { step }
}

#[inline(always)]
pub fn round(values: &[f32], step: f32, out: &mut [i16]) {
    let inverse = step.recip();
    for (out, value) in out.iter_mut().zip(values) {
        *out = (value * inverse + ROUNDER).to_bits() as i16;
    }
}

/// Rounds a row of activations: for each chunk, its integers and then its step.
#[inline(always)]
pub fn round_row<S: Vectors>(simd: S, x: &[f32], chunk: usize, out: &mut [f32]) {
    for (values, out) in x.chunks_exact(chunk).zip(out.chunks_exact_mut(chunk / 2 + 1)) {
        let step = left_step(simd, values);
        round(values, step, bytemuck::cast_slice_mut(out));
        out[chunk / 2] = step;
    }
}

/// Rounds rows of weights, to the form that [`round_row`] gives.
#[inline(always)]
pub fn round_weights<S: Vectors>(simd: S, weights: &[bf16], chunk: usize, out: &mut [f32]) {
    let values = &mut [0.0; MAX_CHUNK][..chunk];
    for (weights, out) in weights.chunks_exact(chunk).zip(out.chunks_exact_mut(chunk / 2 + 1)) {
        for (value, weight) in values.iter_mut().zip(weights) {
            *value = f32::from_bits(u32::from(weight.to_bits()) << 16);
        }
        let step = right_step(simd, values);
        round(values, step, bytemuck::cast_slice_mut(out));
        out[chunk / 2] = step;
    }
}

/// Adds `chunks` chunks of rounded activations times a panel's `weights` to `sums`.
///
/// # Safety
/// `x` must be valid for `ROWS` rows of these chunks, and `weights` for these chunks of a whole panel.
#[inline(always)]
pub unsafe fn multiply<I: Isa, const ROWS: usize>(
    (isa, chunk): (I, usize),
    sums: &mut Sums<I, ROWS>,
    x: Grid<f32>,
    weights: Grid<u32>,
    chunks: usize,
    ahead: &mut Prefetch,
) {
    let pairs = chunk / 2;
    for start in (0..chunks).map(|index| index * (pairs + 1)) {
        let mut dots = Dots::<I, ROWS>::zero(isa, I::PANEL_VECTORS);
        // SAFETY: the caller's promise.
        unsafe {
            dots.add(x.from(0, start).cast(), weights.from(start, 0), pairs, ahead);
            dots.add_to(sums, x.from(0, start + pairs), weights.from(start + pairs, 0), ahead);
        }
    }
}

/// As [`multiply`], in two panels that take turns.
///
/// # Safety
/// As there, for each panel.
#[inline(always)]
pub unsafe fn multiply_two<I: Isa, const ROWS: usize>(
    (isa, chunk): (I, usize),
    x: Grid<f32>,
    chunks: usize,
    (first_sums, first_weights, first_ahead): (&mut Sums<I, ROWS>, Grid<u32>, &mut Prefetch),
    (last_sums, last_weights, last_ahead): (&mut Sums<I, ROWS>, Grid<u32>, &mut Prefetch),
) {
    let pairs = chunk / 2;
    for start in (0..chunks).map(|index| index * (pairs + 1)) {
        let zero = || Dots::<I, ROWS>::zero(isa, I::PANEL_VECTORS);
        let (mut first, mut last, end) = (zero(), zero(), start + pairs);
        // SAFETY: the caller's promise; a chunk is a whole number of turns.
        unsafe {
            for pair in (0..pairs / TURN_PAIRS).map(|turn| start + turn * TURN_PAIRS) {
                first.add(x.from(0, pair).cast(), first_weights.from(pair, 0), TURN_PAIRS, first_ahead);
                last.add(x.from(0, pair).cast(), last_weights.from(pair, 0), TURN_PAIRS, last_ahead);
            }
            first.add_to(first_sums, x.from(0, end), first_weights.from(end, 0), first_ahead);
            last.add_to(last_sums, x.from(0, end), last_weights.from(end, 0), last_ahead);
        }
    }
}

/// `ROWS` rows of integer sums, each `vectors` wide. They are exact, so their order is of no account.
pub struct Dots<I: Isa, const ROWS: usize> {
    isa: I,
    vectors: usize,
    sums: [[Words<I>; MAX_TILE_VECTORS]; ROWS],
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
impl<I: Isa, const ROWS: usize> Dots<I, ROWS> {
    #[inline(always)]
    pub fn zero(isa: I, vectors: usize) -> Self {
        Self { isa, vectors, sums: [[isa.simd().splat_u32s(0); MAX_TILE_VECTORS]; ROWS] }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, vector: usize) -> Floats<I> {
        self.isa.to_floats(self.sums[row][vector])
    }

    /// Adds these, times the steps of their rows and of their columns, to `sums`.
    ///
    /// # Safety
    /// There must be a step for each row and each column of a whole panel.
    #[inline(always)]
    unsafe fn add_to(
        &self,
        sums: &mut Sums<I, ROWS>,
        rows: Grid<f32>,
        columns: Grid<u32>,
        ahead: &mut Prefetch,
    ) {
        let simd = self.isa.simd();
        ahead.after_reading::<I>(4 * I::PANEL_WIDTH);
        for row in 0..ROWS {
            for vector in 0..I::PANEL_VECTORS {
                // SAFETY: the caller's promise.
                let (row_step, steps) = unsafe {
                    (rows.at(row, 0).read(), f32::load(self.isa, columns.at(0, vector * I::LANES).cast()))
                };
                let steps = simd.mul_f32s(steps, simd.splat_f32s(row_step));
                sums[row][vector] = simd.mad(self.get(row, vector), steps, sums[row][vector]);
            }
        }
    }

    /// Adds `left` (rows by pairs) times `right` (pairs by width). A word holds two consecutive depths.
    ///
    /// # Safety
    /// Each grid must be valid that far.
    #[inline(always)]
    pub unsafe fn add(&mut self, left: Grid<u32>, right: Grid<u32>, pairs: usize, ahead: &mut Prefetch) {
        let (simd, left, mut factors) = (self.isa.simd(), left.rows::<ROWS>(), self.sums[0]);
        for_steps!(step in pairs, ahead by self.vectors * size_of::<Words<I>>(), {
            for vector in 0..self.vectors {
                // SAFETY: the caller's promise.
                factors[vector] = unsafe { right.at(step, vector * I::LANES).cast::<Words<I>>().read_unaligned() };
            }
            for row in 0..ROWS {
                // SAFETY: the caller's promise.
                let pair = simd.splat_u32s(unsafe { left[row].add(step).read() });
                for vector in 0..self.vectors {
                    self.sums[row][vector] = self.isa.dot_shorts(self.sums[row][vector], factors[vector], pair);
                }
            }
        });
    }
}
