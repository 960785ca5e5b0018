//! The MLP of a layer: one for all tokens, or a few experts for each.

use anyhow::Result;
use candle_core::Tensor;

use super::{Part, Pass, Plan, Project};
use crate::model::config::{MlpConfig, Routing};
use crate::model::parts::Shape;
use crate::ops::Ops;

pub enum Mlp {
    Dense(Dense),
    Experts { router: Part, routing: Routing, experts: Vec<Dense> },
}

pub struct Dense {
    up: Part,
    down: Part,
}

impl Mlp {
    pub(super) fn plan(plan: &mut Plan<impl Ops>, MlpConfig { size, routing }: MlpConfig) -> Self {
        let module = plan.config.family.names.mlp;
        let Some(routing) = routing else { return Self::Dense(Dense::plan(plan, module, size)) };
        let router = Shape::new(&format!("{module}gate"), routing.experts, plan.config.hidden_size);
        Self::Experts {
            router: plan.part(Shape { keeps_floats: true, ..router }),
            routing,
            experts: (0..routing.experts)
                .map(|number| Dense::plan(plan, &format!("{module}experts.{number}."), size))
                .collect(),
        }
    }

    pub(super) fn apply(&self, pass: &Pass<impl Ops>, x: &Tensor, project: Project) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => dense.apply(pass, x, project),
            Self::Experts { router, routing, experts } => {
                let scores = project(*router, x)?.to_vec2()?;
                let choices = Vec::from_iter(scores.iter().flat_map(|scores| choose(scores, *routing)));
                consult(experts, &choices, pass, x, project)
            }
        }
    }
}

impl Dense {
    fn plan(plan: &mut Plan<impl Ops>, module: &str, size: usize) -> Self {
        let (config, names) = (plan.config, &plan.config.family.names);
        let width = if names.is_gated { 2 * size } else { size } / names.mlp_in.len();
        let up = Shape {
            tensors: names.mlp_in.iter().map(|name| (format!("{module}{name}"), width)).collect(),
            inputs: config.hidden_size,
            ..Shape::default()
        };
        let down = Shape::new(&format!("{module}{}", names.mlp_out), config.hidden_size, size);
        let [up, down] = [up, down].map(|shape| plan.part(Shape { has_bias: config.mlp_bias, ..shape }));
        Self { up, down }
    }

    fn apply<O: Ops>(&self, pass: &Pass<O>, x: &Tensor, project: Project) -> Result<Tensor> {
        let activate = if pass.config.family.names.is_gated { O::gated } else { O::activate };
        let hidden = activate(pass.ops, &project(self.up, x)?, pass.config.activation)?;
        project(self.down, &hidden)
    }
}

struct Choice {
    expert: usize,
    weight: f32,
}

/// One row's experts, best first.
fn choose(scores: &[f32], routing: Routing) -> Vec<Choice> {
    let mut ranked = Vec::from_iter(0..scores.len());
    ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let (chosen, odds) =
        (&ranked[..routing.per_token], |expert: usize| (scores[expert] - scores[ranked[0]]).exp());
    let total: f32 =
        if routing.renormalizes { chosen } else { &ranked }.iter().map(|&expert| odds(expert)).sum();
    chosen.iter().map(|&expert| Choice { expert, weight: odds(expert) / total }).collect()
}

/// Runs each expert once, on all the rows that chose it. A row then sums its results in the order
/// of its own choices, so that its neighbours cannot change the rounding.
fn consult(
    experts: &[Dense],
    choices: &[Choice],
    pass: &Pass<impl Ops>,
    x: &Tensor,
    project: Project,
) -> Result<Tensor> {
    let (per_row, device) = (choices.len() / x.dim(0)?, x.device());
    let mut by_expert = Vec::from_iter(0..choices.len());
    by_expert.sort_by_key(|&choice| choices[choice].expert);
    let mut results = Vec::new();
    for group in by_expert.chunk_by(|&a, &b| choices[a].expert == choices[b].expert) {
        let rows = Tensor::from_iter(group.iter().map(|choice| (choice / per_row) as u32), device)?;
        let weights = Tensor::from_iter(group.iter().map(|&choice| choices[choice].weight), device)?;
        let result = experts[choices[group[0]].expert].apply(pass, &x.index_select(&rows, 0)?, project)?;
        results.push(result.broadcast_mul(&weights.unsqueeze(1)?)?);
    }
    let (results, mut places) = (Tensor::cat(&results, 0)?, vec![0; choices.len()]);
    by_expert.iter().zip(0u32..).for_each(|(&choice, place)| places[choice] = place);
    let of_rank = |rank: usize| {
        results.index_select(&Tensor::from_iter(places[rank..].iter().step_by(per_row).copied(), device)?, 0)
    };
    (1..per_row).try_fold(of_rank(0)?, |sum, rank| pass.ops.add_scaled(&sum, &of_rank(rank)?, 1.0))
}
