//! The operations on an NVIDIA GPU: weights and cache in bf16, and activations in f32.
//!
//! Only `driver.rs` needs CUDA. The tests run all the rest, kernels included, on the host.

mod attention;
mod cache;
#[cfg(feature = "cuda")]
mod driver;
mod plan;
mod product;
mod prompts;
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
use self::plan::LongRuns;
use self::product::Product;
use self::runtime::Argument::{self, Count, Float, Null, Tensor as At, Words};
use self::runtime::Launch;
pub use self::runtime::Runtime;
use super::recurrence::{RecurrentOp, SlotId, StateRun, TensorStates};
use super::{
    Activation, Angles, Attention, Best, BlockId, Greedy, Heads, Matrix, Norm, Ops, Portable, Quantization,
    Run, Upload, Uploaded,
};

const WARP: usize = 32;
const THREADS: usize = 256;
/// Columns for each thread of a kernel on rows, and the most blocks that share a row.
const COLUMNS_EACH: usize = 4;
const MAX_BLOCKS_IN_ROW: usize = 1024;
/// The activations that `gated` in `rows.cu` has, in its order.
const GATED_KINDS: [Activation; 5] =
    [Activation::Silu, Activation::GeluTanh, Activation::Gelu, Activation::QuickGelu, Activation::Relu];

pub struct Cuda<R> {
    runtime: R,
    long_runs: LongRuns,
}

impl<R: Runtime> Cuda<R> {
    pub fn new(runtime: R) -> Self {
        Self { runtime, long_runs: LongRuns::DEFAULT }
    }

    fn floats(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.runtime.allocate((rows, width).into(), F32)
    }

    /// See [`Product`].
    fn multiply(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let out = self.runtime.allocate((x.dim(0)?, x.dim(1)?, weights.dim(1)?).into(), F32)?;
        // SAFETY: the product is as it was made.
        unsafe { self.runtime.multiply(Product::new(x, weights, &out)?) }?;
        Ok(out)
    }

    /// Launches a kernel of `rows.cu`.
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

    /// See `restore_values` in `rows.cu`.
    fn restore_values(
        &self,
        changed: &Tensor,
        qkv: &Tensor,
        heads: Heads,
        weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (shape, changed_width) = (qkv.dims2()?, heads.query_width() + heads.key_width());
        ensure!(
            shape.1 == heads.row_width()
                && weights.is_none_or(|weights| weights.elem_count() == changed_width)
        );
        let changed = changed.reshape(shape)?;
        let weights = weights.map_or(Null, |weights| At(weights, F32));
        let arguments = [At(&changed, F32), At(qkv, F32), weights, Count(shape.1), Count(changed_width)];
        // SAFETY: the shapes were checked above.
        unsafe { self.on_rows("restore_values", shape, &arguments) }?;
        Ok(changed)
    }
}

impl<R: Runtime> Ops for Cuda<R> {
    type Linear = Tensor;
    type Cache = Cache;
    type States = TensorStates;

    const IS_BF16: bool = true;
    /// The bits of `Rows` in `logits.cu`.
    const LOGIT_ROWS: usize = 256;

    fn device(&self) -> &Device {
        self.runtime.device()
    }

    fn arithmetic(&self) -> String {
        "cuda, bf16 products, bf16 cache and exports".to_owned()
    }

    fn attends_in_bf16(&self, positions: &Range<usize>) -> bool {
        self.long_runs.includes(positions)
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
        // candle downloads all of a view's storage, so the block is copied out first.
        let block = cache.block(block)?;
        let copy = self.runtime.allocate(block.shape().clone(), U32)?;
        self.copy_words(&block, &copy)?;
        Ok(bytemuck::cast_slice(&self.runtime.download(&copy)?).to_vec())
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
        // Reshaping gives a dimension of one the stride that cuBLAS expects.
        let alone = |matrix: &Tensor| matrix.reshape((1, matrix.dims2()?.0, matrix.dim(1)?));
        Ok(self.multiply(&alone(x)?.to_dtype(BF16)?, &alone(weights)?)?.squeeze(0)?)
    }

    fn logits(
        &self,
        x: &Tensor,
        weights: &Tensor,
        greedy: Greedy,
        out: &mut [f32],
    ) -> Result<Vec<Option<Best>>> {
        let logits = self.linear(x, weights)?;
        let (rows, width) = logits.dims2()?;
        ensure!(
            rows <= Self::LOGIT_ROWS && out.len() == rows * width,
            "too many logits were asked for at once"
        );
        let mut bits = [0; 8];
        (0..rows).filter(|&row| greedy.has(row)).for_each(|row| bits[row / 32] |= 1 << (row % 32));
        let whole_rows = (0..rows).filter(|&row| !greedy.has(row)).count();
        let gathered = self.runtime.allocate((2 * rows + whole_rows * width).into(), U32)?;
        let arguments = [
            At(&logits, F32),
            At(&gathered, U32),
            Words(&bits),
            Count(width),
            Count(greedy.tokens.min(width)),
        ];
        let launch = Launch {
            kernel: "gather_logits",
            grid: [rows, 1, 1],
            threads: 4 * THREADS,
            arguments: &arguments,
        };
        // SAFETY: `gathered` has room for a `Best` for each row, and for the rows that are not greedy.
        unsafe { self.runtime.launch(launch) }?;

        let gathered = self.runtime.download(&gathered)?;
        let (bests, whole) = gathered.split_at(2 * rows);
        let targets = out.chunks_exact_mut(width).enumerate().filter(|&(row, _)| !greedy.has(row));
        for ((_, target), row) in targets.zip(whole.chunks_exact(width)) {
            target.copy_from_slice(bytemuck::cast_slice(row));
        }
        let best = |(row, &[logit, token]): (usize, &[u32; 2])| {
            greedy.has(row).then_some(Best { token, logit: f32::from_bits(logit) })
        };
        Ok(bests.as_chunks().0.iter().enumerate().map(best).collect())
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
        Ok(candle_nn::ops::rms_norm(x, &norm.weight, norm.epsilon)?)
    }

    fn layer_norm(&self, x: &Tensor, norm: &Norm, bias: &Tensor) -> Result<Tensor> {
        Ok(candle_nn::ops::layer_norm(x, &norm.weight, bias, norm.epsilon)?)
    }

    fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        activation.apply(x)
    }

    fn gated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let Some(kind) = GATED_KINDS.iter().position(|&kind| kind == activation) else {
            return activation.gate(x);
        };
        let (rows, both) = x.dims2()?;
        ensure!(both.is_multiple_of(2));
        let out = self.floats(rows, both / 2)?;
        let arguments = [At(x, F32), At(&out, F32), Count(both / 2), Count(kind)];
        // SAFETY: each row of `x` is two of `out`.
        unsafe { self.on_rows("gated", (rows, both / 2), &arguments) }?;
        Ok(out)
    }

    fn rotary(
        &self,
        qkv: &Tensor,
        heads: Heads,
        angles: Option<&Angles>,
        norm: Option<&Norm>,
    ) -> Result<Tensor> {
        // candle's kernel rotates whole heads only, and `restore_values` would undo a norm of the values.
        let rotated_width = heads.query_width() + heads.key_width();
        let spares_values = norm.is_none_or(|norm| norm.weight.elem_count() == rotated_width);
        let is_whole = |angles: &&Angles| angles.cos.dims().last().map(|pairs| 2 * pairs) == Some(heads.size);
        let Some(angles) = angles.filter(|angles| spares_values && is_whole(angles)) else {
            return Portable(self.device().clone()).rotary(qkv, heads, angles, norm);
        };
        let rows = qkv.dim(0)?;
        let (mut x, by_head) = (qkv.clone(), (1, rows, heads.row_width() / heads.size, heads.size));
        if let Some(norm) = norm {
            let ones = Tensor::ones(heads.size, F32, self.device())?;
            let normalized = candle_nn::ops::rms_norm(&x.reshape(by_head)?, &ones, norm.epsilon)?;
            x = self.restore_values(&normalized, qkv, heads, Some(&norm.weight))?;
        }
        let rotated = candle_nn::rotary_emb::rope_thd(&x.reshape(by_head)?, &angles.cos, &angles.sin)?;
        self.restore_values(&rotated, qkv, heads, None)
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
