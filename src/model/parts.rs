//! Linear layers and norms, and how they are loaded from a checkpoint.

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::calibration::Calibrated;
use super::weights::Weights;
use crate::ops::{Matrix, Norm, Ops, Quantization};

/// What a linear layer is made of.
#[derive(Default)]
pub struct Shape {
    /// The names and output widths of the tensors that are fused into it.
    pub tensors: Vec<(String, usize)>,
    pub inputs: usize,
    pub has_bias: bool,
    /// Whether it is stored with its inputs as rows.
    pub is_transposed: bool,
    /// For a convolution over whole square patches: their side. The inputs are their pixels, by channel.
    pub patch: Option<usize>,
    /// Whether it is too small and too sensitive to be worth quantizing.
    pub keeps_floats: bool,
}

impl Shape {
    /// One tensor, with no bias.
    pub fn new(name: &str, outputs: usize, inputs: usize) -> Self {
        Self { tensors: vec![(name.to_owned(), outputs)], inputs, ..Self::default() }
    }
}

pub struct Projection<O: Ops> {
    weights: O::Linear,
    bias: Option<Tensor>,
}

impl<O: Ops> Projection<O> {
    pub fn apply(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        let product = ops.linear(x, &self.weights)?;
        Ok(match &self.bias {
            Some(bias) => ops.add_scaled(&product, bias, 1.0)?,
            None => product,
        })
    }
}

#[derive(Clone, Copy)]
pub enum NormKind {
    Rms,
    /// Its weights are stored less 1.
    RmsAroundOne,
    Layer,
    /// Layer norm with no weights or bias.
    BareLayer,
}

pub struct Normalization {
    pub norm: Norm,
    /// Only a layer norm has one.
    bias: Option<Tensor>,
}

impl Normalization {
    pub fn apply(&self, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
        match &self.bias {
            Some(bias) => ops.layer_norm(x, &self.norm, bias),
            None => ops.rms_norm(x, &self.norm),
        }
    }

    /// The same, with its result multiplied by `scale`.
    pub fn scaled(self, scale: f32) -> Result<Self> {
        let scaled = |tensor: Tensor| tensor * f64::from(scale);
        let norm = Norm { weight: scaled(self.norm.weight)?, ..self.norm };
        Ok(Self { norm, bias: self.bias.map(scaled).transpose()? })
    }
}

pub struct Loader<'a, O> {
    pub ops: &'a O,
    pub weights: &'a Weights,
    pub quantization: Option<Quantization>,
    /// What comes before every name.
    pub prefix: String,
}

impl<O: Ops> Loader<'_, O> {
    /// A loader for the names that follow `more`.
    pub fn under(&self, more: &str) -> Self {
        Self { prefix: format!("{}{more}", self.prefix), ..*self }
    }

    /// A `sample` of its inputs makes 4-bit weights more exact.
    pub fn projection(&self, shape: &Shape, sample: Option<&Tensor>) -> Result<Projection<O>> {
        let named = |kind: &str, rest: &[usize]| {
            Vec::from_iter(shape.tensors.iter().map(|(name, outputs)| {
                (format!("{}{name}.{kind}", self.prefix), [&[*outputs], rest].concat())
            }))
        };
        let stack = if shape.is_transposed { Weights::stack_transposed } else { Weights::stack };
        let inputs =
            shape.patch.map_or(vec![shape.inputs], |side| vec![shape.inputs / (side * side), side, side]);
        let stack = stack(self.weights, &named("weight", &inputs))?;
        let calibrated = sample.map(|sample| Calibrated::new(&stack, sample)).transpose()?;
        let matrix = calibrated.as_ref().map_or(&stack as &dyn Matrix, |calibrated| calibrated);
        Ok(Projection {
            weights: self.ops.load_linear(matrix, self.quantization.filter(|_| !shape.keeps_floats))?,
            bias: shape.has_bias.then(|| self.floats(&named("bias", &[]))).transpose()?,
        })
    }

    /// Embeddings or an output layer. Their errors go straight into the logits, so they keep 8 bits.
    pub fn table(&self, name: &str, rows: usize, width: usize) -> Result<O::Linear> {
        let stack = self.weights.stack(&[(format!("{}{name}.weight", self.prefix), vec![rows, width])])?;
        self.ops.load_linear(&stack, self.quantization.map(|_| Quantization::Q8))
    }

    pub fn norm(&self, name: &str, size: usize, kind: NormKind, epsilon: f32) -> Result<Normalization> {
        let vector = |ending: &str| self.tensor(&format!("{name}.{ending}"), &[size]);
        let zeros = || Tensor::zeros(size, DType::F32, self.ops.device());
        let (weight, bias) = match kind {
            NormKind::Rms => (vector("weight")?, None),
            NormKind::RmsAroundOne => ((vector("weight")? + 1.0)?, None),
            NormKind::Layer => (vector("weight")?, Some(vector("bias")?)),
            NormKind::BareLayer => ((zeros()? + 1.0)?, Some(zeros()?)),
        };
        Ok(Normalization { norm: Norm { weight, epsilon }, bias })
    }

    /// A whole tensor in f32. Here the name includes its ending.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(self.floats(&[(format!("{}{name}", self.prefix), shape.to_vec())])?.reshape(shape)?)
    }

    fn floats(&self, parts: &[(String, Vec<usize>)]) -> Result<Tensor> {
        Ok(self.weights.stack(parts)?.to_tensor(self.ops.device())?.flatten_all()?)
    }
}
