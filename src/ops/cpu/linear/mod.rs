//! A linear layer's matrix product: activations times packed weights.
//!
//! The activations are rounded to suit the weights' formats ([`inputs`]), and the panels of all the
//! matrices are shared out among the threads as one job.

mod inputs;
mod product;
mod super_blocks;

use std::mem::MaybeUninit;
use std::ops::Range;

pub use self::inputs::Rows;
use self::inputs::{Inputs, Rounding};
use super::isa::Isa;
use super::tile::Grid;
use super::weights::packed::{Format, Packed, Panels};
use crate::ops::Workers;

/// A section of a matrix, with the rows that it is multiplied by.
struct Part<'a> {
    weights: &'a Panels,
    rows: Range<usize>,
    /// The numbers of its panels within the job.
    panels: Range<usize>,
    out: Grid<f32>,
}

/// Fills all of `out` with `x` times transposed weights. Each matrix in turn takes so many of the rows.
pub fn multiply<I: Isa>(
    isa: I,
    workers: &Workers,
    x: Rows,
    matrices: &[(&Packed, usize)],
    out: &mut [MaybeUninit<f32>],
) {
    let outputs = matrices.first().map_or(0, |(matrix, _)| matrix.outputs);
    assert!(matrices.iter().all(|(matrix, _)| (matrix.outputs, matrix.inputs) == (outputs, x.width)));
    assert!(
        matrices.iter().map(|(_, rows)| rows).sum::<usize>() == x.len() && out.len() == x.len() * outputs
    );
    let out = Grid::new(out.as_mut_ptr().cast::<f32>(), outputs);

    let (mut parts, mut inputs, mut next_row, mut panels) = (Vec::new(), Vec::new(), 0, 0..0);
    for &(matrix, rows) in matrices {
        for (first, weights) in matrix.sections() {
            assert!(weights.width == I::PANEL_WIDTH);
            let rounding = Rounding::of(weights.format);
            let index = inputs.iter().position(|(made, _)| *made == rounding).unwrap_or_else(|| {
                inputs.push((rounding, Inputs::new(isa, workers, x, rounding)));
                inputs.len() - 1
            });
            panels = panels.end..panels.end + weights.outputs.div_ceil(I::PANEL_WIDTH);
            let (rows, out) = (next_row..next_row + rows, out.from(next_row, first));
            parts.push((Part { weights, rows, panels: panels.clone(), out }, index));
        }
        next_row += rows;
    }
    // Matrices lie in memory as they were loaded, which is nearly the order of their use.
    if let Some((last, _)) = parts.iter().take_while(|(part, _)| part.rows.start == 0).last() {
        workers.expect_to_read(last.weights.panel(last.panels.len() - 1).as_ptr_range().end);
    }
    workers.for_ranges(panels.end, |claimed| {
        let reached = &parts[parts.partition_point(|(part, _)| part.panels.end <= claimed.start)..];
        for (part, index) in reached.iter().take_while(|(part, _)| part.panels.start < claimed.end) {
            let Range { start, end } = part.panels;
            let own = claimed.start.max(start) - start..claimed.end.min(end) - start;
            // SAFETY: the parts cover the output and lie within the rows, and each panel goes to one thread.
            unsafe { part.multiply(isa, (&inputs[*index].1, x.len()), own) }
        }
    });
}

impl Part<'_> {
    /// # Safety
    /// The inputs must be rounded for these weights and have `all_rows` rows, and no other thread may be
    /// working on these panels.
    unsafe fn multiply<I: Isa>(&self, isa: I, (inputs, all_rows): (&Inputs, usize), panels: Range<usize>) {
        let Self { weights, rows, out, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            match (inputs, weights.format) {
                (Inputs::ByRow { words, row_words, group_words }, _) => {
                    let x = Grid::new(words.as_ptr(), *row_words).from(rows.start, 0);
                    product::multiply(isa, (x, rows.len(), *group_words), weights, panels, *out)
                }
                (Inputs::BySuperBlock(rounded), Format::Quantized(layout)) => {
                    let x = Grid::new(rounded.as_ptr().cast(), all_rows).from(0, rows.start);
                    super_blocks::multiply(
                        isa,
                        (x, rows.len()),
                        (weights, layout.bits, layout.codebook.is_some()),
                        panels,
                        *out,
                    )
                }
                _ => unreachable!("only quantized weights have super-blocks"),
            }
        }
    }
}
