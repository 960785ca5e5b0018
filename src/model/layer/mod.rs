//! One layer of the decoder: a mixer and an MLP, each on a branch of the residual stream.
//!
//! The *mixer* is how a token learns of those before it. Each layer has its own, and each kind is one
//! file here and one variant of [`Mixer`].

mod attention;
mod branch;
mod builder;
mod embedding;
mod experts;
mod mlp;
mod pass;
mod recurrent;
mod router;

use anyhow::Result;
use candle_core::Tensor;

use self::attention::SelfAttention;
use self::branch::Branch;
use self::builder::Builder;
use self::embedding::EmbeddingGate;
pub use self::embedding::LayerEmbeddings;
use self::experts::Experts;
use self::mlp::Mlp;
pub use self::pass::Pass;
use self::recurrent::Recurrent;
use super::config::{Config, MixerConfig, MlpConfig};
use super::nn::{Loader, Projection, Shape};
use crate::ops::Ops;

pub struct Layer<O: Ops> {
    index: usize,
    mixing: Option<Mixing<O>>,
    mlp: Option<(Branch, FeedForward<O>)>,
    embedding_gate: Option<EmbeddingGate<O>>,
    /// Of the stream as it leaves the layer.
    scale: Option<f32>,
}

/// A mixer on its branch.
struct Mixing<O: Ops> {
    branch: Branch,
    mixer: Mixer<O>,
    /// From the mixer's width back to that of the residual stream.
    out_proj: Projection<O>,
}

enum Mixer<O: Ops> {
    Attention(SelfAttention<O>),
    Recurrent(Recurrent<O>),
}

enum FeedForward<O: Ops> {
    Dense(Mlp<O>),
    Experts(Box<Experts<O>>),
}

impl<O: Ops> Layer<O> {
    pub fn load(loader: &Loader<O>, config: &Config, index: usize) -> Result<Self> {
        let (builder, names) = (Builder::new(loader, config, index), config.names);
        let mlp = |MlpConfig { size, routing }| {
            let branch = Branch::load(&builder, names.mlp_norm, names.update_norms.map(|[_, name]| name))?;
            anyhow::Ok(match routing {
                Some(routing) => {
                    (branch, FeedForward::Experts(Box::new(Experts::load(&builder, size, routing)?)))
                }
                None => (branch, FeedForward::Dense(Mlp::load_dense(&builder, names.mlp, size)?)),
            })
        };
        let embedding_gate = config.layer_embedding_size.map(|size| EmbeddingGate::load(&builder, size));
        Ok(Self {
            index,
            mixing: Mixing::load(&builder, index)?,
            mlp: config.layers[index].mlp.map(mlp).transpose()?,
            embedding_gate: embedding_gate.transpose()?,
            scale: names.layer_scale.map(|name| builder.vector(name, 1)).transpose()?.map(|one| one[0]),
        })
    }

    /// With `only`, just those rows go on once the mixer has seen them all.
    pub fn forward(&self, pass: &mut Pass<O>, x: &Tensor, only: Option<&Tensor>) -> Result<Tensor> {
        let ops = pass.ops;
        let mixed = self.mixing.as_ref().map(|mixing| mixing.mix(pass, x, only)).transpose()?;
        if only.is_some_and(|rows| rows.elem_count() == 0) {
            return Ok(x.narrow(0, 0, 0)?);
        }
        let kept = |all: &Tensor| only.map_or_else(|| Ok(all.clone()), |rows| ops.select_rows(all, rows));
        let mut x = kept(x)?;
        if let Some((Mixing { branch, out_proj, .. }, mixed)) = self.mixing.as_ref().zip(mixed) {
            x = branch.join_projected(ops, &x, out_proj, &kept(&mixed)?)?;
        }
        if let Some((branch, mlp)) = &self.mlp {
            x = match mlp {
                FeedForward::Dense(mlp) => mlp.forward_on(branch, ops, &x)?,
                FeedForward::Experts(experts) => {
                    branch.join(ops, &x, &experts.forward(ops, &x, &branch.input(ops, &x)?)?)?
                }
            };
        }
        if let Some((gate, all)) = self.embedding_gate.as_ref().zip(pass.layer_embeddings.as_ref()) {
            x = gate.forward(ops, &x, &kept(&all.get_on_dim(1, self.index)?.contiguous()?)?)?;
        }
        Ok(match self.scale {
            Some(scale) => (x * f64::from(scale))?,
            None => x,
        })
    }
}

impl<O: Ops> Mixing<O> {
    /// Absent for a layer that is only an MLP.
    fn load(builder: &Builder<O>, index: usize) -> Result<Option<Self>> {
        let (config, names) = (builder.config, builder.config.names);
        let out =
            |name: &str, width, has_bias| Shape { has_bias, ..Shape::new(name, config.hidden_size, width) };
        let (mixer, out_proj) = match config.layers[index].mixer {
            MixerConfig::Attention(heads) => (
                Mixer::Attention(SelfAttention::load(builder, heads, index)?),
                out(names.attention_out, heads.query_width(), config.output_bias),
            ),
            MixerConfig::Recurrent(sizes) => (
                Mixer::Recurrent(Recurrent::load(builder, sizes, index)?),
                out(&format!("{}out_proj", names.recurrence), sizes.output_width(), sizes.has_bias()),
            ),
            MixerConfig::None => return Ok(None),
        };
        let branch = Branch::load(builder, names.mixer_norm, names.update_norms.map(|[name, _]| name))?;
        Ok(Some(Self { branch, mixer, out_proj: builder.projection(out_proj)? }))
    }

    /// What the mixer makes of the stream `x`, before the projection.
    fn mix(&self, pass: &mut Pass<O>, x: &Tensor, only: Option<&Tensor>) -> Result<Tensor> {
        match &self.mixer {
            Mixer::Attention(attention) => {
                let (input, norm) = self.branch.input_and_norm(pass.ops, x)?;
                attention.forward(pass, &input, norm, only)
            }
            Mixer::Recurrent(recurrent) => recurrent.forward(pass, &self.branch.input(pass.ops, x)?),
        }
    }
}
