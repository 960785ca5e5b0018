//! The activation functions, by their names in a `config.json`.

use anyhow::Result;
use candle_core::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    #[serde(alias = "swish")]
    Silu,
    #[serde(rename = "gelu_pytorch_tanh", alias = "gelu_new", alias = "gelu_fast")]
    GeluTanh,
    Gelu,
    QuickGelu,
    Relu,
}

impl Activation {
    pub const ALL: [Self; 5] = [Self::Silu, Self::GeluTanh, Self::Gelu, Self::QuickGelu, Self::Relu];

    /// Quick GELU is `x * sigmoid(QUICK_SLOPE * x)`.
    pub const QUICK_SLOPE: f32 = 1.702;

    /// The definition, in plain candle.
    pub(super) fn apply(self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Silu => x.silu()?,
            Self::GeluTanh => x.gelu()?,
            Self::Gelu => x.gelu_erf()?,
            Self::QuickGelu => (x * candle_nn::ops::sigmoid(&(x * f64::from(Self::QUICK_SLOPE))?)?)?,
            Self::Relu => x.relu()?,
        })
    }
}
