//! Chooses each token's experts, and their weights.

use anyhow::Result;
use candle_core::Tensor;

use super::builder::Builder;
use crate::model::config::Routing;
use crate::model::nn::{Projection, Shape};
use crate::ops::Ops;

pub struct Router<O: Ops> {
    scores: Projection<O>,
    routing: Routing,
    /// These two have a number for each expert.
    choice_bias: Option<Vec<f32>>,
    scales: Option<Vec<f32>>,
}

pub struct Choice {
    pub expert: usize,
    pub weight: f32,
}

impl<O: Ops> Router<O> {
    pub fn load(builder: &Builder<O>, routing: Routing) -> Result<Self> {
        let names = &builder.config.names.experts;
        let shape = Shape::new(names.router, routing.experts, builder.config.hidden_size);
        let vector = |name| builder.vector(name, routing.experts);
        Ok(Self {
            scores: builder.projection(Shape { keeps_floats: true, has_bias: routing.has_bias, ..shape })?,
            routing,
            choice_bias: routing.has_choice_bias.then(|| vector(names.choice_bias)).transpose()?,
            scales: names.scales.map(vector).transpose()?,
        })
    }

    /// For each row in turn, its experts, best first.
    pub fn route(&self, ops: &O, x: &Tensor) -> Result<Vec<Choice>> {
        Ok(self.scores.apply(ops, x)?.to_vec2()?.into_iter().flat_map(|scores| self.choose(scores)).collect())
    }

    fn choose(&self, mut scores: Vec<f32>) -> Vec<Choice> {
        let Routing { per_token, renormalizes, uses_sigmoid, scale, .. } = self.routing;
        if uses_sigmoid {
            scores.iter_mut().for_each(|score| *score = (1.0 + libm::expf(-*score)).recip());
        }
        let merit =
            |expert: usize| scores[expert] + self.choice_bias.as_ref().map_or(0.0, |bias| bias[expert]);
        let mut ranked = Vec::from_iter(0..scores.len());
        let better_first = |&a: &usize, &b: &usize| merit(b).total_cmp(&merit(a)).then(a.cmp(&b));
        ranked.select_nth_unstable_by(per_token - 1, better_first);
        ranked[..per_token].sort_unstable_by(better_first);

        let odds = |expert: usize| {
            if uses_sigmoid { scores[expert] } else { libm::expf(scores[expert] - scores[ranked[0]]) }
        };
        let sum = |experts: &[usize]| experts.iter().map(|&expert| odds(expert)).sum::<f32>();
        let chosen = &ranked[..per_token];
        let total = match (renormalizes, uses_sigmoid) {
            (true, _) => sum(chosen).max(f32::MIN_POSITIVE),
            (false, true) => 1.0,
            (false, false) => (0..scores.len()).map(odds).sum(),
        };
        let scale = |expert: usize| scale * self.scales.as_ref().map_or(1.0, |scales| scales[expert]);
        chosen.iter().map(|&expert| Choice { expert, weight: odds(expert) / total * scale(expert) }).collect()
    }
}
