//! A dense MLP: that of a layer, or one expert.

use anyhow::Result;
use candle_core::Tensor;

use super::branch::Branch;
use super::builder::Builder;
use crate::model::nn::{Projection, Shape};
use crate::ops::{Fusion, Nonlinearity, Norm, Ops, pick_rows};

pub struct Mlp<O: Ops> {
    /// Fused with the gate, if there is one.
    up_proj: Projection<O>,
    down_proj: Projection<O>,
    nonlinearity: Nonlinearity,
}

/// The names and sizes of an MLP's tensors.
pub struct MlpShape<'a> {
    pub module: &'a str,
    pub mlp_in: &'a [&'a str],
    pub mlp_out: &'a str,
    /// Of its inputs and outputs.
    pub width: usize,
    pub size: usize,
    pub has_bias: bool,
}

impl<O: Ops> Mlp<O> {
    /// One that is named and shaped as the family's dense MLPs are.
    pub fn load_dense(builder: &Builder<O>, module: &str, size: usize) -> Result<Self> {
        let (config, names) = (builder.config, builder.config.names);
        let (mlp_in, mlp_out, width, has_bias) =
            (names.mlp_in, names.mlp_out, config.hidden_size, config.mlp_bias);
        Self::load(builder, MlpShape { module, mlp_in, mlp_out, width, size, has_bias })
    }

    pub fn load(builder: &Builder<O>, shape: MlpShape) -> Result<Self> {
        let MlpShape { module, mlp_in, mlp_out, width, size, has_bias } = shape;
        let (nonlinearity, outputs) = match builder.config.names.is_gated {
            true => (Nonlinearity::Gated(builder.config.activation), 2 * size),
            false => (Nonlinearity::Plain(builder.config.activation), size),
        };
        let up = Shape {
            tensors: mlp_in.iter().map(|name| (format!("{module}{name}"), outputs / mlp_in.len())).collect(),
            inputs: width,
            ..Shape::default()
        };
        let down = Shape::new(&format!("{module}{mlp_out}"), width, size);
        let load = |shape| builder.projection(Shape { has_bias, ..shape });
        Ok(Self { up_proj: load(up)?, down_proj: load(down)?, nonlinearity })
    }

    pub fn forward(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        self.down_proj.apply(ops, &self.raise(ops, x, None)?)
    }

    /// The stream `x` once this has run on a branch of it.
    pub fn forward_on(&self, branch: &Branch, ops: &O, x: &Tensor) -> Result<Tensor> {
        let (input, norm) = branch.input_and_norm(ops, x)?;
        branch.join_projected(ops, x, &self.down_proj, &self.raise(ops, &input, norm)?)
    }

    /// The activations, of `x` after `norm`.
    fn raise(&self, ops: &O, x: &Tensor, norm: Option<&Norm>) -> Result<Tensor> {
        self.up_proj.apply_fused(
            ops,
            x,
            Fusion { norm, nonlinearity: Some(self.nonlinearity), residual: None },
        )
    }

    /// The results of MLPs of one kind, one below the other. Each in turn takes so many of the rows of `x`
    /// that `picks` lists.
    pub fn forward_each(mlps: &[(&Self, usize)], ops: &O, x: &Tensor, picks: &[usize]) -> Result<Tensor> {
        let (ups, downs): (Vec<_>, Vec<_>) =
            mlps.iter().map(|&(mlp, rows)| ((&mlp.up_proj, rows), (&mlp.down_proj, rows))).unzip();
        if let Some(raised) = Projection::apply_grouped(&ups, ops, x, Some(picks))?
            && let Some(results) =
                Projection::apply_grouped(&downs, ops, &mlps[0].0.nonlinearity.apply(ops, &raised)?, None)?
        {
            return Ok(results);
        }
        let mut picks = picks.iter().copied();
        let results =
            mlps.iter().map(|&(mlp, rows)| mlp.forward(ops, &pick_rows(x, picks.by_ref().take(rows))?));
        Ok(Tensor::cat(&results.collect::<Result<Vec<_>>>()?, 0)?)
    }
}
