//! A mixture of experts: a few small MLPs for each token, and perhaps one that all tokens share.

use anyhow::Result;
use candle_core::Tensor;

use super::builder::Builder;
use super::mlp::{Mlp, MlpShape};
use super::router::{Choice, Router};
use crate::model::config::Routing;
use crate::model::names::ExpertNorms;
use crate::model::nn::{Normalization, Projection, Shape};
use crate::ops::{Activation, Norm, Ops};

pub struct Experts<O: Ops> {
    router: Router<O>,
    routed: Vec<Mlp<O>>,
    /// To the width at which those work, and back.
    latent: Option<[Projection<O>; 2]>,
    shared: Option<Mlp<O>>,
    shared_gate: Option<Projection<O>>,
    norms: Option<Norms>,
}

/// See [`ExpertNorms`].
struct Norms {
    router: Norm,
    input: Normalization,
    output: Normalization,
    shared_output: Normalization,
}

impl<O: Ops> Experts<O> {
    pub fn load(builder: &Builder<O>, size: usize, routing: Routing) -> Result<Self> {
        let (names, hidden_size) = (&builder.config.names.experts, builder.config.hidden_size);
        let expert = |number| {
            let shape = MlpShape {
                module: &format!("{}{number}.", names.module),
                mlp_in: names.mlp_in,
                mlp_out: names.mlp_out,
                width: routing.latent_size.unwrap_or(hidden_size),
                size,
                has_bias: routing.has_bias,
            };
            Mlp::load(builder, shape)
        };
        let latent = routing.latent_size.map(|width| {
            let load = |shape| builder.projection(Shape { has_bias: builder.config.mlp_bias, ..shape });
            let [inward, outward] = names.latent;
            anyhow::Ok([
                load(Shape::new(inward, width, hidden_size))?,
                load(Shape::new(outward, hidden_size, width))?,
            ])
        });
        let shared = routing.shared_size.map(|size| Mlp::load_dense(builder, names.shared, size));
        let shared_gate = routing
            .shared_size
            .and(names.shared_gate)
            .map(|name| builder.projection(Shape { keeps_floats: true, ..Shape::new(name, 1, hidden_size) }));
        Ok(Self {
            router: Router::load(builder, routing)?,
            routed: (0..routing.experts).map(expert).collect::<Result<_>>()?,
            latent: latent.transpose()?,
            shared: shared.transpose()?,
            shared_gate: shared_gate.transpose()?,
            norms: names.norms.as_ref().map(|names| Norms::load(builder, names)).transpose()?,
        })
    }

    /// `x` is the residual stream after the branch's norm.
    pub fn forward(&self, ops: &O, stream: &Tensor, x: &Tensor) -> Result<Tensor> {
        let routed = match &self.norms {
            Some(norms) => {
                let choices = self.router.route(ops, &ops.rms_norm(stream, &norms.router)?)?;
                norms.output.apply(ops, &self.run_routed(&choices, ops, &norms.input.apply(ops, stream)?)?)?
            }
            None => self.run_routed(&self.router.route(ops, x)?, ops, x)?,
        };
        let Some(shared) = &self.shared else { return Ok(routed) };
        let mut shared = shared.forward(ops, x)?;
        if let Some(gate) = &self.shared_gate {
            shared = shared.broadcast_mul(&ops.activate(&gate.apply(ops, x)?, Activation::Sigmoid)?)?;
        }
        if let Some(norms) = &self.norms {
            shared = norms.shared_output.apply(ops, &shared)?;
        }
        ops.add_scaled(&routed, &shared, 1.0)
    }

    fn run_routed(&self, choices: &[Choice], ops: &O, x: &Tensor) -> Result<Tensor> {
        let Some([inward, outward]) = &self.latent else { return run_experts(&self.routed, choices, ops, x) };
        outward.apply(ops, &run_experts(&self.routed, choices, ops, &inward.apply(ops, x)?)?)
    }
}

impl Norms {
    fn load(builder: &Builder<impl Ops>, names: &ExpertNorms) -> Result<Self> {
        let (size, epsilon) = (builder.config.hidden_size, builder.config.norm_epsilon);
        let weight = (builder.loader.tensor(names.router, &[size])? / (size as f64).sqrt())?;
        Ok(Self {
            router: Norm { weight, epsilon },
            input: builder.norm(names.input, size)?,
            output: builder.norm(names.output, size)?,
            shared_output: builder.norm(names.shared_output, size)?,
        })
    }
}

/// Runs each expert once, on all the rows that chose it. A row then sums its results in the order
/// of its own choices, so that its neighbours cannot change the rounding.
fn run_experts<O: Ops>(experts: &[Mlp<O>], choices: &[Choice], ops: &O, x: &Tensor) -> Result<Tensor> {
    let per_row = choices.len() / x.dim(0)?;
    let mut by_expert = Vec::from_iter(0..choices.len());
    by_expert.sort_by_key(|&choice| choices[choice].expert);
    let groups = by_expert.chunk_by(|&a, &b| choices[a].expert == choices[b].expert);
    let chosen = Vec::from_iter(groups.map(|group| (&experts[choices[group[0]].expert], group.len())));
    let picks = Vec::from_iter(by_expert.iter().map(|choice| choice / per_row));
    let mut terms = vec![(0, 0.0); choices.len()];
    for (place, &choice) in by_expert.iter().enumerate() {
        terms[choice] = (place, choices[choice].weight);
    }
    ops.weighted_sums(&Mlp::forward_each(&chosen, ops, x, &picks)?, &terms, per_row)
}
