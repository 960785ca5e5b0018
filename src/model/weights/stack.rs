//! Stored tensors, one below the other, read as one matrix.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::checksums::{Checksums, RowChecksums};
use super::stored::Stored;
use crate::model::file::read_at;
use crate::ops::{BlockType, Blocks, Matrix, Precision, with_aligned};

const GATHERED_COLUMNS: usize = 32;

pub struct Stack {
    columns: usize,
    members: Vec<Member>,
    /// See [`Matrix::left_in_file`].
    stays_in_file: bool,
    may_be_rounded: bool,
}

/// One of the tensors.
#[derive(Clone)]
struct Member {
    stored: Stored,
    precision: Precision,
    /// Its bytes, if its rows are scattered and so cannot be read a few at a time, and it may be held.
    scattered: Option<Arc<Vec<u8>>>,
    checksums: RowChecksums,
}

impl Stack {
    pub(super) fn new<'a>(
        checksums: &Checksums,
        (stays_in_file, may_be_rounded): (bool, bool),
        members: impl Iterator<Item = Result<(&'a str, Stored)>>,
    ) -> Result<Self> {
        let members = members.map(|member| {
            let (name, stored) = member?;
            let precision = stored.precision.clone().map_err(|other| {
                anyhow!("tensor {name} is stored as {other}; use a checkpoint in bf16, f16 or f32")
            })?;
            let bytes = (stored.strides.is_some() && !stays_in_file).then(|| read_whole(&stored));
            let bytes = bytes.transpose().with_context(|| format!("the file of tensor {name}"))?;
            let checksums = checksums.add(name, stored.shape[0]);
            Ok(Member { stored, precision, scattered: bytes, checksums })
        });
        let members = members.collect::<Result<Vec<_>>>()?;
        let columns =
            members.first().context("a layer has no tensors")?.stored.shape.iter().skip(1).product();
        Ok(Self { columns, members, stays_in_file, may_be_rounded })
    }

    fn is_alike(&self) -> bool {
        self.members.iter().all(|member| member.is_like(&self.members[0]))
    }

    /// Has each member that `rows` reach fill its share of `bytes`, from its own rows.
    fn read_members(
        &self,
        rows: Range<usize>,
        bytes: &mut [u8],
        read: impl Fn(&Member, Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (row_bytes, mut top) = (bytes.len() / rows.len().max(1), 0);
        for member in &self.members {
            let overlap = rows.start.max(top)..rows.end.min(top + member.stored.shape[0]);
            if !overlap.is_empty() {
                let target =
                    &mut bytes[(overlap.start - rows.start) * row_bytes..][..overlap.len() * row_bytes];
                read(member, overlap.start - top..overlap.end - top, target)?;
                member.checksums.record(overlap.start - top, target.chunks(row_bytes.max(1)));
            }
            top += member.stored.shape[0];
        }
        Ok(())
    }
}

impl Member {
    fn is_like(&self, other: &Self) -> bool {
        (self.precision, self.stored.conversion.blocks) == (other.precision, other.stored.conversion.blocks)
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let Some(strides) = &self.stored.strides else { return self.stored.read_floats(rows, bytes) };
        let source = self.scattered.clone().map_or_else(|| read_whole(&self.stored), Ok)?;
        let gather = if self.precision == Precision::F32 { gather::<4> } else { gather::<2> };
        gather(&source, &self.stored.shape, strides, rows.start, bytes);
        Ok(())
    }

    fn read_widened(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let len = bytes.len() / size_of::<f32>() * self.precision.bytes();
        let floats = with_aligned(len, |own| self.read(rows, own).map(|()| self.precision.widen(own)))?;
        bytes.copy_from_slice(bytemuck::cast_slice(&floats));
        Ok(())
    }
}

impl Matrix for Stack {
    fn precision(&self) -> Precision {
        if self.is_alike() { self.members[0].precision } else { Precision::F32 }
    }

    fn shape(&self) -> (usize, usize) {
        (self.members.iter().map(|member| member.stored.shape[0]).sum(), self.columns)
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        self.read_members(rows, bytes, if self.is_alike() { Member::read } else { Member::read_widened })
    }

    fn blocks(&self) -> Option<(BlockType, &dyn Blocks)> {
        Some((self.members[0].stored.conversion.blocks.filter(|_| self.is_alike())?, self))
    }

    fn may_be_rounded(&self) -> bool {
        self.may_be_rounded
    }

    fn left_in_file(&self) -> Option<Box<dyn Matrix + Send>> {
        self.stays_in_file.then(|| Box::new(Self { members: self.members.clone(), ..*self }) as _)
    }

    fn split_by_type(&self) -> Option<Vec<Box<dyn Matrix + '_>>> {
        let stack = |members: &[Member]| Box::new(Self { members: members.to_vec(), ..*self }) as _;
        (!self.is_alike()).then(|| self.members.chunk_by(Member::is_like).map(stack).collect())
    }
}

impl Blocks for Stack {
    fn read_blocks(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        self.read_members(rows, bytes, |member, rows, bytes| member.stored.read_stored(rows, bytes))
    }
}

fn read_whole(stored: &Stored) -> Result<Arc<Vec<u8>>> {
    read_at(&stored.file, stored.bytes.start, stored.bytes.end - stored.bytes.start).map(Arc::new)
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
    // A few columns at a time: in a transposed tensor each lies in a cache line that the next rows need too.
    for (left, offsets) in (0..).step_by(GATHERED_COLUMNS).zip(columns.chunks(GATHERED_COLUMNS)) {
        for (row, elements) in (first..).zip(target.chunks_mut(columns.len())) {
            for (element, offset) in elements[left..].iter_mut().zip(offsets) {
                *element = source[row * strides[0] + offset];
            }
        }
    }
}
