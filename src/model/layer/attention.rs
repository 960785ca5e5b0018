//! Attention over the paged cache.

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::builder::Builder;
use super::pass::Pass;
use crate::model::config::LayerConfig;
use crate::model::memory::Keys;
use crate::model::nn::{Projection, Shape};
use crate::ops::{Activation, Attention, Fusion, Heads, Norm, Ops};

pub struct SelfAttention<O: Ops> {
    layer: usize,
    qkv_proj: Projection<O>,
    /// Those that the projection gives: none for keys and values if the layer reads another's.
    heads: Heads,
    head_norm: Option<Norm>,
    sinks: Vec<f32>,
}

impl<O: Ops> SelfAttention<O> {
    pub fn load(builder: &Builder<O>, heads: Heads, layer: usize) -> Result<Self> {
        let (config, names, own) = (builder.config, builder.config.names, builder.config.layers[layer]);
        let heads = if own.keys_from.is_some() { Heads { key_value: 0, ..heads } } else { heads };
        let query_width = heads.query_width() * if names.gates_heads { 2 } else { 1 };
        let tensors = match *names.qkv {
            [query, _, _] if own.keys_from.is_some() => vec![(query, query_width)],
            [query, key, value] => {
                let value = if own.values_are_keys { key } else { value };
                vec![(query, query_width), (key, heads.key_width()), (value, heads.key_width())]
            }
            _ => Vec::from_iter(names.qkv.iter().map(|&fused| (fused, query_width + 2 * heads.key_width()))),
        };
        let qkv_proj = builder.projection(Shape {
            tensors: tensors.into_iter().map(|(name, width)| (name.to_owned(), width)).collect(),
            inputs: config.hidden_size,
            has_bias: config.input_bias,
            ..Shape::default()
        })?;
        Ok(Self {
            layer,
            qkv_proj,
            heads,
            head_norm: names.head_norms.map(|names| head_norm(builder, names, heads, own)).transpose()?,
            sinks: names.sinks.map_or(Ok(Vec::new()), |name| builder.vector(name, heads.query))?,
        })
    }

    /// Of `x` after `norm`.
    pub fn forward(
        &self,
        pass: &mut Pass<O>,
        x: &Tensor,
        norm: Option<&Norm>,
        only: Option<&Tensor>,
    ) -> Result<Tensor> {
        let ops = pass.ops;
        let projected = self.qkv_proj.apply_fused(ops, x, Fusion { norm, ..Fusion::default() })?;
        if !pass.config.names.gates_heads {
            return self.attend(pass, projected, only);
        }
        let (rows, Heads { query, size, .. }) = (x.dim(0)?, self.heads);
        let by_head = projected.reshape((rows, (), size))?;
        let pairs = by_head.narrow(1, 0, 2 * query)?.reshape((rows, query, 2 * size))?;
        let (queries, gates) = (pairs.narrow(2, 0, size)?, pairs.narrow(2, size, size)?);
        let keys_and_values = by_head.narrow(1, 2 * query, 2 * self.heads.key_value)?;
        let attended = self.attend(pass, side_by_side(&queries, &keys_and_values)?, only)?;
        ops.gated(&side_by_side(&gates, &attended)?, Activation::Sigmoid)
    }

    fn attend(&self, pass: &mut Pass<O>, mut qkv: Tensor, only: Option<&Tensor>) -> Result<Tensor> {
        let LayerConfig { window, rope, attention_scale, keys_from, .. } = pass.config.layers[self.layer];
        if rope.is_some() || self.head_norm.is_some() {
            let angles = rope.map(|rope| &pass.angles[rope]);
            qkv = pass.ops.rotary(&qkv, self.heads, angles, self.head_norm.as_ref())?;
        }
        let Keys { cache, layer, runs } = pass.memory.keys(self.layer, pass.runs)?;
        let attention = Attention {
            writes_keys: keys_from.is_none(),
            sinks: &self.sinks,
            only,
            ..Attention::new(layer, attention_scale, window)
        };
        pass.ops.attention(&qkv, cache, attention, runs)
    }
}

/// One norm with weights for each head that is normalized.
fn head_norm(
    builder: &Builder<impl Ops>,
    [query, key]: [&str; 2],
    heads: Heads,
    layer: LayerConfig,
) -> Result<Norm> {
    let norm = builder.norm(query, heads.size)?.norm;
    let mut weights = vec![norm.weight.repeat(heads.query)?];
    if heads.key_value > 0 {
        weights.push(builder.norm(key, heads.size)?.norm.weight.repeat(heads.key_value)?);
        if layer.normalizes_values {
            weights.push(Tensor::ones(heads.key_width(), DType::F32, norm.weight.device())?);
        }
    }
    Ok(Norm { weight: Tensor::cat(&weights, 0)?, ..norm })
}

/// Each row of `left` followed by that of `right`, whatever their further dimensions.
fn side_by_side(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    Ok(Tensor::cat(&[left.contiguous()?.flatten_from(1)?, right.contiguous()?.flatten_from(1)?], 1)?)
}
