//! The tensors of a GGUF file under their Hugging Face names, and how to undo what conversion did to them.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::Device;
use candle_core::quantized::GgmlDType;
use candle_core::quantized::ggml_file::qtensor_from_ggml;

use super::Stored;
use crate::model::gguf::Gguf;
use crate::model::settings::MAX_COUNT;
use crate::ops::{Precision, with_aligned};

/// Far above any real model's. An entry of a few bytes can stand for thousands of experts.
const MAX_TENSORS: usize = 1 << 18;

/// How a tensor differs from plain rows of floats.
#[derive(Clone, Copy, Default)]
pub struct Conversion {
    /// Such a tensor is read as f32.
    pub blocks: Option<GgmlDType>,
    /// The size of heads whose two halves take turns, row by row.
    interleaved_head: Option<usize>,
    is_raised_by_one: bool,
}

pub fn list(gguf: &Gguf) -> Result<Vec<(String, Stored)>> {
    let (architecture, mut listed) = (gguf.architecture, Vec::new());
    for (own_name, tensor) in &gguf.tensors {
        let Some(name) = architecture.rename(own_name) else {
            ensure!(
                !own_name.starts_with("blk."),
                "tensor {own_name:?} is for a feature that is not supported"
            );
            continue;
        };
        ensure!(listed.len() < MAX_TENSORS, "the GGUF file has more than {MAX_TENSORS} tensors and experts");
        let (precision, blocks) = match tensor.kind {
            GgmlDType::BF16 => (Precision::Bf16, None),
            GgmlDType::F16 => (Precision::F16, None),
            GgmlDType::F32 => (Precision::F32, None),
            kind => (Precision::F32, Some(kind)),
        };
        let is_rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
        let head = gguf
            .head_size()
            .filter(|_| is_rotated && architecture.interleaves_heads)
            .map(|size| size as usize);
        let is_raised_by_one = architecture.raises_norms && name.ends_with("norm.weight");
        ensure!(
            head.is_none_or(|size| size.is_multiple_of(2) && tensor.shape[0].is_multiple_of(size))
                && (!is_raised_by_one || tensor.kind == GgmlDType::F32)
                && (blocks.is_none() || tensor.shape.len() > 1)
                && (!name.contains('*')
                    || matches!(tensor.shape[..], [experts, _, _] if experts <= MAX_COUNT)),
            "tensor {own_name:?} cannot be of shape {:?} and type {:?}; the GGUF file is broken",
            tensor.shape,
            tensor.kind
        );
        let (count, shape) =
            if name.contains('*') { (tensor.shape[0], &tensor.shape[1..]) } else { (1, &tensor.shape[..]) };
        let len = (tensor.bytes.end - tensor.bytes.start) / count as u64;
        listed.extend((0..count as u64).map(|expert| {
            let stored = Stored {
                file: Arc::clone(&tensor.file),
                bytes: tensor.bytes.start + expert * len..tensor.bytes.start + (expert + 1) * len,
                precision: Ok(precision),
                shape: shape.to_vec(),
                strides: None,
                conversion: Conversion { blocks, interleaved_head: head, is_raised_by_one },
            };
            (name.replace('*', &expert.to_string()), stored)
        }));
    }
    Ok(listed)
}

impl Stored {
    /// The memory that it takes on the tuned kernels, which hold the narrowest types in a byte a weight.
    pub(super) fn loaded_bytes(&self) -> u64 {
        match self.conversion.blocks {
            Some(GgmlDType::Q2K | GgmlDType::Q3K) => self.shape.iter().product::<usize>() as u64,
            _ => self.bytes.end - self.bytes.start,
        }
    }

    /// Fills `bytes` with these rows in the type that they are stored in.
    pub(super) fn read_stored(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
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

    /// Fills `bytes` with these rows in the tensor's precision.
    pub(super) fn read_floats(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        match self.conversion.blocks {
            Some(kind) => {
                let len = bytes.len() / size_of::<f32>();
                let stored_len = len / kind.block_size() * kind.type_size();
                let floats = with_aligned(stored_len, |stored| {
                    self.read_stored(rows, stored)?;
                    anyhow::Ok(
                        qtensor_from_ggml(kind, stored, vec![len], &Device::Cpu)?.dequantize(&Device::Cpu)?,
                    )
                })?;
                bytes.copy_from_slice(bytemuck::cast_slice(&floats.to_vec1::<f32>()?));
            }
            None => self.read_stored(rows, bytes)?,
        }
        if self.conversion.is_raised_by_one {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .for_each(|float| *float = (f32::from_le_bytes(*float) - 1.0).to_le_bytes());
        }
        Ok(())
    }
}
