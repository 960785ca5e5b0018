//! A linear layer: a weight matrix, and perhaps a bias.

use std::iter::repeat_n;

use anyhow::Result;
use candle_core::Tensor;

use super::observer::Probe;
use crate::ops::{Ops, pick_rows};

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
        let product = match &self.weights {
            Linear::Loaded(weights) => ops.linear(x, weights)?,
            Linear::Observed(probe) => probe.linear(ops, x)?,
        };
        Ok(match &self.bias {
            Some(bias) => ops.add_scaled(&product, bias, 1.0)?,
            None => product,
        })
    }

    /// As [`Ops::grouped_linear`], for projections of one kind.
    pub fn apply_each(
        group: &[(&Self, usize)],
        ops: &O,
        x: &Tensor,
        picks: Option<&[usize]>,
    ) -> Result<Tensor> {
        let loaded = group.iter().map(|&(projection, rows)| match &projection.weights {
            Linear::Loaded(weights) => Some((weights, rows)),
            Linear::Observed(_) => None,
        });
        let Some(matrices) = loaded.collect::<Option<Vec<_>>>() else {
            let mut sources = (0..).map(|row| picks.map_or(row, |picks| picks[row]));
            let products = group
                .iter()
                .map(|&(probe, rows)| probe.apply(ops, &pick_rows(x, sources.by_ref().take(rows))?));
            return Ok(Tensor::cat(&products.collect::<Result<Vec<_>>>()?, 0)?);
        };
        let products = ops.grouped_linear(x, picks, &matrices)?;
        let biases = group.iter().map(|(projection, rows)| Some(repeat_n(projection.bias.as_ref()?, *rows)));
        match biases.collect::<Option<Vec<_>>>() {
            Some(biases) => ops.add_scaled(
                &products,
                &Tensor::stack(&Vec::from_iter(biases.into_iter().flatten()), 0)?,
                1.0,
            ),
            None => Ok(products),
        }
    }
}
