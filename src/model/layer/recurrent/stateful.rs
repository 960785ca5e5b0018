//! What the recurrent mixers have in common: parts of the state, and a convolution.

use anyhow::Result;
use candle_core::Tensor;

use crate::model::config::Config;
use crate::model::layer::pass::Pass;
use crate::model::nn::Loader;
use crate::model::recurrence::Recurrence;
use crate::ops::{Activation, Columns, Convolution, Ops, RecurrentOp};

/// Where a mixer's tensors are in the checkpoint, and where its state is in a slot.
pub struct Place<'a, O: Ops> {
    pub loader: Loader<'a, O>,
    pub config: &'a Config,
    pub recurrence: Recurrence,
    pub first_part: usize,
}

impl<O: Ops> Place<'_, O> {
    pub fn convolution(&self, name: &str, has_bias: bool, activation: Option<Activation>) -> Result<Conv> {
        let (loader, (channels, taps)) = (self.loader.under(name), self.recurrence.convolution());
        Ok(Conv {
            part: StatePart(self.first_part),
            taps: loader.tensor(".weight", &[channels, 1, taps])?.squeeze(1)?.t()?.contiguous()?,
            bias: has_bias.then(|| loader.tensor(".bias", &[channels])).transpose()?,
            activation,
        })
    }

    /// The part that follows the convolution's.
    pub fn state(&self) -> StatePart {
        StatePart(self.first_part + 1)
    }

    /// The papers' A: how fast the state decays for each unit of the time step. All are negative.
    pub fn rates(&self, shape: &[usize]) -> Result<Tensor> {
        let logarithms = self.loader.tensor("A_log", shape)?;
        let rates = logarithms.flatten_all()?.to_vec1()?.into_iter().map(|logarithm| -libm::expf(logarithm));
        Ok(Tensor::from_iter(rates, logarithms.device())?.reshape(shape)?)
    }
}

/// The number of one part of a slot.
#[derive(Clone, Copy)]
pub struct StatePart(usize);

impl StatePart {
    pub fn recur<O: Ops>(self, pass: &mut Pass<O>, op: &RecurrentOp) -> Result<Tensor> {
        pass.ops.recur(op, pass.memory.states()?, self.0, pass.state_runs)
    }
}

/// See [`Convolution`].
pub struct Conv {
    part: StatePart,
    taps: Tensor,
    bias: Option<Tensor>,
    activation: Option<Activation>,
}

impl Conv {
    pub fn apply<O: Ops>(
        &self,
        pass: &mut Pass<O>,
        x: Columns,
        gates: Option<[Columns; 2]>,
    ) -> Result<Tensor> {
        let (taps, bias, activation) = (&self.taps, self.bias.as_ref(), self.activation);
        self.part.recur(pass, &RecurrentOp::Convolution(Convolution { x, taps, bias, activation, gates }))
    }
}
