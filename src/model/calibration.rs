//! How much each input of a layer matters, so that 4-bit weights can be most exact where it counts.

use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

use crate::ops::{Matrix, Precision};

/// Read by the model as it loads, one layer after another. What counts is which channels run hot,
/// and that barely depends on the subject.
pub const TEXT: &str = "The ferry left at 6:45, twenty minutes late, and by noon we could see the island. \
    \"Why is the water so green here?\" asked Maya. Her uncle explained that sunlight, scattered by tiny algae, \
    changes colour with depth.\n\ndef total(prices):\n    return sum(p * 1.2 for p in prices if p > 0)\n\n\
    In 1987 the council voted to rebuild the harbour; however, the work wasn't finished until a decade later. \
    Merci beaucoup, and please let me know what you think!";

/// A matrix with the mean square of each of its inputs.
pub struct Calibrated<'a> {
    matrix: &'a dyn Matrix,
    mean_squares: Vec<f32>,
}

impl<'a> Calibrated<'a> {
    pub fn new(matrix: &'a dyn Matrix, inputs: &Tensor) -> Result<Self> {
        Ok(Self { matrix, mean_squares: inputs.sqr()?.mean(0)?.to_vec1()? })
    }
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
