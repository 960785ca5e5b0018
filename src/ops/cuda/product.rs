//! Matrix products, in the terms that cuBLAS takes.

use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

/// Matrices in bf16, whose rows each lie in one piece.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub tensor: &'a Tensor,
    pub rows: usize,
    /// In elements, from one row to the next and from one matrix to the next.
    pub row_stride: usize,
    pub matrix_stride: usize,
}

/// Each matrix of `x` times the transposed one of `weights`. Its sizes keep within its tensors.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub x: Operand<'a>,
    pub weights: Operand<'a>,
    /// Contiguous, in f32.
    pub out: &'a Tensor,
    pub matrices: usize,
    pub inputs: usize,
}

impl<'a> Product<'a> {
    /// Takes tensors of (matrix, row, column). The first two may be views.
    pub fn new(x: &'a Tensor, weights: &'a Tensor, out: &'a Tensor) -> Result<Self> {
        let (matrices, _, inputs) = x.dims3()?;
        let operand = |tensor: &'a Tensor| {
            let ((count, rows, columns), strides) = (tensor.dims3()?, tensor.stride());
            ensure!(
                tensor.dtype() == DType::BF16
                    && (count, columns) == (matrices, inputs)
                    && (strides[2] == 1 || inputs == 1)
                    && strides[1] >= inputs,
                "a product of {inputs} inputs in bf16 was given {tensor:?}"
            );
            Ok(Operand { tensor, rows, row_stride: strides[1], matrix_stride: strides[0] })
        };
        let (x, weights) = (operand(x)?, operand(weights)?);
        ensure!(
            out.dtype() == DType::F32
                && out.is_contiguous()
                && out.dims() == [matrices, x.rows, weights.rows],
            "a product does not fit {out:?}"
        );
        Ok(Self { x, weights, out, matrices, inputs })
    }
}
