//! Mamba's recurrence.

use anyhow::Result;
use candle_core::Tensor;

/// For each row in turn, with `step = softplus(steps)` and `selection = [B, C]`:
///
/// ```text
/// state[n] = exp(step * rates[n]) * state[n] + B[n] * step * x
/// output = skip * x + the sum of C[n] * state[n]
/// ```
pub struct Scan<'a> {
    /// These two have a row of channels for each token.
    pub x: &'a Tensor,
    pub steps: &'a Tensor,
    pub selection: &'a Tensor,
    /// Shaped like a state: a row of channels for each `n`.
    pub rates: &'a Tensor,
    pub skip: &'a Tensor,
}

impl Scan<'_> {
    /// The definition, in plain candle.
    pub(super) fn apply(&self, sequences: &mut [(usize, Tensor)]) -> Result<Tensor> {
        let steps = (self.steps.relu()? + (self.steps.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let mut outputs = Vec::new();
        for (rows, state) in sequences {
            for row in outputs.len()..outputs.len() + *rows {
                let (x, step) = (self.x.get(row)?, steps.get(row)?);
                let selection = self.selection.get(row)?.reshape((2, (), 1))?;
                let kept = (self.rates.broadcast_mul(&step)?.exp()? * &*state)?;
                *state = (kept + selection.get(0)?.broadcast_mul(&(step * &x)?)?)?;
                outputs.push((state.broadcast_mul(&selection.get(1)?)?.sum(0)? + (x * self.skip)?)?);
            }
        }
        Ok(Tensor::stack(&outputs, 0)?)
    }
}
