//! One layer of the decoder: its arithmetic, and how its tensors are found.

use anyhow::Result;
use candle_core::Tensor;

use super::calibration::Calibrated;
use super::config::Config;
use super::weights::Weights;
use crate::ops::{Activation, Angles, Attention, Matrix, Norm, Ops, Quantization, Run};

/// A layer's linear parts, in the order in which they run.
#[derive(Clone, Copy)]
enum Part {
    Qkv,
    AttentionOut,
    GateUp,
    Down,
}

pub struct Layer<O: Ops> {
    frame: Frame,
    /// One for each [`Part`].
    projections: Vec<Projection<O>>,
}

/// All of a layer but its linear parts.
struct Frame {
    attention: Attention,
    attention_norm: Norm,
    head_norm: Option<Norm>,
    mlp_norm: Norm,
}

/// One batch on its way through the layers.
pub struct Pass<'a, O: Ops> {
    pub ops: &'a O,
    pub config: &'a Config,
    pub cache: &'a mut O::Cache,
    pub runs: &'a [Run<'a>],
    pub angles: Option<Angles>,
}

struct Projection<O: Ops> {
    weights: O::Linear,
    bias: Option<Tensor>,
}

impl<O: Ops> Projection<O> {
    fn apply(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        let product = ops.linear(x, &self.weights)?;
        Ok(match &self.bias {
            Some(bias) => product.broadcast_add(bias)?,
            None => product,
        })
    }
}

impl<O: Ops> Layer<O> {
    /// With `only`, just those rows go on once all keys and values are cached.
    pub fn forward(&self, pass: &mut Pass<O>, x: &Tensor, only: Option<&[u32]>) -> Result<Tensor> {
        let ops = pass.ops;
        self.frame.forward(pass, x, only, |part, x| self.projections[part as usize].apply(ops, x))
    }
}

impl Frame {
    fn forward<O: Ops>(
        &self,
        pass: &mut Pass<O>,
        x: &Tensor,
        only: Option<&[u32]>,
        mut project: impl FnMut(Part, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (ops, residual_scale) = (pass.ops, pass.config.scales.residual);
        let mut qkv = project(Part::Qkv, &ops.rms_norm(x, &self.attention_norm)?)?;
        if let Some(angles) = &pass.angles {
            qkv = ops.rotary(&qkv, pass.config.heads, angles, self.head_norm.as_ref())?;
        }
        let (mut x, mut attended) = (x.clone(), ops.attention(&qkv, pass.cache, self.attention, pass.runs)?);
        if let Some(rows) = only {
            if rows.is_empty() {
                return Ok(x.narrow(0, 0, 0)?);
            }
            let rows = Tensor::new(rows, ops.device())?;
            (x, attended) = (x.index_select(&rows, 0)?, attended.index_select(&rows, 0)?);
        }
        let x = ops.add_scaled(&x, &project(Part::AttentionOut, &attended)?, residual_scale)?;
        let hidden =
            ops.gated(&project(Part::GateUp, &ops.rms_norm(&x, &self.mlp_norm)?)?, Activation::Silu)?;
        ops.add_scaled(&x, &project(Part::Down, &hidden)?, residual_scale)
    }
}

pub struct Loader<'a, O> {
    pub ops: &'a O,
    pub config: &'a Config,
    pub weights: &'a Weights,
    pub quantization: Option<Quantization>,
}

impl<O: Ops> Loader<'_, O> {
    /// With a `calibration` batch, each linear part is loaded as that batch reaches it, and the
    /// batch's states move on through the layer.
    pub fn layer(&self, index: usize, calibration: Option<&mut (Pass<O>, Tensor)>) -> Result<Layer<O>> {
        let (frame, mut projections) = (self.frame(index)?, Vec::new());
        if let Some((pass, states)) = calibration {
            *states = frame.forward(pass, states, None, |part, x| {
                projections.push(self.projection(index, part, Some(x))?);
                projections[part as usize].apply(self.ops, x)
            })?;
        } else {
            for part in [Part::Qkv, Part::AttentionOut, Part::GateUp, Part::Down] {
                projections.push(self.projection(index, part, None)?);
            }
        }
        Ok(Layer { frame, projections })
    }

    fn frame(&self, index: usize) -> Result<Frame> {
        let Config { family, heads, hidden_size, .. } = *self.config;
        let norm = |name: &str, size| self.norm(&format!("model.layers.{index}.{name}"), size);
        let head_norm = || {
            let (query, key) = (norm("self_attn.q_norm", heads.size)?, norm("self_attn.k_norm", heads.size)?);
            let weight =
                Tensor::cat(&[query.weight.repeat(heads.query)?, key.weight.repeat(heads.key_value)?], 0)?;
            anyhow::Ok(Norm { weight, ..query })
        };
        Ok(Frame {
            attention: Attention {
                layer: index,
                scale: self.config.scales.attention,
                window: self.config.windows[index],
            },
            attention_norm: norm("input_layernorm", hidden_size)?,
            head_norm: family.head_norm.then(head_norm).transpose()?,
            mlp_norm: norm("post_attention_layernorm", hidden_size)?,
        })
    }

    /// The part's tensors, fused into one matrix.
    fn projection(&self, index: usize, part: Part, sample: Option<&Tensor>) -> Result<Projection<O>> {
        let Config { family, heads, hidden_size, mlp_size, qkv_bias, output_bias, mlp_bias, .. } =
            *self.config;
        let (queries, keys) = (heads.query_width(), heads.key_width());
        let (tensors, inputs, has_bias) = match part {
            Part::Qkv => (
                vec![("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)],
                hidden_size,
                qkv_bias,
            ),
            Part::AttentionOut => (vec![("self_attn.o_proj", hidden_size)], queries, output_bias),
            Part::GateUp => (
                family.mlp_in.iter().map(|&name| (name, 2 * mlp_size / family.mlp_in.len())).collect(),
                hidden_size,
                mlp_bias,
            ),
            Part::Down => (vec![(family.mlp_out, hidden_size)], mlp_size, mlp_bias),
        };
        let named = |kind: &str, rest: &[usize]| {
            Vec::from_iter(tensors.iter().map(|&(name, outputs)| {
                (format!("model.layers.{index}.{name}.{kind}"), [&[outputs], rest].concat())
            }))
        };
        let stack = self.weights.stack(&named("weight", &[inputs]))?;
        let calibrated = sample.map(|sample| Calibrated::new(&stack, sample)).transpose()?;
        let matrix = calibrated.as_ref().map_or(&stack as &dyn Matrix, |calibrated| calibrated);
        Ok(Projection {
            weights: self.ops.load_linear(matrix, self.quantization)?,
            bias: has_bias.then(|| self.vector(&named("bias", &[]))).transpose()?,
        })
    }

    /// The embeddings or the output layer. Their errors go straight into the logits, so they keep 8 bits.
    pub fn table(&self, name: &str) -> Result<O::Linear> {
        let stack = self
            .weights
            .stack(&[(format!("{name}.weight"), vec![self.config.vocab_size, self.config.hidden_size])])?;
        self.ops.load_linear(&stack, self.quantization.map(|_| Quantization::Q8))
    }

    pub fn norm(&self, name: &str, size: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.vector(&[(format!("{name}.weight"), vec![size])])?,
            epsilon: self.config.norm_epsilon,
        })
    }

    fn vector(&self, parts: &[(String, Vec<usize>)]) -> Result<Tensor> {
        Ok(self.weights.stack(parts)?.to_tensor(self.ops.device())?.flatten_all()?)
    }
}
