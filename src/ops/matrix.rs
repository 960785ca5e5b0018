//! Weight matrices on their way from storage to an implementation's own layout.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::blocks::BlockType;

/// Lends `len` bytes that can be read in place as floats or as GGUF's blocks.
pub fn with_aligned<T>(len: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut words = vec![0u32; len.div_ceil(4)];
    work(&mut bytemuck::cast_slice_mut(&mut words)[..len])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Bf16,
    F16,
    F32,
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::Bf16, Self::F16, Self::F32];

    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// `bytes` must be aligned for the type.
    pub fn widen(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::Bf16 => bytemuck::cast_slice(bytes)
                .iter()
                .map(|&bits: &u16| f32::from_bits(u32::from(bits) << 16))
                .collect(),
            Self::F16 => bytemuck::cast_slice::<_, f16>(bytes).to_f32_vec(),
            Self::F32 => bytemuck::cast_slice(bytes).to_vec(),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// Integer weights, made at load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Quantization {
    /// 8.5 bits a weight
    Q8,
    /// 4.5 bits a weight, and 8.5 in the embeddings
    Q4,
}

/// A row-major matrix that is read a few rows at a time, so that loading never holds it twice.
pub trait Matrix: Sync {
    fn precision(&self) -> Precision;

    /// Rows (the outputs of a linear layer) and columns (its inputs).
    fn shape(&self) -> (usize, usize);

    /// Fills `bytes` with these rows, little-endian.
    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()>;

    /// The mean square of each input, where that has been measured.
    fn mean_squares(&self) -> Option<&[f32]> {
        None
    }

    /// Whether weights in f32 or f16 may be held as 16-bit integers, as those in bf16 always may.
    fn may_be_rounded(&self) -> bool {
        false
    }

    /// The rows as they are stored, if that is in one of GGUF's block types. [`Matrix::read`] widens them.
    fn blocks(&self) -> Option<(BlockType, &dyn Blocks)> {
        None
    }

    /// If its rows are not all stored in one type: its sections of one type each, from top to bottom.
    fn split_by_type(&self) -> Option<Vec<Box<dyn Matrix + '_>>> {
        None
    }

    /// If it should be read at each use rather than held in f32: a way to read it later.
    fn left_in_file(&self) -> Option<Box<dyn Matrix + Send>> {
        None
    }

    /// These rows in f32.
    fn read_floats(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let (precision, columns) = (self.precision(), self.shape().1);
        with_aligned(rows.len() * columns * precision.bytes(), |bytes| {
            self.read(rows, bytes).map(|()| precision.widen(bytes))
        })
    }

    /// The whole matrix in f32.
    fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        Ok(self.as_stored()?.to_dtype(DType::F32)?.to_device(device)?)
    }

    /// The whole matrix in its own precision, in main memory.
    fn as_stored(&self) -> Result<Tensor> {
        let (rows, columns) = self.shape();
        let mut bytes = vec![0; rows * columns * self.precision().bytes()];
        self.read(0..rows, &mut bytes)?;
        let dtype = match self.precision() {
            Precision::Bf16 => DType::BF16,
            Precision::F16 => DType::F16,
            Precision::F32 => DType::F32,
        };
        Ok(Tensor::from_raw_buffer(&bytes, dtype, &[rows, columns], &Device::Cpu)?)
    }
}

/// Rows of a whole number of GGUF's blocks.
pub trait Blocks: Sync {
    fn read_blocks(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()>;
}

/// A matrix of noise, for checks and benchmarks. Its products with unit inputs are near unit size.
pub struct Synthetic {
    pub precision: Precision,
    pub rows: usize,
    pub columns: usize,
}

impl Matrix for Synthetic {
    fn precision(&self) -> Precision {
        self.precision
    }

    fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let scale = (self.columns as f32).sqrt().recip();
        for (element, index) in
            bytes.chunks_exact_mut(self.precision.bytes()).zip(rows.start * self.columns..)
        {
            let value = scale * noise(index as u64);
            match self.precision {
                Precision::Bf16 => element.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                Precision::F16 => element.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                Precision::F32 => element.copy_from_slice(&value.to_le_bytes()),
            }
        }
        Ok(())
    }
}

/// A fixed, irregular number in [-2, 2) for each index.
pub(super) fn noise(index: u64) -> f32 {
    let mixed = index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(mixed | 1) >> 40) as f32 / (1 << 22) as f32 - 2.0
}
