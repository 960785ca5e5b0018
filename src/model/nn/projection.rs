//! A linear layer: a weight matrix, and perhaps a bias.

use std::iter::repeat_n;

use anyhow::Result;
use candle_core::Tensor;

use super::observer::Probe;
use crate::ops::{Fusion, Ops};

pub struct Projection<O: Ops> {
    pub(super) weights: Linear<O>,
    pub(super) bias: Option<Tensor>,
}

pub(super) enum Linear<O: Ops> {
    Loaded(O::Linear),
    /// Only in the copy of a layer that calibration runs.
    Observed(Probe<O>),
}

impl<O: Ops> Projection<O> {
    pub fn apply(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        self.apply_fused(ops, x, Fusion::default())
    }

    pub fn apply_fused(&self, ops: &O, x: &Tensor, fusion: Fusion) -> Result<Tensor> {
        let bias = self.bias.as_ref();
        match &self.weights {
            Linear::Loaded(weights) => ops.fused_linear(x, weights, bias, fusion),
            Linear::Observed(probe) => fusion.around(ops, x, bias, |x| probe.linear(ops, x)),
        }
    }

    /// As [`Ops::grouped_linear`], for projections of one kind. Absent for probes too.
    pub fn apply_grouped(
        group: &[(&Self, usize)],
        ops: &O,
        x: &Tensor,
        picks: Option<&[usize]>,
    ) -> Result<Option<Tensor>> {
        let loaded = group.iter().map(|&(projection, rows)| match &projection.weights {
            Linear::Loaded(weights) => Some((weights, rows)),
            Linear::Observed(_) => None,
        });
        let Some(matrices) = loaded.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let Some(products) = ops.grouped_linear(x, picks, &matrices)? else { return Ok(None) };
        let biases = group.iter().map(|(projection, _)| projection.bias.as_ref());
        let Some(biases) = biases.collect::<Option<Vec<_>>>() else { return Ok(Some(products)) };
        let owners = group.iter().enumerate().flat_map(|(owner, &(_, rows))| repeat_n((owner, 1.0), rows));
        let biases = ops.weighted_sums(&Tensor::stack(&biases, 0)?, &Vec::from_iter(owners), 1)?;
        ops.add_scaled(&products, &biases, 1.0).map(Some)
    }
}
