//! The tuned CPU kernels, which work directly on the storage of candle's tensors.
//!
//! [`Cpu`] checks shapes and calls [`kernels`], which is compiled once for each instruction set in [`isa`].
//! A matrix product goes on to [`linear`], which runs a [`tile`] over packed [`weights`]. The other
//! operations are in [`attention`], [`elementwise`] and [`recurrence`].

mod attention;
mod elementwise;
mod isa;
mod kernels;
mod level;
mod linear;
mod memory;
mod recurrence;
mod roofline;
mod row_blocks;
mod storage;
#[cfg(test)]
mod tests;
mod tile;
mod weights;

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};

use self::attention::Cache;
use self::elementwise::rows::{Rotation, map_rows};
use self::kernels::Kernels;
pub use self::level::Level;
use self::linear::Rows;
use self::memory::Arena;
use self::recurrence::States;
use self::storage::with_values;
use self::weights::packed::Packed;
use self::weights::packer::Packer;
use super::check::Case;
use super::{
    Activation, Angles, Attention, Best, BlockId, CacheType, Greedy, Heads, Matrix, Norm, Ops, Quantization,
    RecurrentOp, Run, SlotId, StateRun, Workers,
};

pub struct Cpu {
    level: Level,
    cache_type: CacheType,
    kernels: Box<dyn Kernels>,
    workers: Arc<Workers>,
    arena: Mutex<Arena>,
}

impl Cpu {
    pub fn new(level: Level, workers: Arc<Workers>) -> Result<Self> {
        let kernels =
            level.kernels().with_context(|| format!("this CPU has no {level}; use --kernels auto"))?;
        Ok(Self { level, cache_type: CacheType::Auto, kernels, workers, arena: Mutex::default() })
    }

    pub fn with_cache(self, cache_type: CacheType) -> Self {
        Self { cache_type, ..self }
    }

    /// This level if its results are right on a small case, and otherwise the generic one.
    pub fn checked(self) -> Result<Self> {
        let outcome = catch_unwind(AssertUnwindSafe(|| Case::start_up().check(&self)));
        match outcome.unwrap_or_else(|_| bail!("a kernel panics")) {
            Ok(()) => Ok(self),
            Err(error) if self.level == Level::Generic => {
                bail!("{error:#} on this CPU; use --kernels portable")
            }
            Err(error) => {
                tracing::warn!("at kernel level {}, {error:#}; falling back to generic", self.level);
                Self::new(Level::Generic, self.workers)?.with_cache(self.cache_type).checked()
            }
        }
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// A matrix `width` wide, each of whose rows `fill` computes from its index and that row of `x`.
    fn map(
        &self,
        x: &Tensor,
        width: usize,
        fill: impl Fn(usize, &[f32], &mut [f32]) + Sync,
    ) -> Result<Tensor> {
        let (rows, input_width) = x.dims2()?;
        let values = with_values(x, |x| {
            Ok(map_rows(&self.workers, rows, width, |row, out| {
                fill(row, &x[row * input_width..][..input_width], out)
            }))
        })?;
        Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
    }

    fn products(&self, x: &Tensor, picks: Option<&[usize]>, matrices: &[(&Packed, usize)]) -> Result<Tensor> {
        let outputs = matrices.first().context("a product has no matrix")?.0.outputs;
        let shape = (matrices.iter().map(|(_, rows)| rows).sum::<usize>(), outputs);
        let len = shape.0 * shape.1;
        let mut values = Vec::with_capacity(len);
        self.multiply((x, picks), matrices, &mut values.spare_capacity_mut()[..len])?;
        // SAFETY: the product wrote every element.
        unsafe { values.set_len(len) };
        Ok(Tensor::from_vec::<_, f32>(values, shape, &Device::Cpu)?)
    }

    /// Each matrix in turn takes so many rows: those of `x`, or those that `picks` lists.
    fn multiply(
        &self,
        (x, picks): (&Tensor, Option<&[usize]>),
        matrices: &[(&Packed, usize)],
        out: &mut [MaybeUninit<f32>],
    ) -> Result<()> {
        let width = x.dim(1)?;
        for (weights, _) in matrices {
            ensure!(
                width == weights.inputs,
                "a layer of {} inputs was given {:?}",
                weights.inputs,
                x.shape()
            );
        }
        with_values(x, |values| {
            self.kernels.linear(&self.workers, Rows { values, width, picks }, matrices, out);
            Ok(())
        })
    }
}

impl Ops for Cpu {
    type Linear = Packed;
    type Cache = Cache;
    type States = States;

    const QUANTIZES: bool = true;
    const ROUNDS_SOFTMAX: bool = true;

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn arithmetic(&self) -> String {
        let cache = if self.cache_type == CacheType::Int8 { "int8" } else { "int16" };
        // Every level gives the same bits.
        format!("tuned CPU kernels, int16 products, {cache} cache in strips")
    }

    fn load_linear(&self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Packed> {
        let mut arena = self.arena.lock().unwrap_or_else(PoisonError::into_inner);
        Packer { kernels: self.kernels.as_ref(), arena: &mut arena, workers: &self.workers }
            .pack(matrix, quantization)
    }

    fn free_rows(&self, is_quantized: bool) -> usize {
        self.kernels.tile_rows(is_quantized)
    }

    fn cache_type(&self) -> CacheType {
        self.cache_type
    }

    fn block_bytes(&self, heads: Heads, layers: usize) -> usize {
        Cache::block_bytes(heads, layers, self.cache_type)
    }

    fn new_cache(&self, heads: Heads, layers: usize, blocks: usize) -> Result<Cache> {
        Cache::new(heads, layers, blocks, self.cache_type)
    }

    fn new_working_cache(&self, heads: Heads, blocks: usize) -> Result<Cache> {
        Cache::new(heads, 1, blocks, CacheType::Auto)
    }

    fn copy_block(&self, cache: &mut Cache, from: BlockId, to: BlockId) -> Result<()> {
        cache.copy_block(from, to);
        Ok(())
    }

    fn export_block(&self, cache: &Cache, block: BlockId) -> Result<Vec<u8>> {
        Ok(cache.block(block).to_vec())
    }

    fn import_block(&self, cache: &mut Cache, block: BlockId, bytes: &[u8]) -> Result<()> {
        cache.import_block(block, bytes)
    }

    fn lookup(&self, table: &Packed, rows: &Tensor) -> Result<Tensor> {
        let rows: Vec<u32> = rows.to_vec1()?;
        let mut values = Vec::with_capacity(rows.len() * table.inputs);
        for &row in &rows {
            ensure!((row as usize) < table.outputs, "there is no embedding for token {row}");
            table.append_row(row as usize, &mut values);
        }
        Ok(Tensor::from_vec(values, (rows.len(), table.inputs), &Device::Cpu)?)
    }

    fn linear(&self, x: &Tensor, weights: &Packed) -> Result<Tensor> {
        self.products(x, None, &[(weights, x.dim(0)?)])
    }

    fn grouped_linear(
        &self,
        x: &Tensor,
        picks: Option<&[usize]>,
        matrices: &[(&Packed, usize)],
    ) -> Result<Option<Tensor>> {
        self.products(x, picks, matrices).map(Some)
    }

    fn by_rows<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        width: usize,
        work: impl Fn(&Self, [&Tensor; N]) -> Result<Tensor> + Sync,
    ) -> Result<Tensor> {
        row_blocks::in_blocks(&self.workers, inputs, width, |parts| work(self, parts))
    }

    fn logits(&self, x: &Tensor, weights: &Packed, _: Greedy, out: &mut [f32]) -> Result<Vec<Option<Best>>> {
        // SAFETY: the two types have one layout, and the product leaves every element initialised.
        let out = unsafe { &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<f32>]) };
        self.multiply((x, None), &[(weights, x.dim(0)?)], out)?;
        Ok(Vec::new())
    }

    fn add_scaled(&self, x: &Tensor, update: &Tensor, scale: f32) -> Result<Tensor> {
        let width = x.dim(1)?;
        let stride = if update.rank() == 1 { 0 } else { width };
        with_values(update, |update| {
            self.map(x, width, |row, x, out| {
                self.kernels.add_scaled(x, &update[row * stride..][..width], scale, out)
            })
        })
    }

    fn weighted_sums(&self, x: &Tensor, terms: &[(usize, f32)], per_row: usize) -> Result<Tensor> {
        let (rows, width) = (terms.len() / per_row, x.dim(1)?);
        let values = with_values(x, |x| {
            Ok(map_rows(&self.workers, rows, width, |row, sums| {
                for &(term, weight) in &terms[row * per_row..][..per_row] {
                    self.kernels.accumulate(&x[term * width..][..width], weight, sums);
                }
            }))
        })?;
        Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
    }

    fn rms_norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        with_values(&norm.weight, |weight| {
            self.map(x, weight.len(), |_, x, out| {
                out.copy_from_slice(x);
                self.kernels.rms_norm(out, weight, norm.epsilon);
            })
        })
    }

    fn layer_norm(&self, x: &Tensor, norm: &Norm, bias: &Tensor) -> Result<Tensor> {
        with_values(&norm.weight, |weight| {
            with_values(bias, |bias| {
                self.map(x, weight.len(), |_, x, out| {
                    self.kernels.layer_norm(x, (weight, norm.epsilon), bias, out)
                })
            })
        })
    }

    fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.map(x, x.dim(1)?, |_, x, out| self.kernels.activate(activation, x, None, out))
    }

    fn gated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        self.map(x, x.dim(1)? / 2, |_, x, out| {
            let (gates, ups) = x.split_at(out.len());
            self.kernels.activate(activation, gates, Some(ups), out)
        })
    }

    fn rotary(
        &self,
        qkv: &Tensor,
        heads: Heads,
        angles: Option<&Angles>,
        norm: Option<&Norm>,
    ) -> Result<Tensor> {
        let pairs = angles.map_or(Ok(0), |angles| angles.cos.dim(1))?;
        let rotate = |cos: &[f32], sin: &[f32], norm: Option<(&[f32], f32)>| {
            self.map(qkv, heads.row_width(), |row, qkv, out| {
                out.copy_from_slice(qkv);
                let (cos, sin) = (&cos[row * pairs..][..pairs], &sin[row * pairs..][..pairs]);
                self.kernels.rotary(out, heads, &Rotation { cos, sin, norm });
            })
        };
        let with_norm = |cos: &[f32], sin: &[f32]| match norm {
            Some(norm) => with_values(&norm.weight, |weight| rotate(cos, sin, Some((weight, norm.epsilon)))),
            None => rotate(cos, sin, None),
        };
        let Some(angles) = angles else { return with_norm(&[], &[]) };
        with_values(&angles.cos, |cos| with_values(&angles.sin, |sin| with_norm(cos, sin)))
    }

    fn new_states(&self, parts: &[usize], slots: usize) -> Result<States> {
        States::new(parts, slots)
    }

    fn copy_state(&self, states: &mut States, from: SlotId, to: SlotId) -> Result<()> {
        states.copy(from, to)
    }

    fn export_state(&self, states: &States, slot: SlotId) -> Result<Vec<u8>> {
        states.export(slot)
    }

    fn import_state(&self, states: &mut States, slot: SlotId, bytes: &[u8]) -> Result<()> {
        states.import(slot, bytes)
    }

    fn recur(&self, op: &RecurrentOp, states: &mut States, part: usize, runs: &[StateRun]) -> Result<Tensor> {
        self.kernels.recur(&self.workers, op, states, part, runs)
    }

    fn attention(&self, qkv: &Tensor, cache: &mut Cache, layer: Attention, runs: &[Run]) -> Result<Tensor> {
        let rows: usize = runs.iter().map(|run| run.rows).sum();
        ensure!(
            qkv.dims() == [rows, layer.row_width(cache.heads)],
            "attention over {rows} rows was given {:?}",
            qkv.shape()
        );
        let only = layer.only.map(Tensor::to_vec1::<u32>).transpose()?;
        let batch = (runs, only.as_deref());
        let values =
            with_values(qkv, |qkv| Ok(self.kernels.attend(&self.workers, qkv, cache, layer, batch)))?;
        Ok(Tensor::from_vec(values, (rows, cache.heads.query_width()), &Device::Cpu)?)
    }
}
