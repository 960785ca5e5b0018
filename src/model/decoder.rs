//! The one forward pass, for every family and every implementation of the operations.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::config::Config;
use super::rope::Frequencies;
use super::weights::Weights;
use super::{BlockId, Input, Model, ModelInfo, Span};
use crate::ops::{Attention, Matrix, Norm, Ops, Quantization, Run};

pub struct Decoder<O: Ops> {
    ops: O,
    config: Config,
    info: ModelInfo,
    embeddings: O::Linear,
    layers: Vec<Layer<O>>,
    final_norm: Norm,
    /// Absent when the embeddings serve.
    output: Option<O::Linear>,
    frequencies: Option<Frequencies>,
    cache: O::Cache,
    /// The final states of the latest batch's rows that want logits.
    states: Option<Tensor>,
}

struct Layer<O: Ops> {
    attention: Attention,
    attention_norm: Norm,
    qkv: Projection<O>,
    head_norm: Option<Norm>,
    attention_out: Projection<O>,
    mlp_norm: Norm,
    gate_up: Projection<O>,
    down: Projection<O>,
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

impl<O: Ops> Decoder<O> {
    pub fn load(
        ops: O,
        config: Config,
        weights: &Weights,
        quantization: Option<Quantization>,
        info: ModelInfo,
    ) -> Result<Self> {
        let loader = Loader { ops: &ops, config: &config, weights, quantization };
        // An error in these tables goes straight into the logits.
        let precise = Loader { quantization: quantization.map(|_| Quantization::Q8), ..loader };
        let table =
            |name| Ok(precise.projection(&[(name, config.vocab_size)], config.hidden_size, false)?.weights);
        let is_tied = config.tied_embeddings.unwrap_or(!weights.has("lm_head.weight"));
        let final_norm = loader.norm("model.norm", config.hidden_size)?;
        Ok(Self {
            embeddings: table("model.embed_tokens".to_owned())?,
            layers: (0..config.layers()).map(|index| loader.layer(index)).collect::<Result<_>>()?,
            // Scaling this norm scales the logits, without a pass over them.
            final_norm: Norm { weight: (final_norm.weight * f64::from(config.scales.logits))?, ..final_norm },
            output: (!is_tied).then(|| -> Result<_> { table("lm_head".to_owned()) }).transpose()?,
            frequencies: config.rope.as_ref().map(|rope| rope.frequencies(info.context_len)).transpose()?,
            cache: ops.new_cache(config.heads, config.layers(), info.blocks)?,
            states: None,
            ops,
            config,
            info,
        })
    }

    fn embed(&self, batch: &[Span]) -> Result<Tensor> {
        let inputs = || batch.iter().flat_map(|span| &span.rows).map(|row| row.input);
        let tokens: Vec<_> =
            inputs().map(|input| if let Input::Token(token) = input { token } else { 0 }).collect();
        let x = self.ops.lookup(&self.embeddings, &tokens)?;
        for (row, input) in inputs().enumerate() {
            if let Input::Embedding(values) = input {
                x.slice_set(&Tensor::from_slice(values, (1, values.len()), x.device())?, 0, row)?;
            }
        }
        Ok((x * f64::from(self.config.scales.embedding))?)
    }
}

impl<O: Ops> Model for Decoder<O> {
    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn forward(&mut self, batch: &[Span]) -> Result<()> {
        self.states = None;
        let mut x = self.embed(batch)?;
        let (ops, residual_scale) = (&self.ops, self.config.scales.residual);
        let runs: Vec<_> = batch
            .iter()
            .map(|span| Run { start: span.start, rows: span.rows.len(), blocks: span.blocks })
            .collect();
        let positions = runs.iter().flat_map(Run::positions);
        let angles = self
            .frequencies
            .as_ref()
            .map(|frequencies| frequencies.angles(positions, ops.device()))
            .transpose()?;
        let rows = batch.iter().flat_map(|span| &span.rows);
        let wanted: Vec<u32> =
            rows.zip(0..).filter_map(|(row, index)| row.wants_logits.then_some(index)).collect();

        for (index, layer) in self.layers.iter().enumerate() {
            let mut qkv = layer.qkv.apply(ops, &ops.rms_norm(&x, &layer.attention_norm)?)?;
            if let Some(angles) = &angles {
                qkv = ops.rotary(&qkv, self.config.heads, angles, layer.head_norm.as_ref())?;
            }
            let mut attended = ops.attention(&qkv, &mut self.cache, layer.attention, &runs)?;
            // Once the last keys are cached, only rows that want logits have work left.
            if index + 1 == self.layers.len() {
                if wanted.is_empty() {
                    return Ok(());
                }
                let wanted = Tensor::new(wanted.as_slice(), ops.device())?;
                (x, attended) = (x.index_select(&wanted, 0)?, attended.index_select(&wanted, 0)?);
            }
            x = ops.add_scaled(&x, &layer.attention_out.apply(ops, &attended)?, residual_scale)?;
            let hidden = ops.gated(&layer.gate_up.apply(ops, &ops.rms_norm(&x, &layer.mlp_norm)?)?)?;
            x = ops.add_scaled(&x, &layer.down.apply(ops, &hidden)?, residual_scale)?;
        }
        self.states = Some(ops.rms_norm(&x, &self.final_norm)?);
        Ok(())
    }

    fn logits(&mut self, first: usize, out: &mut [f32]) -> Result<()> {
        let states = self.states.as_ref().context("no row of the batch wanted logits")?;
        let states = states.narrow(0, first, out.len() / self.info.vocab_size)?;
        self.ops.linear_to_host(&states, self.output.as_ref().unwrap_or(&self.embeddings), out)
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.ops.copy_block(&mut self.cache, from, to)
    }
}

struct Loader<'a, O> {
    ops: &'a O,
    config: &'a Config,
    weights: &'a Weights,
    quantization: Option<Quantization>,
}

impl<O: Ops> Loader<'_, O> {
    fn layer(&self, index: usize) -> Result<Layer<O>> {
        let Config { family, heads, hidden_size, mlp_size, .. } = *self.config;
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let qkv = [("q", heads.query_width()), ("k", heads.key_width()), ("v", heads.key_width())]
            .map(|(part, outputs)| (name(&format!("self_attn.{part}_proj")), outputs));
        let gate_up: Vec<_> =
            family.mlp_in.iter().map(|part| (name(part), 2 * mlp_size / family.mlp_in.len())).collect();
        let head_norm = || {
            let query = self.norm(&name("self_attn.q_norm"), heads.size)?;
            let key = self.norm(&name("self_attn.k_norm"), heads.size)?;
            let weight =
                Tensor::cat(&[query.weight.repeat(heads.query)?, key.weight.repeat(heads.key_value)?], 0)?;
            anyhow::Ok(Norm { weight, ..query })
        };
        Ok(Layer {
            attention: Attention {
                layer: index,
                scale: self.config.scales.attention,
                window: self.config.windows[index],
            },
            attention_norm: self.norm(&name("input_layernorm"), hidden_size)?,
            qkv: self.projection(&qkv, hidden_size, self.config.qkv_bias)?,
            head_norm: family.head_norm.then(head_norm).transpose()?,
            attention_out: self.projection(
                &[(name("self_attn.o_proj"), hidden_size)],
                heads.query_width(),
                self.config.output_bias,
            )?,
            mlp_norm: self.norm(&name("post_attention_layernorm"), hidden_size)?,
            gate_up: self.projection(&gate_up, hidden_size, self.config.mlp_bias)?,
            down: self.projection(&[(name(family.mlp_out), hidden_size)], mlp_size, self.config.mlp_bias)?,
        })
    }

    /// Linear layers of these names and output sizes, fused into one.
    fn projection(&self, parts: &[(String, usize)], inputs: usize, has_bias: bool) -> Result<Projection<O>> {
        let matrices: Vec<_> =
            parts.iter().map(|(name, outputs)| (format!("{name}.weight"), vec![*outputs, inputs])).collect();
        let biases: Vec<_> =
            parts.iter().map(|(name, outputs)| (format!("{name}.bias"), vec![*outputs])).collect();
        Ok(Projection {
            weights: self.ops.load_linear(&self.weights.stack(&matrices)?, self.quantization)?,
            bias: has_bias.then(|| self.vector(&biases)).transpose()?,
        })
    }

    fn norm(&self, name: &str, size: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.vector(&[(format!("{name}.weight"), vec![size])])?,
            epsilon: self.config.norm_epsilon,
        })
    }

    fn vector(&self, parts: &[(String, Vec<usize>)]) -> Result<Tensor> {
        Ok(self.weights.stack(parts)?.to_tensor(self.ops.device())?.flatten_all()?)
    }
}
