//! Weight matrices repacked into panels that a product reads in order.
//!
//! A panel holds the weights of a tile's width of outputs, ordered by input and then by output.
//! In bf16 and in shorts the unit is the pair of weights for two consecutive inputs; for fewer bits,
//! see [`Layout`].

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use bytemuck::Pod;
use half::{bf16, f16};

use super::ggml;
use super::kernels::Kernels;
use super::layout::Layout;
use super::memory::{Arena, Buffer};
use super::quantize::importance;
use super::shorts;
use crate::ops::{Matrix, Precision, Quantization, Workers, with_aligned};

/// Bytes read from the file at a time: few calls, and still within a core's cache.
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// As stored in the file.
    Floats(Precision),
    /// Rounded from bf16, with a step for each chunk of this many inputs.
    Shorts(usize),
    Integers(Layout),
}

impl Format {
    /// The fewest inputs that a product can stop after, and their bytes for each output.
    #[inline(always)]
    pub fn step(self) -> (usize, usize) {
        match self {
            Self::Floats(precision) => (2, 2 * precision.bytes()),
            Self::Shorts(chunk) => (chunk, 2 * chunk + 4),
            Self::Integers(layout) => (layout.inputs(), layout.bytes()),
        }
    }
}

pub struct Packed {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    /// From the first output on. There are several where the file mixes types in one layer.
    parts: Vec<Panels>,
}

/// Consecutive outputs in one format.
pub(super) struct Panels {
    pub format: Format,
    pub outputs: usize,
    pub inputs: usize,
    pub width: usize,
    bytes: Buffer,
}

/// What a matrix is packed with.
pub(super) struct Packer<'a> {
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
        let parts = match matrix.unlike_parts().filter(|_| quantization.is_none()) {
            Some(parts) => {
                parts.iter().map(|part| self.panels(part.as_ref(), None)).collect::<Result<_>>()?
            }
            None => vec![self.panels(matrix, quantization)?],
        };
        let packed = Packed { outputs, inputs, parts };
        assert_eq!(packed.parts.iter().map(|part| part.outputs).sum::<usize>(), outputs);
        assert!(packed.parts.iter().all(|part| part.inputs == inputs));
        Ok(packed)
    }

    /// A matrix whose width is not a whole number of blocks stays in floats.
    fn panels(&mut self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Panels> {
        let (precision, inputs) = (matrix.precision(), matrix.shape().1);
        let (kernels, width, row_bytes) =
            (self.kernels, self.kernels.panel_width(), inputs * precision.bytes());
        let blocks = matrix.blocks().filter(|_| quantization.is_none());
        if let Some((blocks, layout)) = blocks.and_then(|(kind, blocks)| Some((blocks, ggml::layout(kind)?)))
        {
            let pack = |rows: &[u8], panel: &mut [u8]| ggml::pack_panel(layout, rows, panel, width);
            let source = (inputs / layout.inputs() * layout.bytes(), |rows, bytes: &mut _| {
                blocks.read_blocks(rows, bytes)
            });
            return self.fill(matrix.shape(), Format::Integers(layout), source, pack);
        }
        // Eight bits hold a block type that has no layout here with next to no further loss.
        let layout = quantization.or(blocks.map(|_| Quantization::Q8)).map(Layout::of);
        let layout = layout.filter(|layout| inputs.is_multiple_of(layout.inputs()));
        let chunk =
            shorts::chunk_of(inputs).filter(|_| precision == Precision::Bf16 && kernels.prefers_shorts());
        let format =
            layout.map(Format::Integers).or(chunk.map(Format::Shorts)).unwrap_or(Format::Floats(precision));
        let importance = importance(matrix.mean_squares(), inputs);
        let pack = |rows: &[u8], panel: &mut [u8]| match format {
            Format::Floats(Precision::F16) => transpose::<u16>(rows, panel, row_bytes, width),
            Format::Floats(_) => transpose::<u32>(rows, panel, row_bytes, width),
            Format::Shorts(chunk) => {
                let words = inputs / chunk * (chunk / 2 + 1);
                let mut rounded = vec![0.0; rows.len() / row_bytes * words];
                kernels.round_weights(bytemuck::cast_slice(rows), chunk, &mut rounded);
                transpose::<u32>(bytemuck::cast_slice(&rounded), panel, 4 * words, width);
            }
            Format::Integers(layout) => {
                let (rows, mut floats) = (precision.widen(rows), vec![0.0f32; inputs * width]);
                transpose::<u32>(
                    bytemuck::cast_slice(&rows),
                    bytemuck::cast_slice_mut(&mut floats),
                    4 * inputs,
                    width,
                );
                kernels.quantize_panel(layout, &floats, &importance, panel);
            }
        };
        self.fill(matrix.shape(), format, (row_bytes, |rows, bytes: &mut _| matrix.read(rows, bytes)), pack)
    }

    /// Reads rows of `row_bytes` each, and has `pack` make a panel of each width of them.
    fn fill(
        &mut self,
        (outputs, inputs): (usize, usize),
        format: Format,
        (row_bytes, read): (usize, impl Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync),
        pack: impl Fn(&[u8], &mut [u8]) + Sync,
    ) -> Result<Panels> {
        let (width, packed_row_bytes) =
            (self.kernels.panel_width(), inputs / format.step().0 * format.step().1);
        let mut bytes = self.arena.allocate(outputs.next_multiple_of(width) * packed_row_bytes)?;
        let rows_per_read = (READ_BYTES / row_bytes).max(1).next_multiple_of(width);
        let pieces = bytes.as_mut_slice::<u8>().chunks_mut(rows_per_read * packed_row_bytes);
        let outcome = Mutex::new(Ok(()));
        self.workers.for_each(pieces.zip((0..).step_by(rows_per_read)), |(piece, first)| {
            let rows = first..outputs.min(first + rows_per_read);
            with_aligned(rows.len() * row_bytes, |stored| {
                if let Err(error) = read(rows, stored) {
                    *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
                }
                let panels = piece.chunks_mut(width * packed_row_bytes);
                stored.chunks(width * row_bytes).zip(panels).for_each(|(rows, panel)| pack(rows, panel));
            });
        });
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)?;
        Ok(Panels { format, outputs, inputs, width, bytes })
    }
}

impl Packed {
    /// Each part, with its first output.
    pub(super) fn parts(&self) -> impl Iterator<Item = (usize, &Panels)> {
        self.parts.iter().scan(0, |next, part| Some((std::mem::replace(next, *next + part.outputs), part)))
    }

    /// Appends the weights of one output to `out`.
    pub(super) fn append_row(&self, output: usize, out: &mut Vec<f32>) {
        if let Some((first, part)) = self.parts().find(|(first, part)| output < first + part.outputs) {
            part.append_row(output - first, out);
        }
    }
}

impl Panels {
    pub fn panel(&self, index: usize) -> &[u8] {
        let (inputs, bytes) = self.format.step();
        let len = self.inputs / inputs * bytes * self.width;
        &self.bytes.as_slice()[index * len..][..len]
    }

    fn append_row(&self, output: usize, out: &mut Vec<f32>) {
        fn units<T: Pod>(panel: &[u8], width: usize, column: usize) -> impl Iterator<Item = T> {
            bytemuck::cast_slice(panel)[column..].iter().step_by(width).copied()
        }
        let width = self.width;
        let (panel, column) = (self.panel(output / width), output % width);
        match self.format {
            Format::Floats(Precision::Bf16) => {
                out.extend(units::<[bf16; 2]>(panel, width, column).flatten().map(f32::from))
            }
            Format::Floats(Precision::F16) => out.extend(units::<f16>(panel, width, column).map(f32::from)),
            Format::Floats(Precision::F32) => out.extend(units::<f32>(panel, width, column)),
            Format::Shorts(chunk) => {
                for words in Vec::from_iter(units::<f32>(panel, width, column)).chunks_exact(chunk / 2 + 1) {
                    let integers = &bytemuck::cast_slice::<_, i16>(words)[..chunk];
                    out.extend(integers.iter().map(|&integer| f32::from(integer) * words[chunk / 2]));
                }
            }
            Format::Integers(layout) => {
                let groups = panel.chunks_exact(layout.bytes() * width);
                out.extend(groups.flat_map(|group| layout.weights(group, column)));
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
