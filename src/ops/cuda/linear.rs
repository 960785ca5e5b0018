//! Launches the kernels of `linear.cu`, and cuBLAS between them.

use anyhow::{Result, ensure};
use candle_core::DType::{BF16, F32};
use candle_core::Tensor;

use super::runtime::Argument::{self, Null, Tensor as At, Words};
use super::runtime::{Launch, Runtime};
use super::{Cuda, WARP};
use crate::ops::{Activation, Fusion, Nonlinearity};

/// The most rows of each kernel. Past the last, cuBLAS is as fast.
const KERNELS: [(usize, &str); 2] = [(8, "linear_8"), (16, "linear_16")];
/// These four are as in `linear.cu`.
const NO_GATE: u32 = u32::MAX;
const PANEL_ROWS: usize = 16;
const INPUTS_OF_WARP: usize = 256;
const MAX_WARPS: usize = 8;
/// The activations that `activate` in `linear.cu` has, in its order.
const GATE_KINDS: [Activation; 5] =
    [Activation::Silu, Activation::GeluTanh, Activation::Gelu, Activation::QuickGelu, Activation::Relu];
/// Inputs in one load of weights. The kernels load whole and aligned pieces only.
const LOAD: usize = 8;

impl<R: Runtime> Cuda<R> {
    pub(super) fn project(
        &self,
        x: &Tensor,
        weights: &Tensor,
        bias: Option<&Tensor>,
        fusion: Fusion,
    ) -> Result<Tensor> {
        let Fusion { norm, nonlinearity, residual } = fusion;
        let gate = nonlinearity.and_then(gate_kind);
        if gate.is_none() && nonlinearity.is_some() {
            let product = |x: &Tensor| self.project(x, weights, bias, Fusion { norm, ..Fusion::default() });
            return Fusion { norm: None, ..fusion }.around(self, x, None, product);
        }
        let ((rows, inputs), products) = (x.dims2()?, weights.dim(0)?);
        let outputs = if gate.is_some() { products / 2 } else { products };
        ensure!(
            weights.dims() == [products, inputs]
                && (gate.is_none() || products == 2 * outputs)
                && norm.is_none_or(|norm| norm.weight.dims() == [inputs])
                && bias.is_none_or(|bias| bias.dims() == [products])
                && residual.is_none_or(|(stream, _)| stream.dims() == [rows, outputs]),
            "a linear layer of {:?} does not fit {x:?}, or what is fused with it",
            weights.shape()
        );
        if rows == 0 {
            return self.floats(0, outputs);
        }
        let (epsilon, scale) =
            (norm.map_or(0.0, |norm| norm.epsilon), residual.map_or(0.0, |(_, scale)| scale));
        let layer = layer_words([rows, inputs, outputs], gate, [epsilon, scale])?;
        let is_aligned = |tensor: &Tensor| tensor.layout().start_offset().is_multiple_of(LOAD);
        let loads_whole = inputs.is_multiple_of(LOAD)
            && is_aligned(x)
            && is_aligned(weights)
            && norm.is_none_or(|norm| is_aligned(&norm.weight));
        let has_finish = bias.is_some() || gate.is_some() || residual.is_some();
        let [norm, bias, residual] =
            [norm.map(|norm| &norm.weight), bias, residual.map(|(stream, _)| stream)]
                .map(|floats| Argument::or_null(floats, F32));

        if loads_whole && let Some(&(_, kernel)) = KERNELS.iter().find(|&&(most, _)| rows <= most) {
            let out = self.floats(rows, outputs)?;
            let arguments =
                [At(x, F32), At(weights, BF16), At(&out, F32), norm, bias, residual, Words(&layer)];
            let warps = inputs.div_ceil(INPUTS_OF_WARP).min(MAX_WARPS);
            // No more blocks than run at once, so that each loads its inputs for many panels.
            let blocks =
                products.div_ceil(PANEL_ROWS).min(self.runtime.multiprocessors() * (MAX_WARPS / warps));
            let (grid, threads) = ([blocks, 1, 1], warps * WARP);
            // SAFETY: the shapes and the alignment were checked above.
            unsafe { self.runtime.launch(Launch { kernel, grid, threads, arguments: &arguments }) }?;
            return Ok(out);
        }

        let rounded = self.runtime.allocate((rows, inputs).into(), BF16)?;
        let arguments = [At(x, F32), At(&rounded, BF16), norm, Words(&layer)];
        // SAFETY: the shapes were checked above.
        unsafe { self.on_rows("prepare_inputs", (rows, inputs), &arguments) }?;
        let products = self.floats(rows, products)?;
        self.runtime.multiply(&rounded, weights, &products)?;
        if !has_finish {
            return Ok(products);
        }
        let out = self.floats(rows, outputs)?;
        let arguments = [At(&products, F32), At(&out, F32), bias, residual, Words(&layer)];
        // SAFETY: as above.
        unsafe { self.on_rows("finish_outputs", (rows, outputs), &arguments) }?;
        Ok(out)
    }

    /// [`Ops::gated`](crate::ops::Ops::gated), by the kernel that finishes a linear layer.
    pub(super) fn gate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let Some(kind) = gate_kind(Nonlinearity::Gated(activation)) else { return activation.gate(x) };
        let (rows, both) = x.dims2()?;
        ensure!(both.is_multiple_of(2));
        let out = self.floats(rows, both / 2)?;
        let layer = layer_words([rows, 0, both / 2], Some(kind), [0.0; 2])?;
        let arguments = [At(x, F32), At(&out, F32), Null, Null, Words(&layer)];
        // SAFETY: each row of `x` is two of `out`.
        unsafe { self.on_rows("finish_outputs", (rows, both / 2), &arguments) }?;
        Ok(out)
    }
}

/// The kernels' `Layer`.
fn layer_words(
    [rows, inputs, outputs]: [usize; 3],
    gate: Option<u32>,
    [epsilon, update_scale]: [f32; 2],
) -> Result<[u32; 6]> {
    let (rows, inputs, outputs) = (rows.try_into()?, inputs.try_into()?, outputs.try_into()?);
    Ok([rows, inputs, outputs, gate.unwrap_or(NO_GATE), epsilon.to_bits(), update_scale.to_bits()])
}

/// The number by which the kernels know it, if they do.
fn gate_kind(nonlinearity: Nonlinearity) -> Option<u32> {
    let Nonlinearity::Gated(activation) = nonlinearity else { return None };
    GATE_KINDS.iter().position(|&kind| kind == activation).map(|kind| kind as u32)
}
