//! The small operations around a product, which a device may do in the same pass.

use anyhow::Result;
use candle_core::Tensor;

use super::{Activation, Norm, Ops};

/// In the order in which they apply. By default there are none.
#[derive(Clone, Copy, Default)]
pub struct Fusion<'a> {
    /// An RMS norm of the inputs.
    pub norm: Option<&'a Norm>,
    pub bias: Option<&'a Tensor>,
    /// See [`Ops::gated`].
    pub gate: Option<Activation>,
    /// What the result is added to, and the result's scale in that sum.
    pub residual: Option<(&'a Tensor, f32)>,
}

impl Fusion<'_> {
    /// Does them one at a time, around `product`.
    pub fn around(
        self,
        ops: &(impl Ops + ?Sized),
        x: &Tensor,
        product: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut y = match self.norm {
            Some(norm) => product(&ops.rms_norm(x, norm)?)?,
            None => product(x)?,
        };
        if let Some(bias) = self.bias {
            y = ops.add_scaled(&y, bias, 1.0)?;
        }
        if let Some(activation) = self.gate {
            y = ops.gated(&y, activation)?;
        }
        match self.residual {
            Some((stream, scale)) => ops.add_scaled(stream, &y, scale),
            None => Ok(y),
        }
    }
}
