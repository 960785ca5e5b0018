//! Vector passes over a whole row of logits or weights.

use pulp::Simd;

use super::BANNED;
use crate::simd::{Vectors, WIDEST, WideSum, with_vectors};
use crate::text::TokenId;

/// Searches skip a whole chunk when its highest value is too low.
const CHUNK: usize = 64;

/// The chunks of `values`, the last one filled up with `filler`.
#[inline(always)]
fn for_chunks(values: &[f32], filler: f32, mut visit: impl FnMut(usize, &[f32; CHUNK])) {
    let (chunks, tail) = values.as_chunks();
    let mut last = [filler; CHUNK];
    last[..tail.len()].copy_from_slice(tail);
    for index in 0..values.len().div_ceil(CHUNK) {
        visit(index * CHUNK, chunks.get(index).unwrap_or(&last));
    }
}

#[inline(always)]
fn highest_lanes<S: Vectors>(simd: S, chunk: &[f32; CHUNK]) -> S::f32s {
    let mut highest = simd.splat_f32s(BANNED);
    for &vector in S::as_simd_f32s(chunk).0 {
        highest = simd.max_f32s(highest, vector);
    }
    highest
}

/// The sum of `term` over the vectors of `values`, to which `filler` must add nothing.
#[inline(always)]
fn sum_of<S: Vectors>(simd: S, values: &[f32], filler: f32, term: impl Fn(S::f32s) -> S::f32s) -> f32 {
    let mut total = WideSum::zero(simd);
    for_chunks(
        values,
        filler,
        #[inline(always)]
        |_, chunk| {
            for part in 0..WideSum::<S>::PARTS {
                let mut sum = simd.splat_f32s(0.0);
                for wide in chunk.as_chunks::<WIDEST>().0 {
                    sum = simd.add_f32s(sum, term(S::as_simd_f32s(wide).0[part]));
                }
                total.add(simd, part, sum);
            }
        },
    );
    total.total()
}

/// The highest value; infinity if any is NaN.
pub fn highest(values: &[f32]) -> f32 {
    #[inline(always)]
    fn run<S: Vectors>(simd: S, values: &[f32]) -> f32 {
        let mut highest = simd.splat_f32s(BANNED);
        for_chunks(
            values,
            BANNED,
            #[inline(always)]
            |_, chunk| {
                let mut lanes = simd.splat_f32s(BANNED);
                for &vector in S::as_simd_f32s(chunk).0 {
                    let is_number = simd.equal_f32s(vector, vector);
                    lanes = simd
                        .max_f32s(lanes, simd.select_f32s(is_number, vector, simd.splat_f32s(f32::INFINITY)));
                }
                highest = simd.max_f32s(highest, lanes);
            },
        );
        simd.reduce_max_f32s(highest)
    }
    with_vectors!(|simd| run(simd, values))
}

/// The values that reach `floor`, with their indices, in order. Bans never do.
pub fn at_least(values: &[f32], floor: f32) -> Vec<(TokenId, f32)> {
    let floor = floor.max(f32::MIN);
    let mut found = Vec::new();
    let mut hits = [(0, 0.0); CHUNK];
    with_vectors!(|simd| for_chunks(
        values,
        BANNED,
        #[inline(always)]
        |start, chunk| {
            if simd.reduce_max_f32s(highest_lanes(simd, chunk)) >= floor {
                // Without a branch, which would be mispredicted at every hit.
                let mut count = 0;
                for (index, &value) in (start as TokenId..).zip(chunk) {
                    hits[count % CHUNK] = (index, value);
                    count += usize::from(value >= floor);
                }
                found.extend_from_slice(&hits[..count]);
            }
        },
    ));
    found
}

/// The best `count` values and any that tie with the last of them, in order of index.
pub fn top_with_ties(values: &[f32], count: usize, floor: f32) -> Vec<(TokenId, f32)> {
    let nth_highest = |mut values: Vec<f32>| match count.checked_sub(1) {
        None => f32::INFINITY,
        Some(index) if index < values.len() => *values.select_nth_unstable_by(index, |a, b| b.total_cmp(a)).1,
        Some(_) => BANNED,
    };
    let mut peaks = Vec::with_capacity(values.len().div_ceil(CHUNK));
    with_vectors!(|simd| for_chunks(
        values,
        BANNED,
        #[inline(always)]
        |_, chunk| peaks.push(simd.reduce_max_f32s(highest_lanes(simd, chunk))),
    ));
    // At least `count` values reach the `count`th highest peak.
    let mut found = at_least(values, nth_highest(peaks).max(floor));
    let last = nth_highest(found.iter().map(|&(_, value)| value).collect());
    found.retain(|&(_, value)| value >= last);
    found
}

/// The order of preference: higher values first, then lower ids.
pub fn by_preference(a: &(TokenId, f32), b: &(TokenId, f32)) -> std::cmp::Ordering {
    // Adding zero makes -0 and 0 equal.
    (b.1 + 0.0).total_cmp(&(a.1 + 0.0)).then(a.0.cmp(&b.0))
}

/// The best `count` values that are not banned, best first.
pub fn best(values: &[f32], count: usize) -> Vec<(TokenId, f32)> {
    let mut found = top_with_ties(values, count, BANNED);
    found.sort_unstable_by(by_preference);
    found.truncate(count);
    found
}

pub fn count_above(values: &[f32], bound: f32) -> usize {
    with_vectors!(|_simd| values.iter().map(|&value| u32::from(value > bound)).sum::<u32>() as usize)
}

/// The sum of `exp(value - highest)`.
pub fn sum_of_exponentials(values: &[f32], highest: f32) -> f32 {
    with_vectors!(|simd| sum_of(
        simd,
        values,
        BANNED,
        #[inline(always)]
        |vector| simd.exp(simd.sub_f32s(vector, simd.splat_f32s(highest))),
    ))
}

/// The sum of the weights that reach `floor`.
pub fn mass_at_least(weights: &[f32], floor: f32) -> f32 {
    with_vectors!(|simd| sum_of(
        simd,
        weights,
        0.0,
        #[inline(always)]
        |vector| simd.select_f32s(
            simd.less_than_f32s(vector, simd.splat_f32s(floor)),
            simd.splat_f32s(0.0),
            vector
        ),
    ))
}

/// Replaces each value by `exp(value - highest)`.
pub fn exponentiate(values: &mut [f32], highest: f32) {
    #[inline(always)]
    fn run<S: Vectors>(simd: S, values: &mut [f32], highest: f32) {
        let (body, tail) = S::as_mut_simd_f32s(values);
        let mut last = [simd.padded(tail, BANNED)];
        for vectors in [body, &mut last] {
            for vector in vectors {
                *vector = simd.exp(simd.sub_f32s(*vector, simd.splat_f32s(highest)));
            }
        }
        let len = tail.len();
        tail.copy_from_slice(&bytemuck::cast_slice(&last)[..len]);
    }
    with_vectors!(|simd| run(simd, values, highest));
}

pub fn divide(values: &mut [f32], divisor: f32) {
    with_vectors!(|_simd| values.iter_mut().for_each(|value| *value /= divisor));
}

/// Bans the values whose bit is clear.
pub fn mask(values: &mut [f32], allowed: &[u32]) {
    with_vectors!(|_simd| for (values, &bits) in values.chunks_mut(32).zip(allowed) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = if bits >> index & 1 == 0 { BANNED } else { *value };
        }
    });
}
