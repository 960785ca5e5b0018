//! RMS norm and layer norm, with their weights.

use anyhow::Result;
use candle_core::Tensor;

use crate::ops::{Norm, Ops};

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
    pub(super) bias: Option<Tensor>,
}

impl Normalization {
    pub fn apply(&self, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
        match &self.bias {
            Some(bias) => ops.layer_norm(x, &self.norm, bias),
            None => ops.rms_norm(x, &self.norm),
        }
    }

    /// Absent for a layer norm.
    pub fn as_rms(&self) -> Option<&Norm> {
        self.bias.is_none().then_some(&self.norm)
    }

    /// The same, with its result multiplied by `scale`.
    pub fn scaled(self, scale: f32) -> Result<Self> {
        let scaled = |tensor: Tensor| tensor * f64::from(scale);
        let norm = Norm { weight: scaled(self.norm.weight)?, ..self.norm };
        Ok(Self { norm, bias: self.bias.map(scaled).transpose()? })
    }
}

/// `x` after the norm, if there is one.
pub fn normalized(norm: &Option<Normalization>, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
    norm.as_ref().map_or_else(|| Ok(x.clone()), |norm| norm.apply(ops, x))
}
