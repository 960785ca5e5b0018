//! Weight matrices, repacked so that a product reads them from start to end.
//!
//! A *panel* holds the weights of as many outputs as a tile is wide, ordered by input and then by output.
//! In bf16 and in 16-bit integers, each entry is the pair of weights for two consecutive inputs. For
//! quantized weights, see [`Layout`].

use std::ops::Range;

use bytemuck::Pod;
use half::{bf16, f16};

use super::layout::Layout;
use crate::ops::Precision;
use crate::ops::cpu::memory::Buffer;
use crate::ops::cpu::tile::int16;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// As stored in the file.
    Floats(Precision),
    /// Rounded to 16-bit integers, with a scale for each group of this many inputs.
    Int16(usize),
    Quantized(Layout),
}

impl Format {
    /// A group is the fewest inputs that a product can stop after. Gives their number, and their bytes
    /// for each output.
    #[inline(always)]
    pub fn group(self) -> (usize, usize) {
        match self {
            Self::Floats(precision) => (2, 2 * precision.bytes()),
            Self::Int16(group) => (group, 2 * group + 4),
            Self::Quantized(layout) => (layout.inputs(), layout.bytes()),
        }
    }
}

pub struct Packed {
    pub(in crate::ops::cpu) outputs: usize,
    pub(in crate::ops::cpu) inputs: usize,
    /// From the first output on. There are several where the file mixes types in one layer.
    sections: Vec<Panels>,
}

/// A section of a matrix: consecutive outputs in one format.
pub struct Panels {
    pub format: Format,
    pub outputs: usize,
    pub inputs: usize,
    pub width: usize,
    pub(super) bytes: Buffer,
}

impl Packed {
    pub(super) fn new(outputs: usize, inputs: usize, sections: Vec<Panels>) -> Self {
        assert_eq!(sections.iter().map(|section| section.outputs).sum::<usize>(), outputs);
        assert!(sections.iter().all(|section| section.inputs == inputs));
        Self { outputs, inputs, sections }
    }

    /// Each section, with its first output.
    pub fn sections(&self) -> impl Iterator<Item = (usize, &Panels)> {
        self.sections
            .iter()
            .scan(0, |next, section| Some((std::mem::replace(next, *next + section.outputs), section)))
    }

    /// Appends the weights of one output to `out`.
    pub fn append_row(&self, output: usize, out: &mut Vec<f32>) {
        if let Some((first, section)) =
            self.sections().find(|(first, section)| output < first + section.outputs)
        {
            section.append_row(output - first, out);
        }
    }
}

impl Panels {
    pub fn panel(&self, index: usize) -> &[u8] {
        self.panels(index..index + 1)
    }

    pub fn panels(&self, range: Range<usize>) -> &[u8] {
        let (inputs, bytes) = self.format.group();
        let len = self.inputs / inputs * bytes * self.width;
        &self.bytes.as_slice()[range.start * len..range.end * len]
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
            Format::Int16(group) => {
                for words in
                    Vec::from_iter(units::<f32>(panel, width, column)).chunks_exact(int16::group_words(group))
                {
                    let integers = &bytemuck::cast_slice::<_, i16>(words)[..group];
                    out.extend(integers.iter().map(|&integer| f32::from(integer) * words[group / 2]));
                }
            }
            Format::Quantized(layout) => {
                let groups = panel.chunks_exact(layout.bytes() * width);
                groups.for_each(|group| layout.append_weights(group, column, out));
            }
        }
    }
}
