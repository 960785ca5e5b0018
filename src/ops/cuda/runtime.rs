//! What launches the kernels: NVIDIA's driver, or in tests the host.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Shape, Tensor};

/// It needs `ptx.cu` before it, or the host's stand-in for that.
pub const SOURCE: &str = concat!(
    include_str!("common.cu"),
    include_str!("rows.cu"),
    include_str!("linear.cu"),
    include_str!("pages.cu"),
    include_str!("attention.cu"),
    include_str!("prompts.cu"),
    include_str!("logits.cu"),
);

/// The names of the kernels in [`SOURCE`].
pub const KERNELS: [&str; 21] = [
    "write_cache",
    "attend_64",
    "attend_128",
    "attend_256",
    "attend_512",
    "merge_splits",
    "attend_long_64",
    "attend_long_128",
    "attend_long_256",
    "attend_long_512",
    "find_best",
    "copy_words",
    "select_rows",
    "look_up",
    "add_scaled",
    "rms_norm",
    "rotary",
    "linear_8",
    "linear_16",
    "prepare_inputs",
    "finish_outputs",
];

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// The address of a contiguous tensor's first element, and the type that the kernel reads there.
    Tensor(&'a Tensor, DType),
    Null,
    Count(usize),
    Float(f32),
    /// A struct of these fields.
    Words(&'a [u32]),
}

/// Room for any argument, of which a launch reads as much as the kernel's parameter takes.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Encoded(pub [u32; 8]);

impl<'a> Argument<'a> {
    pub fn or_null(tensor: Option<&'a Tensor>, dtype: DType) -> Self {
        tensor.map_or(Self::Null, |tensor| Self::Tensor(tensor, dtype))
    }

    /// The argument and its size in bytes. `address` gives a tensor's.
    pub fn encode(self, address: impl FnOnce(&Tensor) -> Result<u64>) -> Result<(Encoded, usize)> {
        let mut encoded = Encoded::default();
        let mut set = |words: &[u32]| {
            encoded.0[..words.len()].copy_from_slice(words);
            size_of_val(words)
        };
        let size = match self {
            Self::Tensor(tensor, dtype) => {
                ensure!(tensor.dtype() == dtype, "a CUDA kernel needs {dtype:?}, and was given {tensor:?}");
                ensure!(tensor.is_contiguous(), "the CUDA kernels need contiguous tensors");
                set(bytemuck::cast_slice(&[address(tensor)?]))
            }
            Self::Null => set(&[0, 0]),
            Self::Count(count) => set(&[count.try_into()?]),
            Self::Float(value) => set(&[value.to_bits()]),
            Self::Words(words) => set(words),
        };
        Ok((encoded, size))
    }
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kernel: &'a str,
    pub grid: [usize; 3],
    pub threads: usize,
    pub arguments: &'a [Argument<'a>],
}

/// The rows, inputs and outputs of [`Runtime::multiply`], if these are whole matrices that fit it.
pub fn product_sizes(x: &Tensor, weights: &Tensor, out: &Tensor) -> Result<[usize; 3]> {
    let ((rows, inputs), outputs) = (x.dims2()?, weights.dim(0)?);
    for (tensor, dtype, dims) in [
        (x, DType::BF16, [rows, inputs]),
        (weights, DType::BF16, [outputs, inputs]),
        (out, DType::F32, [rows, outputs]),
    ] {
        let fits = tensor.dtype() == dtype && tensor.dims() == dims && tensor.is_contiguous();
        ensure!(fits, "a product needs {dims:?} in {dtype:?}, and was given {tensor:?}");
    }
    Ok([rows, inputs, outputs])
}

pub trait Runtime: Send + 'static {
    fn device(&self) -> &Device;

    /// How many of these the GPU has. Each runs blocks of threads on its own.
    fn multiprocessors(&self) -> usize;

    /// A tensor whose elements may be anything until a kernel writes them.
    fn allocate(&self, shape: Shape, dtype: DType) -> Result<Tensor>;

    fn upload(&self, words: &[u32]) -> Result<Tensor> {
        Ok(Tensor::new(words, self.device())?)
    }

    /// Copies a contiguous tensor of as many bytes as `out` has, whatever its type.
    fn download(&self, tensor: &Tensor, out: &mut [u8]) -> Result<()>;

    /// `x` times the transposed `weights`, both in bf16, into `out` in f32. It must check them by [`product_sizes`].
    fn multiply(&self, x: &Tensor, weights: &Tensor, out: &Tensor) -> Result<()>;

    /// # Safety
    /// The arguments must fit the kernel's parameters, and cover all that it reads and writes. A tensor
    /// that is not of the type given with it is an error.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;
}
