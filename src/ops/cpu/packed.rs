//! Weight matrices repacked, at their stored width, into panels that a product reads in order.
//!
//! A panel holds the weights of a tile's width of outputs, ordered by input and then by output.
//! In bf16 the unit is the pair of weights for two consecutive inputs.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use bytemuck::Pod;
use half::{bf16, f16};

use super::memory::{Arena, Buffer};
use crate::ops::{Matrix, Precision, Workers};

/// Bytes read from the file at a time: few calls, and still within a core's cache.
const READ_BYTES: usize = 256 << 10;

pub struct Packed {
    pub(super) precision: Precision,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) panel_width: usize,
    pub(super) panels: Buffer,
}

impl Packed {
    pub(super) fn new(
        matrix: &dyn Matrix,
        panel_width: usize,
        arena: &mut Arena,
        workers: &Workers,
    ) -> Result<Self> {
        let (precision, (outputs, inputs)) = (matrix.precision(), matrix.shape());
        ensure!(
            inputs > 0 && inputs.is_multiple_of(2),
            "the tuned kernels need layers of even width, not {inputs}; use --kernels portable"
        );
        let row_bytes = inputs * precision.bytes();
        let mut panels = arena.allocate(outputs.next_multiple_of(panel_width) * row_bytes)?;
        let rows_per_read = (READ_BYTES / row_bytes).max(1).next_multiple_of(panel_width);
        let pieces = panels.as_mut_slice::<u8>().chunks_mut(rows_per_read * row_bytes);
        let outcome = Mutex::new(Ok(()));
        workers.for_each(pieces.zip((0..).step_by(rows_per_read)), |(piece, first)| {
            let rows = first..outputs.min(first + rows_per_read);
            let mut stored = vec![0u32; rows.len() * row_bytes / 4];
            let stored: &mut [u8] = bytemuck::cast_slice_mut(&mut stored);
            match matrix.read(rows, stored) {
                Ok(()) if precision == Precision::F16 => {
                    transpose::<u16>(stored, piece, row_bytes, panel_width)
                }
                Ok(()) => transpose::<u32>(stored, piece, row_bytes, panel_width),
                Err(error) => *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error),
            }
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)?;
        Ok(Self { precision, outputs, inputs, panel_width, panels })
    }

    /// Appends the weights of one output to `out`.
    pub(super) fn append_row(&self, output: usize, out: &mut Vec<f32>) {
        match self.precision {
            Precision::Bf16 => {
                out.extend(self.units::<[bf16; 2]>(output, self.inputs / 2).flatten().map(f32::from))
            }
            Precision::F16 => out.extend(self.units::<f16>(output, self.inputs).map(f32::from)),
            Precision::F32 => out.extend(self.units::<f32>(output, self.inputs)),
        }
    }

    fn units<T: Pod>(&self, output: usize, count: usize) -> impl Iterator<Item = T> {
        let (panel, column) = (output / self.panel_width, output % self.panel_width);
        let from_first = &self.panels.as_slice::<T>()[panel * self.panel_width * count + column..];
        from_first.iter().step_by(self.panel_width).take(count).copied()
    }
}

fn transpose<T: Pod>(rows: &[u8], panels: &mut [u8], row_bytes: usize, width: usize) {
    let units = row_bytes / size_of::<T>();
    let (rows, panels): (&[T], &mut [T]) = (bytemuck::cast_slice(rows), bytemuck::cast_slice_mut(panels));
    for (rows, panel) in rows.chunks(width * units).zip(panels.chunks_mut(width * units)) {
        for (column, row) in rows.chunks_exact(units).enumerate() {
            for (line, &unit) in panel.chunks_exact_mut(width).zip(row) {
                line[column] = unit;
            }
        }
    }
}
