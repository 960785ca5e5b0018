//! The tile that multiplies 16-bit integers, for bf16 weights and for attention. It runs at up to twice
//! the rate of f32, and is far more exact than a product in bf16.
//!
//! Each group of up to 256 values is held as integers and one f32 scale. A dot product is at most the
//! product of the two sides' Euclidean norms, so scales that bound those norms keep every sum within
//! an `i32`. The *left* side is the activations or queries, and the *right* side the weights or keys.

use half::bf16;
use pulp::Simd;

use super::float::Element;
use super::grid::Grid;
use super::prefetch::Prefetch;
use super::shape::{MAX_TILE_VECTORS, for_depth};
use crate::ops::cpu::isa::{Floats, Isa, Words};
use crate::simd::{ROUNDER, Vectors, WIDEST, WideSum};

/// The most inputs that share a scale. The error of rounding grows with the root of this.
const MAX_GROUP: usize = 256;
/// The norms that the two sides' integers are scaled to. They leave room for rounding to add a little.
const LEFT_NORM: f32 = 32_700.0;
const RIGHT_NORM: f32 = 65_400.0;
pub const LARGEST: f32 = i16::MAX as f32;
/// The pairs of inputs that [`multiply_two`] takes from one panel before it turns to the other.
const TURN_PAIRS: usize = 4;

type Sums<I, const ROWS: usize> = [[Floats<I>; MAX_TILE_VECTORS]; ROWS];

/// How many of a layer's inputs share a scale: the largest whole number of turns that divides them.
pub fn group_size(inputs: usize) -> Option<usize> {
    (1..=MAX_GROUP).rev().step_by(2 * TURN_PAIRS).find(|&group| inputs.is_multiple_of(group))
}

/// The 32-bit words of one rounded group: its integers, two to a word, and then its scale.
#[inline(always)]
pub const fn group_words(group: usize) -> usize {
    group / 2 + 1
}

/// The words of a rounded row, of activations or of weights.
#[inline(always)]
pub const fn row_words(inputs: usize, group: usize) -> usize {
    inputs / group * group_words(group)
}

/// The Euclidean norm of `values`, and their largest absolute value. The norm is NaN if any of them is.
#[inline(always)]
pub fn norm_and_max<S: Vectors>(simd: S, values: &[f32]) -> (f32, f32) {
    let (mut squares, mut largest) = (WideSum::zero(simd), simd.splat_f32s(0.0));
    let (body, tail) = values.as_chunks::<WIDEST>();
    let mut padded = [[0.0; WIDEST]];
    if !tail.is_empty() {
        padded[0][..tail.len()].copy_from_slice(tail);
    }
    for chunks in [body, &padded[..tail.len().min(1)]] {
        for chunk in chunks {
            for (part, &vector) in S::as_simd_f32s(chunk).0.iter().enumerate() {
                squares.add(simd, part, simd.mul_f32s(vector, vector));
                largest = simd.max_f32s(largest, simd.abs_f32s(vector));
            }
        }
    }
    // The constant outweighs any squares that underflowed, and keeps scales above zero.
    ((squares.total() + 1e-34).sqrt(), simd.reduce_max_f32s(largest))
}

#[inline(always)]
pub fn left_scale<S: Vectors>(simd: S, values: &[f32]) -> f32 {
    norm_and_max(simd, values).0 * LEFT_NORM.recip()
}

#[inline(always)]
pub fn right_scale<S: Vectors>(simd: S, values: &[f32]) -> f32 {
    let (norm, largest) = norm_and_max(simd, values);
    let (for_norm, for_largest) = (norm * RIGHT_NORM.recip(), largest * LARGEST.recip());
    power_of_two(if for_largest > for_norm { for_largest } else { for_norm })
}

/// Rounds a scale up to a power of two, so that numbers with few bits of their own, such as bf16
/// weights, lose none unless they are tiny beside their neighbours.
#[inline(always)]
pub fn power_of_two(scale: f32) -> f32 {
    const FRACTION: u32 = (1 << 23) - 1;
    if scale.is_finite() { f32::from_bits((scale.to_bits() + FRACTION) & !FRACTION) } else { scale }
}

#[inline(always)]
pub fn round(values: &[f32], scale: f32, out: &mut [i16]) {
    let inverse = scale.recip();
    for (out, value) in out.iter_mut().zip(values) {
        *out = (value * inverse + ROUNDER).to_bits() as i16;
    }
}

/// Rounds a row of activations: for each group, its integers and then its scale.
#[inline(always)]
pub fn round_row<S: Vectors>(simd: S, x: &[f32], group: usize, out: &mut [f32]) {
    for (values, out) in x.chunks_exact(group).zip(out.chunks_exact_mut(group_words(group))) {
        let scale = left_scale(simd, values);
        round(values, scale, bytemuck::cast_slice_mut(out));
        out[group / 2] = scale;
    }
}

/// Rounds rows of weights, to the form that [`round_row`] gives.
#[inline(always)]
pub fn round_weights<S: Vectors>(simd: S, weights: &[bf16], group: usize, out: &mut [f32]) {
    let values = &mut [0.0; MAX_GROUP][..group];
    for (weights, out) in weights.chunks_exact(group).zip(out.chunks_exact_mut(group_words(group))) {
        for (value, weight) in values.iter_mut().zip(weights) {
            *value = f32::from_bits(u32::from(weight.to_bits()) << 16);
        }
        round_floats(simd, values, group, out);
    }
}

/// As [`round_weights`], from f32.
#[inline(always)]
pub fn round_floats<S: Vectors>(simd: S, weights: &[f32], group: usize, out: &mut [f32]) {
    for (values, out) in weights.chunks_exact(group).zip(out.chunks_exact_mut(group_words(group))) {
        let scale = right_scale(simd, values);
        round(values, scale, bytemuck::cast_slice_mut(out));
        out[group / 2] = scale;
    }
}

/// Adds `groups` groups of rounded activations times a panel's `weights` to `sums`.
///
/// # Safety
/// `x` must be valid for `ROWS` rows of these groups, and `weights` for these groups of a whole panel.
#[inline(always)]
pub unsafe fn multiply<I: Isa, const ROWS: usize>(
    (isa, group): (I, usize),
    sums: &mut Sums<I, ROWS>,
    x: Grid<f32>,
    weights: Grid<u32>,
    groups: usize,
    ahead: &mut Prefetch,
) {
    let pairs = group / 2;
    for start in (0..groups).map(|index| index * (pairs + 1)) {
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
    (isa, group): (I, usize),
    x: Grid<f32>,
    groups: usize,
    (first_sums, first_weights, first_ahead): (&mut Sums<I, ROWS>, Grid<u32>, &mut Prefetch),
    (last_sums, last_weights, last_ahead): (&mut Sums<I, ROWS>, Grid<u32>, &mut Prefetch),
) {
    let pairs = group / 2;
    for start in (0..groups).map(|index| index * (pairs + 1)) {
        let zero = || Dots::<I, ROWS>::zero(isa, I::PANEL_VECTORS);
        let (mut first, mut last, end) = (zero(), zero(), start + pairs);
        // SAFETY: the caller's promise; a group is a whole number of turns.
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

/// `ROWS` rows of integer sums, each `vectors` wide. They are exact, so their order does not matter.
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

    /// Adds these, times the scales of their rows and of their columns, to `sums`.
    ///
    /// # Safety
    /// There must be a scale for each row and each column of a whole panel.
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
                let (row_scale, scales) = unsafe {
                    (rows.at(row, 0).read(), f32::load(self.isa, columns.at(0, vector * I::LANES).cast()))
                };
                let scales = simd.mul_f32s(scales, simd.splat_f32s(row_scale));
                sums[row][vector] = simd.mad(self.get(row, vector), scales, sums[row][vector]);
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
        for_depth!(depth in pairs, ahead by self.vectors * size_of::<Words<I>>(), {
            for vector in 0..self.vectors {
                // SAFETY: the caller's promise.
                factors[vector] = unsafe { right.at(depth, vector * I::LANES).cast::<Words<I>>().read_unaligned() };
            }
            for row in 0..ROWS {
                // SAFETY: the caller's promise.
                let pair = simd.splat_u32s(unsafe { left[row].add(depth).read() });
                for vector in 0..self.vectors {
                    self.sums[row][vector] = self.isa.dot_int16(self.sums[row][vector], factors[vector], pair);
                }
            }
        });
    }
}
