//! Weight matrices repacked into panels that a product reads in order.
//!
//! A panel holds the weights of a tile's width of outputs, ordered by input and then by output.
//! In bf16 the unit is the pair of weights for two consecutive inputs; for integers, see [`Layout`].

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use bytemuck::Pod;
use half::{bf16, f16};

use super::kernels::Kernels;
use super::memory::{Arena, Buffer};
use super::quantize::importance;
use super::quantized::Layout;
use crate::ops::{Matrix, Precision, Quantization, Workers};

/// Bytes read from the file at a time: few calls, and still within a core's cache.
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// As stored in the file.
    Floats(Precision),
    Integers(Quantization),
}

impl Format {
    /// The fewest inputs that a product can stop after, and their bytes for each output.
    #[inline(always)]
    pub fn step(self) -> (usize, usize) {
        match self {
            Self::Floats(precision) => (2, 2 * precision.bytes()),
            Self::Integers(quantization) => {
                (Layout::of(quantization).block, Layout::of(quantization).bytes())
            }
        }
    }
}

pub struct Packed {
    pub(super) format: Format,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) panel_width: usize,
    pub(super) panels: Buffer,
}

impl Packed {
    /// A matrix whose width is not a whole number of blocks stays in floats.
    pub(super) fn new(
        matrix: &dyn Matrix,
        quantization: Option<Quantization>,
        kernels: &dyn Kernels,
        arena: &mut Arena,
        workers: &Workers,
    ) -> Result<Self> {
        let (precision, (outputs, inputs), panel_width) =
            (matrix.precision(), matrix.shape(), kernels.panel_width());
        ensure!(
            inputs > 0 && inputs.is_multiple_of(2),
            "the tuned kernels need layers of even width, not {inputs}; use --kernels portable"
        );
        let integers =
            quantization.map(Format::Integers).filter(|format| inputs.is_multiple_of(format.step().0));
        let format = integers.unwrap_or(Format::Floats(precision));
        let (row_bytes, packed_row_bytes) =
            (inputs * precision.bytes(), inputs / format.step().0 * format.step().1);
        let mut panels = arena.allocate(outputs.next_multiple_of(panel_width) * packed_row_bytes)?;

        let importance = importance(matrix.mean_squares(), inputs);
        let pack = |rows: &[u8], panel: &mut [u8]| match format {
            Format::Floats(Precision::F16) => transpose::<u16>(rows, panel, row_bytes, panel_width),
            Format::Floats(_) => transpose::<u32>(rows, panel, row_bytes, panel_width),
            Format::Integers(quantization) => {
                let mut floats = vec![0.0f32; inputs * panel_width];
                transpose::<u32>(
                    bytemuck::cast_slice(&precision.widen(rows)),
                    bytemuck::cast_slice_mut(&mut floats),
                    4 * inputs,
                    panel_width,
                );

                kernels.quantize_panel(quantization, &floats, &importance, panel);
            }
        };
        let rows_per_read = (READ_BYTES / row_bytes).max(1).next_multiple_of(panel_width);
        let pieces = panels.as_mut_slice::<u8>().chunks_mut(rows_per_read * packed_row_bytes);
        let outcome = Mutex::new(Ok(()));
        workers.for_each(pieces.zip((0..).step_by(rows_per_read)), |(piece, first)| {
            let rows = first..outputs.min(first + rows_per_read);
            let mut stored = vec![0u32; rows.len() * row_bytes / 4];
            let stored: &mut [u8] = bytemuck::cast_slice_mut(&mut stored);
            if let Err(error) = matrix.read(rows, stored) {
                *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            }
            let panels = piece.chunks_mut(panel_width * packed_row_bytes);
            stored.chunks(panel_width * row_bytes).zip(panels).for_each(|(rows, panel)| pack(rows, panel));
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)?;
        Ok(Self { format, outputs, inputs, panel_width, panels })
    }

    pub(super) fn panel(&self, index: usize) -> &[u8] {
        let (inputs, bytes) = self.format.step();
        let len = self.inputs / inputs * bytes * self.panel_width;
        &self.panels.as_slice()[index * len..][..len]
    }

    /// Appends the weights of one output to `out`.
    pub(super) fn append_row(&self, output: usize, out: &mut Vec<f32>) {
        fn units<T: Pod>(panel: &[u8], width: usize, column: usize) -> impl Iterator<Item = T> {
            bytemuck::cast_slice(panel)[column..].iter().step_by(width).copied()
        }
        let width = self.panel_width;
        let (panel, column) = (self.panel(output / width), output % width);
        match self.format {
            Format::Floats(Precision::Bf16) => {
                out.extend(units::<[bf16; 2]>(panel, width, column).flatten().map(f32::from))
            }
            Format::Floats(Precision::F16) => out.extend(units::<f16>(panel, width, column).map(f32::from)),
            Format::Floats(Precision::F32) => out.extend(units::<f32>(panel, width, column)),
            Format::Integers(quantization) => {
                let layout = Layout::of(quantization);
                out.extend(
                    panel
                        .chunks_exact(layout.bytes() * width)
                        .flat_map(|block| layout.weights(block, width, column)),
                );
            }
        }
    }
}

fn transpose<T: Pod>(rows: &[u8], panel: &mut [u8], row_bytes: usize, width: usize) {
    let (rows, panel): (&[T], &mut [T]) = (bytemuck::cast_slice(rows), bytemuck::cast_slice_mut(panel));
    for (column, row) in rows.chunks_exact(row_bytes / size_of::<T>()).enumerate() {
        for (line, &unit) in panel.chunks_exact_mut(width).zip(row) {
            line[column] = unit;
        }
    }
}
