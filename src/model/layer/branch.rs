//! How a mixer or an MLP reads the residual stream and adds to it.

use anyhow::Result;
use candle_core::Tensor;

use super::builder::Builder;
use crate::model::nn::{Normalization, Projection, normalized};
use crate::ops::{Fusion, Norm, Ops};

/// A residual connection, with the norms that the family has around it.
pub struct Branch {
    input_norm: Option<Normalization>,
    update_norm: Option<Normalization>,
    sum_norm: Option<Normalization>,
    update_scale: f32,
}

impl Branch {
    pub fn load(builder: &Builder<impl Ops>, norm: &str, update_norm: Option<&str>) -> Result<Self> {
        let config = builder.config;
        let norm = Some(builder.norm(norm, config.hidden_size)?);
        let (input_norm, sum_norm) = if config.normalizes_sums { (None, norm) } else { (norm, None) };
        let update_norm = update_norm.map(|name| builder.norm(name, config.hidden_size)).transpose()?;
        Ok(Self { input_norm, update_norm, sum_norm, update_scale: config.scales.residual })
    }

    /// What the branch is given of the stream `x`.
    pub fn input(&self, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
        normalized(&self.input_norm, ops, x)
    }

    /// As [`Branch::input`], but an RMS norm is left for the projection that follows to fuse.
    pub fn input_and_norm(&self, ops: &impl Ops, x: &Tensor) -> Result<(Tensor, Option<&Norm>)> {
        match self.input_norm.as_ref().and_then(Normalization::as_rms) {
            Some(norm) => Ok((x.clone(), Some(norm))),
            None => Ok((self.input(ops, x)?, None)),
        }
    }

    /// As [`Branch::join`], for the update that `projection` makes of `inputs`.
    pub fn join_projected<O: Ops>(
        &self,
        ops: &O,
        x: &Tensor,
        projection: &Projection<O>,
        inputs: &Tensor,
    ) -> Result<Tensor> {
        if self.update_norm.is_some() {
            return self.join(ops, x, &projection.apply(ops, inputs)?);
        }
        let fusion = Fusion { residual: Some((x, self.update_scale)), ..Fusion::default() };
        normalized(&self.sum_norm, ops, &projection.apply_fused(ops, inputs, fusion)?)
    }

    /// The stream `x` once the branch's `update` is added.
    pub fn join(&self, ops: &impl Ops, x: &Tensor, update: &Tensor) -> Result<Tensor> {
        let update = normalized(&self.update_norm, ops, update)?;
        normalized(&self.sum_norm, ops, &ops.add_scaled(x, &update, self.update_scale)?)
    }
}
