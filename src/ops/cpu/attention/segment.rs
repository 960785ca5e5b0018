//! One tile of lines over one segment: its scores, their weights, and the weighted values.

use std::ops::Range;

use pulp::Simd;

use super::partial::Softmax;
use super::{Item, SEGMENT_TOKENS, Scratch, TILE_VECTORS};
use crate::ops::BLOCK_TOKENS;
use crate::ops::cpu::cache::{LARGEST_VALUE, Page};
use crate::ops::cpu::isa::{Floats, Isa};
use crate::ops::cpu::shorts::{self, Dots};
use crate::ops::cpu::tile::{Element, Grid, Prefetch, with_rows};
use crate::simd::{Vectors, vectorized};

/// What a segment's weights may add up to, in steps. Rounding adds at most half a step to each.
const WEIGHT_TOTAL: f32 = i32::MAX as f32 / LARGEST_VALUE - SEGMENT_TOKENS as f32;

/// The pages of one segment that a tile sees any of.
pub struct Pages<'a> {
    /// The position of their first token.
    pub start: usize,
    pub here: &'a [Page],
    /// Those after them in the span. Keys are fetched under the values before, and values under their keys.
    pub later: &'a [Page],
}

impl<I: Isa> Item<'_, I> {
    pub(super) fn attend_segment(&self, lines: &Range<usize>, pages: &Pages, scratch: &mut Scratch) {
        with_rows!(lines.len(), ROWS => vectorized!(self.isa, self.score::<ROWS>(lines, pages, scratch)));
        vectorized!(self.isa, self.weigh(lines, pages, scratch));
        with_rows!(lines.len(), ROWS => vectorized!(self.isa, self.add_values::<ROWS>(lines, pages, scratch)));
    }

    /// Scores whole blocks. Those of unwritten slots are garbage, which `weigh` overwrites.
    #[inline(always)]
    fn score<const ROWS: usize>(&self, lines: &Range<usize>, pages: &Pages, scratch: &mut Scratch) {
        let (simd, pairs) = (self.isa.simd(), self.cache.heads.size.div_ceil(2));
        let queries = Grid::new(scratch.queries[lines.start * pairs..lines.end * pairs].as_ptr(), pairs);
        let query_steps = &scratch.query_steps[lines.start..][..ROWS];
        let scores = Grid::new(scratch.scores.as_mut_ptr(), SEGMENT_TOKENS);
        for (index, page) in pages.here.iter().enumerate() {
            for slot in (0..BLOCK_TOKENS).step_by(TILE_VECTORS * I::LANES) {
                let ahead = &mut Prefetch::new(page.values.at(0, 0).wrapping_add(slot * pairs), 1);
                let mut dots = Dots::<I, ROWS>::zero(self.isa, TILE_VECTORS);
                // SAFETY: a block is a whole number of tiles, and a segment a whole number of blocks.
                unsafe {
                    dots.add(queries, page.keys.from(0, slot), pairs, ahead);
                    for vector in 0..TILE_VECTORS {
                        let slot = slot + vector * I::LANES;
                        let key_steps = f32::load(self.isa, page.key_steps.add(slot));
                        for (row, &query_step) in query_steps.iter().enumerate() {
                            let steps = simd.mul_f32s(key_steps, simd.splat_f32s(query_step));
                            let target = scores.at(row, index * BLOCK_TOKENS + slot).cast::<Floats<I>>();
                            target.write_unaligned(simd.mul_f32s(dots.get(row, vector), steps));
                        }
                    }
                }
            }
        }
    }

    /// Turns scores into weights, each times the step of its value.
    #[inline(always)]
    fn weigh(&self, lines: &Range<usize>, pages: &Pages, scratch: &mut Scratch) {
        let (simd, len) = (self.isa.simd(), pages.here.len() * BLOCK_TOKENS);
        for (row, line) in lines.clone().enumerate() {
            let scores = &mut scratch.scores[row * SEGMENT_TOKENS..][..len];
            let visible = self.visible(&(line..line + 1));
            scores[..visible.start.saturating_sub(pages.start).min(len)].fill(f32::NEG_INFINITY);
            scores[visible.end.saturating_sub(pages.start).min(len)..].fill(f32::NEG_INFINITY);
            let (vectors, _) = I::Simd::as_mut_simd_f32s(scores);

            let softmax = &mut scratch.partial.softmaxes[line];
            let mut highest = simd.splat_f32s(softmax.highest);
            for &score in &*vectors {
                highest = simd.max_f32s(highest, score);
            }
            let highest = simd.reduce_max_f32s(highest);
            let factor = simd.reduce_max_f32s(simd.exp(simd.splat_f32s(softmax.highest - highest)));

            let zero = simd.splat_f32s(0.0);
            let [mut total, mut sum, mut largest] = [zero; 3];
            for (page, scores) in pages.here.iter().zip(vectors.chunks_exact_mut(BLOCK_TOKENS / I::LANES)) {
                for (vector, score) in scores.iter_mut().enumerate() {
                    let weight = simd.exp_below_88(simd.sub_f32s(*score, simd.splat_f32s(highest)));
                    // SAFETY: a page has a step for each of its tokens.
                    let steps = unsafe { f32::load(self.isa, page.value_steps.add(vector * I::LANES)) };
                    // A hidden slot's step may be anything, and the maximum makes a NaN zero.
                    *score = simd.max_f32s(simd.mul_f32s(weight, steps), zero);
                    total = simd.add_f32s(total, weight);
                    (sum, largest) = (simd.add_f32s(sum, *score), simd.max_f32s(largest, *score));
                }
            }
            *softmax = Softmax { highest, total: softmax.total * factor + simd.reduce_sum_f32s(total) };
            let step = (simd.reduce_sum_f32s(sum) * WEIGHT_TOTAL.recip())
                .max(simd.reduce_max_f32s(largest) * shorts::LARGEST.recip())
                .max(1e-30);
            let weights = &mut bytemuck::cast_slice_mut(&mut scratch.weights)[row * SEGMENT_TOKENS..];
            shorts::round(scores, step, weights);
            scratch.factors[row] = [step, factor];
        }
    }

    #[inline(always)]
    fn add_values<const ROWS: usize>(&self, lines: &Range<usize>, pages: &Pages, scratch: &mut Scratch) {
        const PAIRS: usize = BLOCK_TOKENS / 2;
        let (simd, width) = (self.isa.simd(), self.cache.value_width);
        let weights = Grid::new(scratch.weights.as_ptr(), SEGMENT_TOKENS / 2);
        let sums =
            Grid::new(scratch.partial.sums[lines.start * width..lines.end * width].as_mut_ptr(), width);
        for column in (0..width).step_by(TILE_VECTORS * I::LANES) {
            let mut dots = Dots::<I, ROWS>::zero(self.isa, TILE_VECTORS);
            for (index, page) in pages.here.iter().enumerate() {
                let next = pages.later.get(index).unwrap_or(page);
                let ahead = &mut Prefetch::new(next.keys.at(0, 0).wrapping_add(column * PAIRS), 1);
                Prefetch::new(next.key_steps, 1).after_reading::<I>(8 * BLOCK_TOKENS);
                // SAFETY: the width is a whole number of tiles.
                unsafe { dots.add(weights.from(0, index * PAIRS), page.values.from(0, column), PAIRS, ahead) }
            }
            for row in 0..ROWS {
                let [step, factor] = scratch.factors[row];
                for vector in 0..TILE_VECTORS {
                    let sum = sums.at(row, column + vector * I::LANES).cast::<Floats<I>>();
                    let added = simd.mul_f32s(dots.get(row, vector), simd.splat_f32s(step));
                    // SAFETY: as above.
                    unsafe {
                        sum.write_unaligned(simd.mad(sum.read_unaligned(), simd.splat_f32s(factor), added))
                    }
                }
            }
        }
    }
}
