//! Activations in the form that a format of weights is multiplied with.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use crate::ops::Workers;
use crate::ops::cpu::elementwise::rows::{for_rows, map_rows};
use crate::ops::cpu::isa::Isa;
use crate::ops::cpu::tile::super_block::Rounded;
use crate::ops::cpu::tile::{Grid, int16, quantized};
use crate::ops::cpu::weights::layout::{BLOCK, SUPER_BLOCK};
use crate::ops::cpu::weights::packed::Format;
use crate::simd::vectorized;

/// Rows of activations: all of `values`, or those that `picks` lists.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub width: usize,
    pub picks: Option<&'a [usize]>,
}

impl<'a> Rows<'a> {
    pub fn len(&self) -> usize {
        self.picks.map_or(self.values.len() / self.width, <[_]>::len)
    }

    fn get(&self, index: usize) -> &'a [f32] {
        &self.values[self.picks.map_or(index, |picks| picks[index]) * self.width..][..self.width]
    }
}

/// Formats with the same rounding share their inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    None,
    Int16(usize),
    Blocks,
    SuperBlocks,
}

impl Rounding {
    pub fn of(format: Format) -> Self {
        match format {
            Format::Floats(_) => Self::None,
            Format::Int16(group) => Self::Int16(group),
            Format::Quantized(layout) if layout.inputs() == BLOCK => Self::Blocks,
            Format::Quantized(_) => Self::SuperBlocks,
        }
    }
}

pub enum Inputs<'a> {
    /// Row after row. A group of inputs is as in [`Format::group`].
    ByRow { words: Cow<'a, [f32]>, row_words: usize, group_words: usize },
    /// The first super-block of every row, then the second, and so on. All are initialised.
    BySuperBlock(Box<[MaybeUninit<Rounded>]>),
}

impl<'a> Inputs<'a> {
    pub fn new<I: Isa>(isa: I, workers: &Workers, x: Rows<'a>, rounding: Rounding) -> Self {
        let by_row = |row_words, group_words, round: &(dyn Fn(&[f32], &mut [f32]) + Sync)| {
            let words = map_rows(workers, x.len(), row_words, |row, out| round(x.get(row), out));
            Self::ByRow { words: words.into(), row_words, group_words }
        };
        match rounding {
            Rounding::None if x.picks.is_none() => {
                Self::ByRow { words: x.values.into(), row_words: x.width, group_words: 2 }
            }
            Rounding::None => by_row(x.width, 2, &|row, out| out.copy_from_slice(row)),
            Rounding::Int16(group) => {
                by_row(int16::row_words(x.width, group), int16::group_words(group), &|row, out| {
                    vectorized!(isa, int16::round_row(isa.simd(), row, group, out))
                })
            }
            Rounding::Blocks => {
                by_row(quantized::row_words(x.width), quantized::row_words(BLOCK), &|row, out| {
                    vectorized!(isa, quantized::round_row(isa.simd(), row, out))
                })
            }
            Rounding::SuperBlocks => {
                let mut rounded = Box::new_uninit_slice(x.len() * (x.width / SUPER_BLOCK));
                let grid = Grid::new(rounded.as_mut_ptr().cast::<Rounded>(), x.len());
                for_rows(workers, x.len(), x.width, |row| {
                    vectorized!(isa, {
                        for (group, values) in x.get(row).as_chunks().0.iter().enumerate() {
                            // SAFETY: there is a place for each group of each row, and a row goes to one thread.
                            unsafe { grid.at(group, row).write(Rounded::of(isa.simd(), values)) }
                        }
                    })
                });
                Self::BySuperBlock(rounded)
            }
        }
    }
}
