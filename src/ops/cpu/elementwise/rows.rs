//! Operations that work on each row by itself.

use crate::ops::cpu::tile::Grid;
use crate::ops::{Heads, Workers};
use crate::simd::{Vectors, wide_sum};

/// Below this many output elements, handing out rows costs more than it saves.
const PARALLEL_ELEMENTS: usize = 8192;

/// Runs `work` once on the index of each row.
pub fn for_rows(workers: &Workers, rows: usize, width: usize, work: impl Fn(usize) + Sync) {
    if rows * width < PARALLEL_ELEMENTS {
        (0..rows).for_each(work)
    } else {
        workers.for_ranges(rows, |rows| rows.for_each(&work))
    }
}

/// A new matrix, whose rows `fill` writes given their index.
pub fn map_rows(
    workers: &Workers,
    rows: usize,
    width: usize,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Vec<f32> {
    let mut values = Vec::<f32>::with_capacity(rows * width);
    let grid = Grid::new(values.as_mut_ptr(), width);
    for_rows(workers, rows, width, |row| {
        // SAFETY: the row lies within the capacity and goes to one thread. It is zeroed here,
        // while it is in that thread's cache, rather than by the caller's thread beforehand.
        fill(row, unsafe {
            grid.at(row, 0).write_bytes(0, width);
            std::slice::from_raw_parts_mut(grid.at(row, 0), width)
        });
    });
    // SAFETY: every row was written above.
    unsafe { values.set_len(rows * width) };
    values
}

#[inline(always)]
pub fn add_scaled(x: &[f32], update: &[f32], scale: f32, out: &mut [f32]) {
    for ((out, x), update) in out.iter_mut().zip(x).zip(update) {
        *out = x + scale * update;
    }
}

#[inline(always)]
pub fn accumulate(x: &[f32], weight: f32, sums: &mut [f32]) {
    for (sum, x) in sums.iter_mut().zip(x) {
        *sum += weight * x;
    }
}

#[inline(always)]
pub fn rms_norm<S: Vectors>(simd: S, x: &mut [f32], weight: &[f32], epsilon: f32) {
    let squares = wide_sum(
        simd,
        x,
        #[inline(always)]
        |vector| simd.mul_f32s(vector, vector),
    );
    let scale = (squares / x.len() as f32 + epsilon).sqrt().recip();
    for (value, weight) in x.iter_mut().zip(weight) {
        *value = *value * scale * weight;
    }
}

#[inline(always)]
pub fn layer_norm<S: Vectors>(simd: S, x: &[f32], norm: (&[f32], f32), bias: &[f32], out: &mut [f32]) {
    let mean = wide_sum(simd, x, |vector| vector) / x.len() as f32;
    for (out, x) in out.iter_mut().zip(x) {
        *out = x - mean;
    }
    rms_norm(simd, out, norm.0, norm.1);
    for (out, bias) in out.iter_mut().zip(bias) {
        *out += bias;
    }
}

/// One row's cosines and sines, and the weights and epsilon of the norm that comes first.
pub struct Rotation<'a> {
    pub cos: &'a [f32],
    pub sin: &'a [f32],
    pub norm: Option<(&'a [f32], f32)>,
}

#[inline(always)]
pub fn rotary<S: Vectors>(simd: S, qkv: &mut [f32], heads: Heads, rotation: &Rotation) {
    if let Some((weights, epsilon)) = rotation.norm {
        for (head, weights) in qkv.chunks_exact_mut(heads.size).zip(weights.chunks_exact(heads.size)) {
            rms_norm(simd, head, weights, epsilon);
        }
    }
    for head in qkv.chunks_exact_mut(heads.size).take(heads.query + heads.key_value) {
        let (firsts, seconds) = head.split_at_mut(rotation.cos.len());
        for ((first, second), (cos, sin)) in
            firsts.iter_mut().zip(seconds).zip(rotation.cos.iter().zip(rotation.sin))
        {
            (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
        }
    }
}
