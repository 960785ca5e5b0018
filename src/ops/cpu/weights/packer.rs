//! Chooses a matrix's format, and repacks it into panels as it is read from its file.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use bytemuck::Pod;

use super::float_rows::FloatRows;
use super::ggml;
use super::layout::Layout;
use super::packed::{Format, Packed, Panels};
use super::quantize::importance;
use crate::ops::cpu::kernels::Kernels;
use crate::ops::cpu::memory::Arena;
use crate::ops::cpu::tile::int16;
use crate::ops::{Matrix, Precision, Quantization, Workers, with_aligned};

/// Bytes read from the file at a time: few calls, and still within a core's cache.
const READ_BYTES: usize = 256 << 10;

/// What a matrix is packed with.
pub struct Packer<'a> {
    pub kernels: &'a dyn Kernels,
    pub arena: &'a mut Arena,
    pub workers: &'a Workers,
}

impl Packer<'_> {
    pub fn pack(&mut self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Packed> {
        let (outputs, inputs) = matrix.shape();
        ensure!(
            inputs > 0 && inputs.is_multiple_of(2),
            "the tuned kernels need layers of even width, not {inputs}; use --kernels portable"
        );
        let sections = match matrix.split_by_type().filter(|_| quantization.is_none()) {
            Some(sections) => {
                sections.iter().map(|section| self.panels(section.as_ref(), None)).collect::<Result<_>>()?
            }
            None => vec![self.panels(matrix, quantization)?],
        };
        Ok(Packed::new(outputs, inputs, sections))
    }

    /// A matrix whose width is not a whole number of blocks stays in floats.
    fn panels(&mut self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Panels> {
        let (precision, inputs) = (matrix.precision(), matrix.shape().1);
        let (kernels, width, row_bytes) =
            (self.kernels, self.kernels.panel_width(), inputs * precision.bytes());
        let blocks = matrix.blocks().filter(|_| quantization.is_none());
        if let Some(((kind, blocks), layout)) = blocks.zip(blocks.and_then(|(kind, _)| ggml::layout(kind))) {
            let pack = |rows: &[u8], panel: &mut [u8]| ggml::pack_panel(kind, rows, panel, width);
            let source = (inputs / layout.inputs() * layout.bytes(), |rows, bytes: &mut _| {
                blocks.read_blocks(rows, bytes)
            });
            return self.fill(matrix.shape(), Format::Quantized(layout), source, pack);
        }
        // Eight bits hold a block type that has no layout here with next to no further loss.
        let layout =
            quantization.or(blocks.map(|_| Quantization::Q8)).and_then(|kind| Layout::of(kind, inputs));
        let may_round = precision == Precision::Bf16 || matrix.may_be_rounded();
        let group = int16::group_size(inputs).filter(|_| may_round);
        let format =
            layout.map(Format::Quantized).or(group.map(Format::Int16)).unwrap_or(Format::Floats(precision));
        let importance = importance(matrix.mean_squares(), inputs);
        let pack = |rows: &[u8], panel: &mut [u8]| match format {
            Format::Floats(Precision::F16) => transpose::<u16>(rows, panel, row_bytes, width),
            Format::Floats(_) => transpose::<u32>(rows, panel, row_bytes, width),
            Format::Int16(group) => {
                let words = int16::row_words(inputs, group);
                let mut rounded = vec![0.0; rows.len() / row_bytes * words];
                match precision {
                    Precision::Bf16 => kernels.round_weights(bytemuck::cast_slice(rows), group, &mut rounded),
                    _ => kernels.round_floats(&precision.widen(rows), group, &mut rounded),
                }
                transpose::<u32>(bytemuck::cast_slice(&rounded), panel, 4 * words, width);
            }
            Format::Quantized(layout) => kernels.quantize_panel(
                layout,
                FloatRows { bytes: rows, precision, inputs },
                &importance,
                panel,
            ),
        };
        self.fill(matrix.shape(), format, (row_bytes, |rows, bytes: &mut _| matrix.read(rows, bytes)), pack)
    }

    /// Reads rows of `row_bytes` each, and has `pack` turn each panel's worth of them into a panel.
    fn fill(
        &mut self,
        (outputs, inputs): (usize, usize),
        format: Format,
        (row_bytes, read): (usize, impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync),
        pack: impl Fn(&[u8], &mut [u8]) + Sync,
    ) -> Result<Panels> {
        let (width, packed_row_bytes) =
            (self.kernels.panel_width(), inputs / format.group().0 * format.group().1);
        let mut bytes =
            self.arena.allocate(outputs.next_multiple_of(width) * packed_row_bytes, self.workers)?;
        let rows_per_read = (READ_BYTES / row_bytes).max(1).next_multiple_of(width);
        let buffers = bytes.as_mut_slice::<u8>().chunks_mut(rows_per_read * packed_row_bytes);
        let outcome = Mutex::new(Ok(()));
        self.workers.for_each(buffers.zip((0..).step_by(rows_per_read)), |(buffer, first)| {
            let rows = first..outputs.min(first + rows_per_read);
            with_aligned(rows.len() * row_bytes, |stored| {
                if let Err(error) = read(rows, stored) {
                    *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
                }
                let panels = buffer.chunks_mut(width * packed_row_bytes);
                stored.chunks(width * row_bytes).zip(panels).for_each(|(rows, panel)| pack(rows, panel));
            });
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)?;
        Ok(Panels { format, outputs, inputs, width, bytes })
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
