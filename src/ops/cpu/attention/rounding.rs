//! Rounds the heads of queries, keys and values to integers.
//!
//! Queries always have 16 bits. In a 16-bit cache, scales keep the sums within an `i32` as in [`int16`].
//! In an 8-bit cache, a few large channels of a key would leave the others next to no bits. So keys and
//! queries both get one fixed rotation, which spreads those channels and keeps every dot product.

use super::page::{DEPTH_UNIT, PageShape, Pair};
use crate::ops::CacheType;
use crate::ops::cpu::tile::int16;
use crate::simd::{ROUNDER, Vectors};

/// The largest integer that a value is rounded to. The rest of an `i32`'s range is for the softmax's weights.
#[inline(always)]
pub fn largest_value(cache_type: CacheType) -> f32 {
    match cache_type {
        CacheType::Auto => 8191.0,
        CacheType::Int8 => LARGEST_BYTE,
    }
}

const LARGEST_BYTE: f32 = i8::MAX as f32;
/// Keeps the scale of a head of zeros above zero.
const TINY: f32 = 1e-20;

/// Room to round one head.
#[derive(Default)]
pub struct Rounder {
    head: Vec<f32>,
}

impl Rounder {
    /// Returns the scale of the query's scores.
    #[inline(always)]
    pub fn query<S: Vectors>(&mut self, simd: S, shape: PageShape, query: &[f32], out: &mut [u32]) -> f32 {
        let (query, gain) = self.prepare(shape, query);
        let scale = int16::power_of_two(int16::left_scale(simd, query));
        let (low, high) = query.split_at(shape.key_pairs);
        round_pairs(low, high, scale, out);
        scale / gain
    }

    /// Returns the key's scale, which is not finite unless the whole key is.
    #[inline(always)]
    pub fn key<S: Vectors>(&mut self, simd: S, shape: PageShape, key: &[f32], out: &mut [impl Pair]) -> f32 {
        let (key, _) = self.prepare(shape, key);
        let scale = match shape.cache_type {
            CacheType::Auto => int16::right_scale(simd, key),
            CacheType::Int8 => value_scale(simd, CacheType::Int8, key),
        };
        let (low, high) = key.split_at(shape.key_pairs);
        round_pairs(low, high, scale, out);
        scale
    }

    /// A query or a key, padded and rotated as the cache needs, and how many times larger that makes scores.
    #[inline(always)]
    fn prepare<'a>(&'a mut self, shape: PageShape, head: &'a [f32]) -> (&'a [f32], f32) {
        let (len, rotates) = (2 * shape.key_pairs, shape.cache_type == CacheType::Int8);
        if !rotates && head.len() == len {
            return (head, 1.0);
        }
        self.head.clear();
        self.head.extend_from_slice(head);
        self.head.resize(len, 0.0);
        let gain = if rotates { rotate(self.head.as_chunks_mut().0) } else { 1 };
        (&self.head, gain as f32)
    }
}

/// The Hadamard transform, of the longest pieces of a power of two that the head divides into.
/// Returns their length, which is how many times larger dot products become.
#[inline(always)]
fn rotate(head: &mut [[f32; 2 * DEPTH_UNIT]]) -> usize {
    #[inline(always)]
    fn butterflies<const DISTANCE: usize>(x: [f32; 8]) -> [f32; 8] {
        std::array::from_fn(|lane| {
            x[lane ^ DISTANCE] + x[lane] * if lane & DISTANCE == 0 { 1.0 } else { -1.0 }
        })
    }
    for chunk in head.iter_mut() {
        // Opaque, or the compiler would vectorize across the chunks, with gathers.
        let chunk = std::hint::black_box(chunk);
        *chunk = butterflies::<4>(butterflies::<2>(butterflies::<1>(*chunk)));
    }
    let mut distance = 1;
    while head.len().is_multiple_of(2 * distance) {
        for low in (0..head.len() / 2).map(|index| index + (index & !(distance - 1))) {
            let (a, b) = (head[low], head[low + distance]);
            head[low] = std::array::from_fn(|lane| a[lane] + b[lane]);
            head[low + distance] = std::array::from_fn(|lane| a[lane] - b[lane]);
        }
        distance *= 2;
    }
    2 * DEPTH_UNIT * distance
}

/// It is NaN unless the whole value is finite.
#[inline(always)]
pub fn value_scale<S: Vectors>(simd: S, cache_type: CacheType, value: &[f32]) -> f32 {
    let (norm, largest) = int16::norm_and_max(simd, value);
    let scale = (largest + TINY) / largest_value(cache_type);
    match cache_type {
        _ if !norm.is_finite() => f32::NAN,
        CacheType::Auto => int16::power_of_two(scale),
        // A byte cannot spare the half bit that a power of two costs.
        CacheType::Int8 => scale,
    }
}

#[inline(always)]
fn round<P: Pair>(number: f32, inverse_scale: f32) -> u32 {
    (number * inverse_scale + ROUNDER).to_bits() & ((1 << P::BITS) - 1)
}

#[inline(always)]
pub fn round_pairs<P: Pair>(low: &[f32], high: &[f32], scale: f32, out: &mut [P]) {
    let inverse = scale.recip();
    for ((out, &low), &high) in out.iter_mut().zip(low).zip(high) {
        *out = P::from_low_bits(round::<P>(low, inverse) | round::<P>(high, inverse) << P::BITS);
    }
}

/// Replaces the low integer of each pair if `half` is 0, and the high one if it is 1.
#[inline(always)]
pub fn round_halves<P: Pair>(numbers: &[f32], scale: f32, half: usize, pairs: &mut [P]) {
    let (inverse, shift) = (scale.recip(), half * P::BITS);
    let kept = !(((1 << P::BITS) - 1) << shift);
    for (pair, &number) in pairs.iter_mut().zip(numbers) {
        *pair = P::from_low_bits((*pair).into() & kept | round::<P>(number, inverse) << shift);
    }
}
