//! The operations on an NVIDIA GPU: weights and cache in bf16, and activations in f32.
//!
//! Only `driver.rs` needs CUDA. The tests run all the rest, kernels included, on the host.

mod attention;
mod cache;
#[cfg(feature = "cuda")]
mod driver;
mod plan;
mod runtime;
#[cfg(test)]
pub mod tests;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use half::{bf16, f16};

use self::cache::Cache;
#[cfg(feature = "cuda")]
pub use self::driver::Driver;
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
}

impl<R: Runtime> Cuda<R> {
    pub fn new(runtime: R) -> Self {
        Self { runtime }
    }

    fn floats(&self, rows: usize, width: usize) -> Result<Tensor> {
        self.runtime.allocate((rows, width).into(), DType::F32)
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
        // SAFETY: both have that many words.
        unsafe { self.on_rows("copy_words", (1, count), &[At(from), At(to), Count(count)]) }
    }

    /// One upload, and a view of it for each part.
    fn upload_words(&self, parts: &[&[u32]]) -> Result<Vec<Tensor>> {
        views(&self.runtime.upload(&parts.concat())?, parts)
    }

    /// `kernel` gives zeros for a row that the table lacks.
    fn rows_of(&self, kernel: &str, table: &Tensor, rows: &Tensor) -> Result<Tensor> {
        let ((height, width), count) = (table.dims2()?, rows.dims1()?);
        ensure!(rows.dtype() == DType::U32);
        let out = self.floats(count, width)?;
        // SAFETY: the kernel reads only rows below `height`.
        unsafe {
            self.on_rows(
                kernel,
                (count, width),
                &[At(table), At(rows), At(&out), Count(height), Count(width)],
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
        let arguments =
            [At(&changed), At(qkv), weights.map_or(Null, At), Count(shape.1), Count(changed_width)];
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
        "cuda, bf16 products, bf16 cache".to_owned()
    }

    fn load_linear(&self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Tensor> {
        ensure!(quantization.is_none(), "--quantize is for the CPU; drop it, or add --device cpu");
        Ok(matrix.as_stored()?.to_dtype(DType::BF16)?.to_device(self.device())?)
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
        let copy = self.runtime.allocate(block.shape().clone(), DType::U32)?;
        self.copy_words(&block, &copy)?;
        let narrow = |value: &bf16| f16::from_f32(value.to_f32()).clamp(f16::MIN, f16::MAX);
        Ok(bytemuck::cast_slice(&self.runtime.download(&copy)?)
            .iter()
            .map(narrow)
            .flat_map(f16::to_ne_bytes)
            .collect())
    }

    fn import_block(&self, cache: &mut Cache, block: BlockId, bytes: &[u8]) -> Result<()> {
        let values = super::finite_halves(bytes)?;
        let block = cache.block(block)?;
        ensure!(values.len() == 2 * block.elem_count(), "the KV block is of another size");
        let word = |pair: &[f16; 2]| bytemuck::cast(pair.map(|value| bf16::from_f32(value.to_f32())));
        self.copy_words(&self.runtime.upload(&Vec::from_iter(values.as_chunks().0.iter().map(word)))?, &block)
    }

    fn upload(&self, caches: Vec<(&mut Cache, &[Run])>, upload: Upload) -> Result<Uploaded> {
        let floats = upload.floats.concat();
        let parts = [upload.integers, &[bytemuck::cast_slice(&floats)]].concat();
        let mut integers = self.stage(caches, &parts)?;
        // candle cannot view words as floats.
        let whole = self.runtime.allocate(floats.len().max(1).into(), DType::F32)?;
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
        self.rows_of("look_up", table, rows)
    }

    fn select_rows(&self, x: &Tensor, rows: &Tensor) -> Result<Tensor> {
        ensure!(x.dtype() == DType::F32);
        self.rows_of("select_rows", x, rows)
    }

    fn linear(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let (x, (outputs, inputs)) = (x.contiguous()?.to_dtype(DType::BF16)?, weights.dims2()?);
        ensure!(x.dims2()?.1 == inputs, "a layer of {inputs} inputs was given {:?}", x.shape());
        let out = self.floats(x.dim(0)?, outputs)?;
        // SAFETY: `load_linear` makes contiguous weights in bf16, and the shapes were checked above.
        unsafe { self.runtime.multiply(&x, weights, &out) }?;
        Ok(out)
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
        let gathered = self.runtime.allocate((2 * rows + whole_rows * width).into(), DType::U32)?;
        let arguments =
            [At(&logits), At(&gathered), Words(&bits), Count(width), Count(greedy.tokens.min(width))];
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
        let arguments = [At(x), At(update), At(&out), Count(width), Count(stride), Float(scale)];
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
        // SAFETY: each row of `x` is two of `out`.
        unsafe { self.on_rows("gated", (rows, both / 2), &[At(x), At(&out), Count(both / 2), Count(kind)]) }?;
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
            let ones = Tensor::ones(heads.size, DType::F32, self.device())?;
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
