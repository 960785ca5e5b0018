//! The operations on an NVIDIA GPU: weights and cache in bf16, and activations in f32.
//!
//! Only `driver.rs` needs CUDA. The tests run all the rest, kernels included, on the host.

mod attention;
mod cache;
#[cfg(feature = "cuda")]
mod driver;
mod linear;
mod logits;
mod plan;
mod runtime;
#[cfg(test)]
pub mod tests;

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::DType::{BF16, F32, U32};
use candle_core::{DType, Device, Tensor};
use half::bf16;

use self::cache::Cache;
#[cfg(feature = "cuda")]
pub use self::driver::Driver;
use self::plan::LONG_ROWS;
use self::runtime::Argument::{self, Count, Float, Tensor as At, Words};
use self::runtime::Launch;
pub use self::runtime::Runtime;
use super::recurrence::{RecurrentOp, SlotId, StateRun, TensorStates};
use super::{
    Activation, Angles, Attention, Best, BlockId, Fusion, Greedy, Heads, Matrix, Norm, Ops, Quantization,
    Run, Upload, Uploaded,
};

const WARP: usize = 32;
const THREADS: usize = 256;
/// Columns for each thread of a kernel on rows, and the most blocks that share a row.
const COLUMNS_EACH: usize = 4;
const MAX_BLOCKS_IN_ROW: usize = 1024;

pub struct Cuda<R> {
    runtime: R,
    /// [`LONG_ROWS`], but for tests.
    long_rows: usize,
}

impl<R: Runtime> Cuda<R> {
    pub fn new(runtime: R) -> Self {
        Self { runtime, long_rows: LONG_ROWS }
    }

    fn floats(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.runtime.allocate((rows, width).into(), F32)
    }

    /// Launches a kernel whose blocks share rows as those of `rows.cu` do.
    ///
    /// # Safety
    /// As for [`Runtime::launch`].
    unsafe fn on_rows(
        &self,
        kernel: &str,
        (rows, width): (usize, usize),
        arguments: &[Argument],
    ) -> Result<()> {
        let grid = [rows, width.div_ceil(THREADS * COLUMNS_EACH).min(MAX_BLOCKS_IN_ROW), 1];
        let threads = THREADS.min(width.next_multiple_of(WARP));
        // SAFETY: the caller's promise.
        if rows * width == 0 {
            Ok(())
        } else {
            unsafe { self.runtime.launch(Launch { kernel, grid, threads, arguments }) }
        }
    }

    /// Between tensors of 32-bit elements, whatever their types.
    fn copy_words(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        let count = from.elem_count();
        ensure!(count == to.elem_count() && [from, to].iter().all(|side| side.dtype().size_in_bytes() == 4));
        let arguments = [At(from, from.dtype()), At(to, to.dtype()), Count(count)];
        // SAFETY: both have that many words.
        unsafe { self.on_rows("copy_words", (1, count), &arguments) }
    }

    /// One upload, and a view of it for each part.
    fn upload_words(&self, parts: &[&[u32]]) -> Result<Vec<Tensor>> {
        views(&self.runtime.upload(&parts.concat())?, parts)
    }

    /// `kernel` reads a table of that type, and gives zeros for a row that it lacks.
    fn rows_of(&self, kernel: &str, table: &Tensor, dtype: DType, rows: &Tensor) -> Result<Tensor> {
        let ((height, width), count) = (table.dims2()?, rows.dims1()?);
        let out = self.floats(count, width)?;
        // SAFETY: the kernel reads only rows below `height`.
        unsafe {
            self.on_rows(
                kernel,
                (count, width),
                &[At(table, dtype), At(rows, U32), At(&out, F32), Count(height), Count(width)],
            )
        }?;
        Ok(out)
    }
}

impl<R: Runtime> Ops for Cuda<R> {
    type Linear = Tensor;
    type Cache = Cache;
    type States = TensorStates;

    const IS_BF16: bool = true;
    const FUSES: bool = true;
    const LOGIT_ROWS: usize = 256;

    fn device(&self) -> &Device {
        self.runtime.device()
    }

    fn arithmetic(&self) -> String {
        "cuda, bf16 products, bf16 cache and exports".to_owned()
    }

    fn attends_in_bf16(&self, positions: &Range<usize>) -> bool {
        positions.len() >= self.long_rows
    }

    fn load_linear(&self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Tensor> {
        ensure!(quantization.is_none(), "--quantize is for the CPU; drop it, or add --device cpu");
        Ok(matrix.as_stored()?.to_dtype(BF16)?.to_device(self.device())?)
    }

    /// cuBLAS changes its method with the number of rows, so drafts would change the output.
    fn free_rows(&self, _: bool) -> usize {
        1
    }

    fn new_cache(&self, heads: Heads, layers: usize, blocks: usize) -> Result<Cache> {
        Cache::new(&self.runtime, heads, layers, blocks)
    }

    fn copy_block(&self, cache: &mut Cache, from: BlockId, to: BlockId) -> Result<()> {
        self.copy_words(&cache.block(from)?, &cache.block(to)?)
    }

    fn export_block(&self, cache: &Cache, block: BlockId) -> Result<Vec<u8>> {
        let block = cache.block(block)?;
        let mut bytes = vec![0; size_of::<u32>() * block.elem_count()];
        self.runtime.download(&block, &mut bytes)?;
        Ok(bytes)
    }

    fn import_block(&self, cache: &mut Cache, block: BlockId, bytes: &[u8]) -> Result<()> {
        let block = cache.block(block)?;
        ensure!(bytes.len() == size_of::<u32>() * block.elem_count(), "the KV block is of another size");
        super::ensure_finite(bytes, |half| bf16::from_ne_bytes(half).is_finite())?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        self.copy_words(&self.runtime.upload(&words)?, &block)
    }

    fn upload(&self, caches: Vec<(&mut Cache, &[Run])>, upload: Upload) -> Result<Uploaded> {
        let floats = upload.floats.concat();
        let parts = [upload.integers, &[bytemuck::cast_slice(&floats)]].concat();
        let mut integers = self.stage(caches, &parts)?;
        // candle cannot view words as floats.
        let whole = self.runtime.allocate(floats.len().max(1).into(), F32)?;
        self.copy_words(&integers.remove(upload.integers.len()), &whole.narrow(0, 0, floats.len())?)?;
        Ok(Uploaded { integers, floats: views(&whole, upload.floats)? })
    }

    fn new_states(&self, parts: &[usize], slots: usize) -> Result<TensorStates> {
        Ok(TensorStates::new(parts, slots))
    }

    fn copy_state(&self, states: &mut TensorStates, from: SlotId, to: SlotId) -> Result<()> {
        states.copy(from, to)
    }

    fn export_state(&self, states: &TensorStates, slot: SlotId) -> Result<Vec<u8>> {
        states.export(slot)
    }

    fn import_state(&self, states: &mut TensorStates, slot: SlotId, bytes: &[u8]) -> Result<()> {
        states.import(slot, bytes, self.device())
    }

    fn recur(
        &self,
        op: &RecurrentOp,
        states: &mut TensorStates,
        part: usize,
        runs: &[StateRun],
    ) -> Result<Tensor> {
        op.apply(states, part, runs)
    }

    fn lookup(&self, table: &Tensor, rows: &Tensor) -> Result<Tensor> {
        self.rows_of("look_up", table, BF16, rows)
    }

    fn select_rows(&self, x: &Tensor, rows: &Tensor) -> Result<Tensor> {
        self.rows_of("select_rows", x, F32, rows)
    }

    fn linear(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        self.project(x, weights, None, Fusion::default())
    }

    fn fused_linear(
        &self,
        x: &Tensor,
        weights: &Tensor,
        bias: Option<&Tensor>,
        fusion: Fusion,
    ) -> Result<Tensor> {
        self.project(x, weights, bias, fusion)
    }

    fn logits(
        &self,
        x: &Tensor,
        weights: &Tensor,
        greedy: Greedy,
        out: &mut [f32],
    ) -> Result<Vec<Option<Best>>> {
        self.download_logits(&self.linear(x, weights)?, greedy, out)
    }

    fn add_scaled(&self, x: &Tensor, update: &Tensor, scale: f32) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        ensure!(update.dims() == [rows, width] || update.dims() == [width], "cannot add {update:?} to {x:?}");
        let (out, stride) = (self.floats(rows, width)?, if update.rank() == 1 { 0 } else { width });
        let arguments =
            [At(x, F32), At(update, F32), At(&out, F32), Count(width), Count(stride), Float(scale)];
        // SAFETY: the shapes were checked above.
        unsafe { self.on_rows("add_scaled", (rows, width), &arguments) }?;
        Ok(out)
    }

    fn rms_norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        ensure!(norm.weight.dims() == [width], "a norm of {:?} does not fit {x:?}", norm.weight.shape());
        let out = self.floats(rows, width)?;
        let arguments = [At(x, F32), At(&norm.weight, F32), At(&out, F32), Count(width), Float(norm.epsilon)];
        // SAFETY: the shapes were checked above.
        unsafe { self.on_rows("rms_norm", (rows, width), &arguments) }?;
        Ok(out)
    }

    fn layer_norm(&self, x: &Tensor, norm: &Norm, bias: &Tensor) -> Result<Tensor> {
        Ok(candle_nn::ops::layer_norm(x, &norm.weight, bias, norm.epsilon)?)
    }

    fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        activation.apply(x)
    }

    fn gated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.gate(x, activation)
    }

    fn rotary(
        &self,
        qkv: &Tensor,
        heads: Heads,
        angles: Option<&Angles>,
        norm: Option<&Norm>,
    ) -> Result<Tensor> {
        let ((rows, width), size) = (qkv.dims2()?, heads.size);
        let normalized = norm.map_or(0, |norm| norm.weight.elem_count());
        let pairs = angles.map_or(Ok(0), |angles| angles.cos.dim(1))?;
        ensure!(
            width == heads.row_width()
                && normalized.is_multiple_of(size)
                && 2 * pairs <= size
                && angles.is_none_or(|Angles { cos, sin }| cos.dims() == [rows, pairs] && sin.dims() == cos.dims()),
            "{heads:?} and their norm and angles do not fit {qkv:?}"
        );
        let sizes = [width / size, size, normalized / size, heads.query + heads.key_value, pairs];
        let rotation =
            [&sizes.map(|size| size as u32)[..], &[norm.map_or(0, |norm| norm.epsilon.to_bits())]].concat();
        let [cos, sin, norm] = [
            angles.map(|angles| &angles.cos),
            angles.map(|angles| &angles.sin),
            norm.map(|norm| &norm.weight),
        ]
        .map(|floats| Argument::or_null(floats, F32));
        let (out, grid) = (self.floats(rows, width)?, [rows, (width / size).div_ceil(THREADS / WARP), 1]);
        let arguments = [At(qkv, F32), cos, sin, norm, At(&out, F32), Words(&rotation)];
        // SAFETY: the shapes were checked above.
        unsafe {
            self.runtime.launch(Launch { kernel: "rotary", grid, threads: THREADS, arguments: &arguments })
        }?;
        Ok(out)
    }

    fn attention(&self, qkv: &Tensor, cache: &mut Cache, layer: Attention, runs: &[Run]) -> Result<Tensor> {
        self.attend(qkv, cache, layer, runs)
    }
}

/// Consecutive views of `whole`, each as long as one of `parts`.
fn views<T>(whole: &Tensor, parts: &[&[T]]) -> Result<Vec<Tensor>> {
    let starts = parts.iter().scan(0, |end, part| Some(std::mem::replace(end, *end + part.len())));
    starts.zip(parts).map(|(start, part)| Ok(whole.narrow(0, start, part.len())?)).collect()
}
