//! Stored tensors, one below the other, read as one matrix.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Stored, read_at};
use crate::ops::{Matrix, Precision};

pub struct Stack {
    precision: Precision,
    columns: usize,
    /// Each with its bytes, if its rows are scattered and so cannot be read a few at a time.
    parts: Vec<(Stored, Option<Vec<u8>>)>,
}

impl Stack {
    pub(super) fn new<'a>(parts: impl Iterator<Item = Result<(&'a str, Stored)>>) -> Result<Self> {
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let (first_name, first) = parts.first().context("a layer has no tensors")?;
        let precision = first.precision.clone().map_err(|other| {
            anyhow!("tensor {first_name} is stored as {other}; use a checkpoint in bf16, f16 or f32")
        })?;
        for (name, part) in &parts {
            ensure!(
                part.precision == first.precision,
                "tensors {first_name} and {name} differ in type; save the checkpoint in one type"
            );
        }
        let columns = first.shape.iter().skip(1).product();
        let parts = parts.into_iter().map(|(name, part)| {
            let Range { start, end } = part.bytes;
            let bytes = part.strides.is_some().then(|| read_at(&part.file, start, end - start));
            Ok((part, bytes.transpose().with_context(|| format!("the file of tensor {name}"))?))
        });
        Ok(Self { precision, columns, parts: parts.collect::<Result<_>>()? })
    }
}

impl Matrix for Stack {
    fn precision(&self) -> Precision {
        self.precision
    }

    fn shape(&self) -> (usize, usize) {
        (self.parts.iter().map(|(part, _)| part.shape[0]).sum(), self.columns)
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let row_bytes = self.columns * self.precision.bytes();
        let mut top = 0;
        for (part, scattered) in &self.parts {
            let overlap = rows.start.max(top)..rows.end.min(top + part.shape[0]);
            if !overlap.is_empty() {
                let target =
                    &mut bytes[(overlap.start - rows.start) * row_bytes..][..overlap.len() * row_bytes];
                let first = overlap.start - top;
                match scattered.as_ref().zip(part.strides.as_ref()) {
                    Some((source, strides)) if self.precision == Precision::F32 => {
                        gather::<4>(source, &part.shape, strides, first, target)
                    }
                    Some((source, strides)) => gather::<2>(source, &part.shape, strides, first, target),
                    None => (part.file.read_exact_at(target, part.bytes.start + (first * row_bytes) as u64))
                        .context("cannot read the weights")?,
                }
            }
            top += part.shape[0];
        }
        Ok(())
    }
}

/// Fills `target` with the rows from `first` on of a tensor whose elements have `SIZE` bytes.
fn gather<const SIZE: usize>(
    source: &[u8],
    shape: &[usize],
    strides: &[usize],
    first: usize,
    target: &mut [u8],
) {
    let columns = shape.iter().zip(strides).skip(1).fold(vec![0], |offsets, (&len, stride)| {
        offsets.iter().flat_map(|offset| (0..len).map(move |index| offset + index * stride)).collect()
    });
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    for (row, elements) in (first..).zip(target.chunks_mut(columns.len())) {
        for (element, column) in elements.iter_mut().zip(&columns) {
            *element = source[row * strides[0] + column];
        }
    }
}
