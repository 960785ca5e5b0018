//! One tensor as it lies in its file, and how its rows are read.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::ops::{BlockType, Precision, with_aligned};

/// Far above any real model's. An entry of a few bytes can stand for thousands of experts.
pub const MAX_TENSORS: usize = 1 << 18;

#[derive(Clone)]
pub struct Stored {
    pub file: Arc<File>,
    pub bytes: Range<u64>,
    /// Or the name of a type that we cannot use.
    pub precision: Result<Precision, String>,
    pub shape: Vec<usize>,
    /// In elements. Absent when they lie row after row.
    pub strides: Option<Vec<usize>>,
    /// For MXFP4 in safetensors, where `bytes` holds only the codes.
    pub scales: Option<Scales>,
    pub conversion: Conversion,
}

/// The scales of MXFP4 blocks, a byte each, in a tensor of their own.
#[derive(Clone)]
pub struct Scales {
    pub file: Arc<File>,
    pub start: u64,
    /// From one row to the next, in rows, among both scales and codes. Those between are another tensor's.
    pub row_step: usize,
}

/// How a GGUF tensor differs from plain rows of floats.
#[derive(Clone, Copy, Default)]
pub struct Conversion {
    /// Such a tensor is read as f32.
    pub blocks: Option<BlockType>,
    /// The size of heads whose two halves take turns, row by row.
    pub interleaved_head: Option<usize>,
    pub is_raised_by_one: bool,
    /// Whether each `x` is stored as `-exp(x)`, as the rates of a recurrence are.
    pub is_negated_exponential: bool,
}

impl Stored {
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product, &len| product.saturating_mul(len as u64))
    }

    /// The memory that it takes on the tuned kernels, which widen the types of under 4 bits a weight to Q8_0.
    pub fn loaded_bytes(&self) -> u64 {
        let held = |kind: BlockType| if 2 * kind.bytes() < kind.weights() { BlockType::Q8_0 } else { kind };
        let (weights, bytes) = match self.conversion.blocks.map(held) {
            Some(kind) => (kind.weights(), kind.bytes()),
            None => (1, self.element_bytes()),
        };
        (self.elements() / weights as u64).saturating_mul(bytes as u64)
    }

    pub fn type_name(&self) -> String {
        match (self.conversion.blocks, &self.precision) {
            (Some(kind), _) => kind.to_string(),
            (None, Ok(precision)) => precision.to_string(),
            (None, Err(name)) => name.clone(),
        }
    }

    /// A type that we cannot use counts as bytes.
    fn element_bytes(&self) -> usize {
        self.precision.as_ref().map_or(1, |precision| precision.bytes())
    }

    pub fn strides(&self) -> Vec<usize> {
        self.strides.clone().unwrap_or_else(|| row_major(&self.shape))
    }

    /// Some of its elements, from number `offset` on. It must not be in blocks, nor the view empty.
    pub fn view(&self, offset: usize, shape: Vec<usize>, strides: Vec<usize>) -> Self {
        let last: usize = shape.iter().zip(&strides).map(|(len, stride)| (len - 1) * stride).sum();
        let at = |element: usize| self.bytes.start + (element * self.element_bytes()) as u64;
        let strides = (strides != row_major(&shape)).then_some(strides);
        Self { bytes: at(offset)..at(offset + last + 1), shape, strides, ..self.clone() }
    }

    /// A range of its outermost dimension. It must lie row after row, with nothing between.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        let row_bytes = (self.bytes.end - self.bytes.start) / self.shape[0] as u64;
        let at = |row: usize| self.bytes.start + row as u64 * row_bytes;
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self { bytes: at(rows.start)..at(rows.end), shape, ..self.clone() }
    }

    /// Fills `bytes` with these rows in the type that they are stored in, as GGUF would have them.
    pub fn read_stored(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        if let Some(scales) = &self.scales {
            return self.read_mxfp4(scales, rows, bytes).context("cannot read the weights");
        }
        let row_bytes = bytes.len() / rows.len();
        let read = |bytes: &mut [u8], row: usize| {
            self.file
                .read_exact_at(bytes, self.bytes.start + (row * row_bytes) as u64)
                .context("cannot read the weights")
        };
        let Some(size) = self.conversion.interleaved_head else { return read(bytes, rows.start) };
        rows.zip(bytes.chunks_exact_mut(row_bytes)).try_for_each(|(row, bytes)| {
            let (half, pair) = (row % size / (size / 2), row % (size / 2));
            read(bytes, row / size * size + 2 * pair + half)
        })
    }

    /// Joins each scale to its codes. Here a byte holds two neighbours, and in GGUF two that are 16 apart.
    fn read_mxfp4(&self, scales: &Scales, rows: Range<usize>, bytes: &mut [u8]) -> std::io::Result<()> {
        let (per_row, step) = (self.shape[1] / BlockType::Mxfp4.weights(), scales.row_step);
        let (first, count) = ((rows.start * step * per_row) as u64, ((rows.len() - 1) * step + 1) * per_row);
        let (mut exponents, mut codes) = (vec![0; count], vec![[0u8; 16]; count]);
        scales.file.read_exact_at(&mut exponents, scales.start + first)?;
        self.file.read_exact_at(codes.as_flattened_mut(), self.bytes.start + 16 * first)?;
        let own_rows = exponents.chunks(per_row).zip(codes.chunks(per_row)).step_by(step);
        let own = own_rows.flat_map(|(exponents, codes)| exponents.iter().zip(codes));
        for ([scale, nibbles @ ..], (exponent, codes)) in bytes.as_chunks_mut::<17>().0.iter_mut().zip(own) {
            *scale = *exponent;
            for (pair, (early, late)) in
                nibbles.as_chunks_mut().0.iter_mut().zip(codes.iter().zip(&codes[8..]))
            {
                *pair = [early & 15 | late << 4, early >> 4 | late & 0xF0];
            }
        }
        Ok(())
    }

    /// Fills `bytes` with these rows in the tensor's precision.
    pub fn read_floats(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        match self.conversion.blocks {
            Some(kind) => {
                let stored_len = bytes.len() / size_of::<f32>() / kind.weights() * kind.bytes();
                let floats = with_aligned(stored_len, |stored| {
                    self.read_stored(rows, stored)?;
                    kind.widen(stored)
                })?;
                bytes.copy_from_slice(bytemuck::cast_slice(&floats));
            }
            None => self.read_stored(rows, bytes)?,
        }
        let undo: fn(f32) -> f32 = match self.conversion {
            Conversion { is_raised_by_one: true, .. } => |value| value - 1.0,
            Conversion { is_negated_exponential: true, .. } => |value| libm::logf(-value),
            _ => return Ok(()),
        };
        for float in bytes.as_chunks_mut().0 {
            *float = undo(f32::from_le_bytes(*float)).to_le_bytes();
        }
        Ok(())
    }
}

/// The strides of elements that lie row after row.
pub fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}
