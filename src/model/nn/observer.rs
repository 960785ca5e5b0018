//! Quantizes projections to suit the inputs that they are seen to get.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use candle_core::Tensor;

use crate::model::weights::Stack;
use crate::ops::{Matrix, Ops, Precision, Quantization};

/// An expert that sees fewer rows than this is quantized as if it had seen none.
const SMALLEST_SAMPLE: usize = 16;

/// Collects the weights that its probes have quantized, by the name of their projection.
pub struct Observer<O: Ops> {
    quantized: Arc<Mutex<HashMap<String, O::Linear>>>,
}

/// Stands in for a projection's weights until its inputs are known.
pub(super) struct Probe<O: Ops> {
    observer: Observer<O>,
    name: String,
    matrix: Stack,
    quantization: Option<Quantization>,
}

impl<O: Ops> Observer<O> {
    pub fn new() -> Self {
        Self { quantized: Arc::default() }
    }

    pub(super) fn probe(&self, name: String, matrix: Stack, quantization: Option<Quantization>) -> Probe<O> {
        Probe { observer: Self { quantized: Arc::clone(&self.quantized) }, name, matrix, quantization }
    }

    /// Absent if no input reached that projection.
    pub(super) fn take(&self, name: &str) -> Option<O::Linear> {
        self.quantized().remove(name)
    }

    fn quantized(&self) -> MutexGuard<'_, HashMap<String, O::Linear>> {
        self.quantized.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<O: Ops> Probe<O> {
    /// Quantizes the matrix to suit `x`, and multiplies by the result. Later projections thus see the
    /// inputs that they will get in the quantized model.
    pub fn linear(&self, ops: &O, x: &Tensor) -> Result<Tensor> {
        let weights = if x.dim(0)? >= SMALLEST_SAMPLE {
            let (mut mean_squares, share) = (vec![0.0; x.dim(1)?], (x.dim(0)? as f32).recip());
            for row in x.to_vec2::<f32>()? {
                mean_squares.iter_mut().zip(row).for_each(|(mean, input)| *mean += share * input * input);
            }
            ops.load_linear(&Calibrated { matrix: &self.matrix, mean_squares }, self.quantization)?
        } else {
            ops.load_linear(&self.matrix, self.quantization)?
        };
        let product = ops.linear(x, &weights)?;
        self.observer.quantized().insert(self.name.clone(), weights);
        Ok(product)
    }
}

/// A matrix with the mean square of each of its inputs.
struct Calibrated<'a> {
    matrix: &'a dyn Matrix,
    mean_squares: Vec<f32>,
}

impl Matrix for Calibrated<'_> {
    fn precision(&self) -> Precision {
        self.matrix.precision()
    }

    fn shape(&self) -> (usize, usize) {
        self.matrix.shape()
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        self.matrix.read(rows, bytes)
    }

    fn mean_squares(&self) -> Option<&[f32]> {
        Some(&self.mean_squares)
    }
}
