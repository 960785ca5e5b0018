//! One layer of the decoder: a mixer and an MLP, each on a branch of the residual stream.

mod attention;
mod mamba;
mod mlp;

use anyhow::Result;
use candle_core::Tensor;

use self::attention::SelfAttention;
use self::mamba::Mamba;
use self::mlp::Mlp;
use super::config::{Config, Mixer};
use super::memory::Memory;
use super::parts::{Loader, Normalization, Projection, Shape};
use crate::ops::{Angles, Ops, Run};

/// An expert that saw fewer rows of the calibration text than this is quantized without it.
const SMALLEST_SAMPLE: usize = 16;

pub struct Layer<O: Ops> {
    frame: Frame,
    /// One for each [`Part`].
    projections: Vec<Projection<O>>,
}

/// One batch on its way through the layers.
pub struct Pass<'a, O: Ops> {
    pub ops: &'a O,
    pub config: &'a Config,
    pub memory: &'a mut Memory<O>,
    pub runs: &'a [Run<'a>],
    /// For each of the model's RoPEs.
    pub angles: Vec<Angles>,
}

/// All of a layer but its linear parts, which calibration loads only as its batch reaches them.
struct Frame {
    mixer: (Branch, Mixing),
    mixer_out: Part,
    mlp: Option<(Branch, Mlp)>,
}

enum Mixing {
    Attention(SelfAttention),
    Mamba(Mamba),
}

/// The number of a linear part within its layer.
#[derive(Clone, Copy)]
struct Part(usize);

/// Runs a linear part.
type Project<'a> = &'a mut dyn FnMut(Part, &Tensor) -> Result<Tensor>;

/// Loads a frame, and lists the linear parts that it asks for.
struct Plan<'a, O> {
    loader: Loader<'a, O>,
    config: &'a Config,
    shapes: Vec<Shape>,
}

/// The norms around a branch: of its input, of its update to the stream, and of the sum.
struct Branch {
    input: Option<Normalization>,
    update: Option<Normalization>,
    sum: Option<Normalization>,
}

impl<O: Ops> Layer<O> {
    /// With a `calibration` batch, that batch's states move on through the layer.
    pub fn load(
        loader: &Loader<O>,
        config: &Config,
        index: usize,
        calibration: Option<&mut (Pass<O>, Tensor)>,
    ) -> Result<Self> {
        let loader = loader.under(&format!("{}.{index}.", config.family.names.layers));
        let mut plan = Plan { loader, config, shapes: Vec::new() };
        let frame = Frame::load(&mut plan, index)?;
        let Plan { loader, shapes, .. } = plan;
        let mut calibrated = Vec::from_iter(shapes.iter().map(|_| None));
        if let Some((pass, states)) = calibration {
            *states = frame.forward(pass, states, None, &mut |Part(part), x| {
                let projection =
                    loader.projection(&shapes[part], (x.dim(0)? >= SMALLEST_SAMPLE).then_some(x))?;
                calibrated[part].insert(projection).apply(loader.ops, x)
            })?;
        }
        let projections = (calibrated.into_iter().zip(&shapes))
            .map(|(loaded, shape)| loaded.map_or_else(|| loader.projection(shape, None), Ok));
        Ok(Self { frame, projections: projections.collect::<Result<_>>()? })
    }

    /// With `only`, just those rows go on once the mixer has seen them all.
    pub fn forward(&self, pass: &mut Pass<O>, x: &Tensor, only: Option<&Tensor>) -> Result<Tensor> {
        let ops = pass.ops;
        self.frame.forward(pass, x, only, &mut |Part(part), x| self.projections[part].apply(ops, x))
    }
}

impl Frame {
    fn load(plan: &mut Plan<impl Ops>, index: usize) -> Result<Self> {
        let (config, names) = (plan.config, &plan.config.family.names);
        let [after_mixer, after_mlp] = names.update_norms.map_or([None; 2], |names| names.map(Some));
        let branch = plan.branch(names.mixer_norm, after_mixer)?;
        let (mixing, width) = match config.mixer {
            Mixer::Attention(heads) => {
                (Mixing::Attention(SelfAttention::load(plan, heads, index)?), heads.query_width())
            }
            Mixer::Mamba(sizes) => (Mixing::Mamba(Mamba::load(plan, sizes, index)?), sizes.channels),
        };
        let out = Shape::new(names.mixer_out, config.hidden_size, width);
        Ok(Self {
            mixer: (branch, mixing),
            mixer_out: plan.part(Shape { has_bias: config.output_bias, ..out }),
            mlp: match config.layers[index].mlp {
                Some(mlp) => Some((plan.branch(names.mlp_norm, after_mlp)?, Mlp::plan(plan, mlp))),
                None => None,
            },
        })
    }

    fn forward<O: Ops>(
        &self,
        pass: &mut Pass<O>,
        x: &Tensor,
        only: Option<&Tensor>,
        project: Project,
    ) -> Result<Tensor> {
        let (branch, mixing) = &self.mixer;
        let input = normalized(&branch.input, pass.ops, x)?;
        let (mut x, mut mixed) = match mixing {
            Mixing::Attention(attention) => (x.clone(), attention.mix(pass, &input, project)?),
            Mixing::Mamba(mamba) => (x.clone(), mamba.mix(pass, &input, project)?),
        };
        if let Some(rows) = only {
            if rows.elem_count() == 0 {
                return Ok(x.narrow(0, 0, 0)?);
            }
            (x, mixed) = (pass.ops.select_rows(&x, rows)?, pass.ops.select_rows(&mixed, rows)?);
        }
        let x = branch.join(pass, &x, &project(self.mixer_out, &mixed)?)?;
        let Some((branch, mlp)) = &self.mlp else { return Ok(x) };
        branch.join(pass, &x, &mlp.apply(pass, &normalized(&branch.input, pass.ops, &x)?, project)?)
    }
}

impl Branch {
    fn join(&self, pass: &Pass<impl Ops>, x: &Tensor, update: &Tensor) -> Result<Tensor> {
        let update = normalized(&self.update, pass.ops, update)?;
        normalized(&self.sum, pass.ops, &pass.ops.add_scaled(x, &update, pass.config.scales.residual)?)
    }
}

pub fn normalized(norm: &Option<Normalization>, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
    norm.as_ref().map_or_else(|| Ok(x.clone()), |norm| norm.apply(ops, x))
}

impl<O: Ops> Plan<'_, O> {
    fn part(&mut self, shape: Shape) -> Part {
        self.shapes.push(Shape { is_transposed: self.config.family.names.is_transposed, ..shape });
        Part(self.shapes.len() - 1)
    }

    fn norm(&self, name: &str, size: usize) -> Result<Normalization> {
        self.loader.norm(name, size, self.config.norm, self.config.norm_epsilon)
    }

    fn branch(&self, norm: &str, update_norm: Option<&str>) -> Result<Branch> {
        let norm = Some(self.norm(norm, self.config.hidden_size)?);
        let (input, sum) = if self.config.normalizes_sums { (None, norm) } else { (norm, None) };
        let update = update_norm.map(|name| self.norm(name, self.config.hidden_size)).transpose()?;
        Ok(Branch { input, update, sum })
    }
}
