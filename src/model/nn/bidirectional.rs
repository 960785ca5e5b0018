//! A transformer layer whose rows all see each other: that of a vision tower, or of a text encoder.

use anyhow::Result;
use candle_core::Tensor;

use super::loader::{Loader, Shape};
use super::norm::{NormKind, Normalization};
use super::projection::Projection;
use crate::ops::{Activation, Angles, Attention, Heads, Ops, Run};

/// The names of a layer's tensors, less `.weight` and `.bias`.
pub struct BidirectionalNames {
    pub attention_norm: &'static str,
    /// Three tensors, or one that holds them all.
    pub qkv: &'static [&'static str],
    pub attention_out: &'static str,
    pub mlp_norm: &'static str,
    /// The up projection, after the gate if there is one.
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
}

#[derive(Clone, Copy)]
pub struct BidirectionalConfig {
    pub names: &'static BidirectionalNames,
    pub heads: Heads,
    pub mlp_width: usize,
    pub epsilon: f32,
    pub activation: Activation,
    pub has_bias: bool,
    /// Whether norms follow each sum of the residual stream, rather than lead into each branch.
    pub normalizes_sums: bool,
}

/// The sequences of a flat batch, each of which is whole.
pub struct Sequences<'a> {
    pub runs: &'a [Run<'a>],
    pub angles: Option<&'a Angles>,
    /// If any, the only rows that go on past attention.
    pub kept: Option<&'a Tensor>,
}

/// Its two halves each take the residual stream and return it.
pub struct BidirectionalLayer<O: Ops> {
    config: BidirectionalConfig,
    attention_norm: Normalization,
    qkv: Projection<O>,
    output: Projection<O>,
    mlp_norm: Normalization,
    up: Projection<O>,
    down: Projection<O>,
}

impl<O: Ops> BidirectionalLayer<O> {
    pub fn load(loader: &Loader<O>, config: BidirectionalConfig) -> Result<Self> {
        let BidirectionalConfig { names, heads, mlp_width, has_bias, .. } = config;
        let width = heads.query_width();
        let projection = |names: &[&str], outputs, inputs| {
            let tensors = names.iter().map(|&name| (name.to_owned(), outputs)).collect();
            loader.projection(&Shape { tensors, inputs, has_bias, ..Shape::default() })
        };
        let norm = |name| loader.norm(name, width, NormKind::Layer, config.epsilon);
        Ok(Self {
            config,
            attention_norm: norm(names.attention_norm)?,
            qkv: projection(names.qkv, heads.row_width() / names.qkv.len(), width)?,
            output: projection(&[names.attention_out], width, width)?,
            mlp_norm: norm(names.mlp_norm)?,
            up: projection(names.mlp_in, mlp_width, width)?,
            down: projection(&[names.mlp_out], width, mlp_width)?,
        })
    }

    /// `cache` is room for the keys and values of one layer.
    pub fn attend(&self, ops: &O, cache: &mut O::Cache, batch: &Sequences, x: &Tensor) -> Result<Tensor> {
        let heads = self.config.heads;
        let mut qkv = ops.by_rows([x], heads.row_width(), |ops, [x]| {
            self.qkv.apply(ops, &self.enter(ops, &self.attention_norm, x)?)
        })?;
        if batch.angles.is_some() {
            qkv = ops.rotary(&qkv, heads, batch.angles, None)?;
        }
        let scale = (heads.size as f32).sqrt().recip();
        let attention = Attention { is_causal: false, ..Attention::new(0, scale, None) };
        let attended = ops.attention(&qkv, cache, attention, batch.runs)?;
        let keep = |x: &Tensor| batch.kept.map_or_else(|| Ok(x.clone()), |rows| ops.select_rows(x, rows));
        ops.by_rows([&keep(x)?, &keep(&attended)?], heads.query_width(), |ops, [x, attended]| {
            self.leave(ops, &self.attention_norm, x, &self.output.apply(ops, attended)?)
        })
    }

    pub fn mlp(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        let (activation, is_gated) = (self.config.activation, self.config.names.mlp_in.len() > 1);
        ops.by_rows([x], self.config.heads.query_width(), |ops, [x]| {
            let wide = self.up.apply(ops, &self.enter(ops, &self.mlp_norm, x)?)?;
            let wide = if is_gated { ops.gated(&wide, activation) } else { ops.activate(&wide, activation) }?;
            self.leave(ops, &self.mlp_norm, x, &self.down.apply(ops, &wide)?)
        })
    }

    /// A branch's input.
    fn enter(&self, ops: &O, norm: &Normalization, x: &Tensor) -> Result<Tensor> {
        if self.config.normalizes_sums { Ok(x.clone()) } else { norm.apply(ops, x) }
    }

    /// The stream, with a branch's result.
    fn leave(&self, ops: &O, norm: &Normalization, x: &Tensor, update: &Tensor) -> Result<Tensor> {
        let sum = ops.add_scaled(x, update, 1.0)?;
        if self.config.normalizes_sums { norm.apply(ops, &sum) } else { Ok(sum) }
    }
}
