//! Attention over some of a context's tokens, before it is divided by the softmax's total.

use libm::exp2f;

use super::lines::Lines;

#[derive(Default)]
pub struct Partial {
    /// For each query, `width` sums of weighted values.
    pub sums: Lines,
    pub width: usize,
    pub softmaxes: Vec<Softmax>,
}

/// Scores are in powers of two.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub max_score: f32,
    pub total: f32,
}

impl Partial {
    pub fn reset(&mut self, queries: usize, width: usize) {
        self.sums.at_least(queries * width)[..queries * width].fill(0f32);
        self.width = width;
        self.softmaxes.clear();
        self.softmaxes.resize(queries, Softmax { max_score: f32::MIN, total: 0.0 });
    }

    /// Without the room that earlier uses have left.
    pub fn copy(&self) -> Self {
        let (mut sums, len) = (Lines::default(), self.softmaxes.len() * self.width);
        sums.at_least::<f32>(len)[..len].copy_from_slice(&self.sums.as_slice()[..len]);
        Self { sums, width: self.width, softmaxes: self.softmaxes.clone() }
    }

    #[inline(always)]
    pub fn queries(&self) -> impl Iterator<Item = (&[f32], &Softmax)> {
        self.sums.as_slice().chunks_exact(self.width).zip(&self.softmaxes)
    }

    /// Adds the result of later tokens. If a query sees none of them its bits must not change, because in
    /// another batch that split would have been skipped.
    #[inline(always)]
    pub fn join(&mut self, later: &Self) {
        let own = self.sums.as_mut_slice::<f32>().chunks_exact_mut(self.width).zip(&mut self.softmaxes);
        for ((sums, softmax), (other_sums, other)) in own.zip(later.queries()) {
            if softmax.total == 0.0 {
                sums.copy_from_slice(other_sums);
                *softmax = *other;
            } else if other.total != 0.0 {
                let max_score = softmax.max_score.max(other.max_score);
                let (factor, other_factor) =
                    (exp2f(softmax.max_score - max_score), exp2f(other.max_score - max_score));
                for (sum, other) in sums.iter_mut().zip(other_sums) {
                    *sum = *sum * factor + other * other_factor;
                }
                *softmax = Softmax { max_score, total: softmax.total * factor + other.total * other_factor };
            }
        }
    }
}
