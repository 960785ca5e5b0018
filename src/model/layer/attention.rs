//! Attention over the paged cache.

use anyhow::Result;
use candle_core::Tensor;

use super::{Part, Pass, Plan, Project};
use crate::model::config::LayerConfig;
use crate::model::parts::Shape;
use crate::ops::{Attention, Heads, Norm, Ops};

pub struct SelfAttention {
    qkv: Part,
    heads: Heads,
    head_norm: Option<Norm>,
    rope: Option<usize>,
    attention: Attention,
}

impl SelfAttention {
    pub(super) fn load(plan: &mut Plan<impl Ops>, heads: Heads, layer: usize) -> Result<Self> {
        let (config, names) = (plan.config, &plan.config.family.names);
        let head_norm = names.head_norms.map(|[query, key]| {
            let (query, key) = (plan.norm(query, heads.size)?.norm, plan.norm(key, heads.size)?.norm);
            let weights = [query.weight.repeat(heads.query)?, key.weight.repeat(heads.key_value)?];
            anyhow::Ok(Norm { weight: Tensor::cat(&weights, 0)?, ..query })
        });
        let widths = match names.qkv {
            [_fused] => vec![heads.row_width()],
            _ => vec![heads.query_width(), heads.key_width(), heads.key_width()],
        };
        let qkv = plan.part(Shape {
            tensors: names.qkv.iter().map(|&name| name.to_owned()).zip(widths).collect(),
            inputs: config.hidden_size,
            has_bias: config.input_bias,
            ..Shape::default()
        });
        let LayerConfig { window, rope, attention_scale: scale, .. } = config.layers[layer];
        Ok(Self {
            qkv,
            heads,
            head_norm: head_norm.transpose()?,
            rope,
            attention: Attention { layer, scale, window, is_causal: true },
        })
    }

    pub(super) fn mix(&self, pass: &mut Pass<impl Ops>, x: &Tensor, project: Project) -> Result<Tensor> {
        let mut qkv = project(self.qkv, x)?;
        if let Some(rope) = self.rope {
            qkv = pass.ops.rotary(&qkv, self.heads, &pass.angles[rope], self.head_norm.as_ref())?;
        }
        pass.ops.attention(&qkv, pass.memory.cache()?, self.attention, pass.runs)
    }
}
