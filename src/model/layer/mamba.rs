//! Mamba's mixer: a short convolution, and then a recurrence whose rates depend on the input.

use anyhow::Result;
use candle_core::Tensor;

use super::{Part, Pass, Plan, Project};
use crate::model::config::MambaSizes;
use crate::model::memory::State;
use crate::model::parts::Shape;
use crate::ops::{Ops, Scan};

pub struct Mamba {
    layer: usize,
    sizes: MambaSizes,
    /// Gives the channels, and then their gates.
    input: Part,
    /// Gives the steps at low rank, and then the selection.
    select: Part,
    widen_steps: Part,
    /// A row for each token that the convolution sees, oldest first.
    taps: Tensor,
    tap_bias: Option<Tensor>,
    rates: Tensor,
    skip: Tensor,
}

impl Mamba {
    pub(super) fn load(plan: &mut Plan<impl Ops>, sizes: MambaSizes, layer: usize) -> Result<Self> {
        let (MambaSizes { channels, state, taps, step_rank, .. }, config) = (sizes, plan.config);
        let input = Shape::new("mixer.in_proj", 2 * channels, config.hidden_size);
        let select = Shape::new("mixer.x_proj", step_rank + 2 * state, channels);
        let widen_steps = Shape::new("mixer.dt_proj", channels, step_rank);
        let mixer = plan.loader.under("mixer.");
        Ok(Self {
            layer,
            sizes,
            input: plan.part(Shape { has_bias: config.input_bias, ..input }),
            select: plan.part(Shape { keeps_floats: true, ..select }),
            widen_steps: plan.part(Shape { keeps_floats: true, has_bias: true, ..widen_steps }),
            taps: mixer.tensor("conv1d.weight", &[channels, 1, taps])?.squeeze(1)?.t()?.contiguous()?,
            tap_bias: sizes.convolution_bias.then(|| mixer.tensor("conv1d.bias", &[channels])).transpose()?,
            rates: mixer.tensor("A_log", &[channels, state])?.t()?.contiguous()?.exp()?.neg()?,
            skip: mixer.tensor("D", &[channels])?,
        })
    }

    pub(super) fn mix(&self, pass: &mut Pass<impl Ops>, x: &Tensor, project: Project) -> Result<Tensor> {
        let MambaSizes { channels, state, step_rank, .. } = self.sizes;
        let (ops, activation, input) = (pass.ops, pass.config.activation, project(self.input, x)?);
        let (mut convolved, mut recents, mut states, mut first_row) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for run in pass.runs {
            let State { recent, sums } = pass.memory.state(self.layer, run, self.sizes, ops.device())?;
            let rows = input.narrow(0, first_row, run.rows)?.narrow(1, 0, channels)?.contiguous()?;
            let seen = Tensor::cat(&[recent, rows], 0)?;
            convolved.push(self.convolve(&seen, run.rows)?);
            // A view would keep the whole chunk alive.
            recents.push(seen.narrow(0, run.rows, self.sizes.taps)?.force_contiguous()?);
            states.push((run.rows, sums));
            first_row += run.rows;
        }
        let x = ops.activate(&Tensor::cat(&convolved, 0)?, activation)?;
        let selected = project(self.select, &x)?;
        let scan = Scan {
            x: &x,
            steps: &project(self.widen_steps, &selected.narrow(1, 0, step_rank)?.contiguous()?)?,
            selection: &selected.narrow(1, step_rank, 2 * state)?.contiguous()?,
            rates: &self.rates,
            skip: &self.skip,
        };
        let scanned = ops.scan(&scan, &mut states)?;
        for (run, (recent, (_, sums))) in pass.runs.iter().zip(recents.into_iter().zip(states)) {
            pass.memory.set_state(self.layer, run, State { recent, sums });
        }
        let gates = input.narrow(1, channels, channels)?.contiguous()?;
        ops.gated(&Tensor::cat(&[gates, scanned], 1)?, activation)
    }

    /// The convolution at each of the last `rows` of `seen`. Plain products and sums, tap by tap,
    /// round alike in chunks of any size.
    fn convolve(&self, seen: &Tensor, rows: usize) -> Result<Tensor> {
        let term = |tap: usize| seen.narrow(0, tap + 1, rows)?.broadcast_mul(&self.taps.get(tap)?);
        let sum = (1..self.sizes.taps).try_fold(term(0)?, |sum, tap| sum + term(tap)?)?;
        Ok(match &self.tap_bias {
            Some(bias) => sum.broadcast_add(bias)?,
            None => sum,
        })
    }
}
