//! The operations in plain candle: they run on any device, and are the oracle for the tuned ones.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::{D, DType, Device, Tensor};
use half::f16;

use super::portable_linear::Linear;
use super::recurrence::{RecurrentOp, SlotId, StateRun, TensorStates};
use super::{
    Activation, Angles, Attention, BLOCK_TOKENS, Best, BlockId, Greedy, Heads, Matrix, Norm, Ops,
    Quantization, Run,
};

/// Attention scores that are held at once.
const MAX_SCORES: usize = 4 << 20;

pub struct Portable(pub Device);

pub struct Cache {
    heads: Heads,
    layers: usize,
    /// By block and layer: for each token, its keys and then its values.
    pages: HashMap<(BlockId, usize), Tensor>,
}

impl Cache {
    fn write(&mut self, layer: usize, run: &Run, keys_and_values: &Tensor) -> Result<()> {
        let largest = f16::MAX.to_f32();
        let rows = keys_and_values.clamp(-largest, largest)?.to_dtype(DType::F16)?;
        for (row, position) in run.positions().enumerate() {
            let key = (run.blocks[position / BLOCK_TOKENS], layer);
            let page = match self.pages.remove(&key) {
                Some(page) => page,
                None => Tensor::zeros((BLOCK_TOKENS, rows.dim(1)?), DType::F16, rows.device())?,
            };
            page.slice_set(&rows.narrow(0, row, 1)?, 0, position % BLOCK_TOKENS)?;
            self.pages.insert(key, page);
        }
        Ok(())
    }

    /// The keys and the values up to the end of the run, each as (key head, token, element). The first
    /// block that the run sees stands in for those before it, which the mask hides.
    fn read(&self, layer: Attention, run: &Run) -> Result<(Tensor, Tensor)> {
        let (tokens, first) = (run.positions().end, layer.first_visible(run.start) / BLOCK_TOKENS);
        let pages = (0..tokens.div_ceil(BLOCK_TOKENS))
            .map(|index| self.pages.get(&(run.blocks[index.max(first)], layer.layer)))
            .collect::<Option<Vec<_>>>()
            .context("a KV block was read before it was written")?;
        let both = Tensor::cat(&pages, 0)?.narrow(0, 0, tokens)?.to_dtype(DType::F32)?;
        let both = both.reshape((tokens, 2, self.heads.key_value, self.heads.size))?.permute((1, 2, 0, 3))?;
        Ok((both.get(0)?.contiguous()?, both.get(1)?.contiguous()?))
    }
}

fn normalize(x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
    let root_mean_square = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(epsilon))?.sqrt()?;
    Ok(x.broadcast_div(&root_mean_square)?.broadcast_mul(weight)?)
}

/// `x` with `first` in place of as many of its columns.
fn with_first_columns(x: &Tensor, first: &Tensor) -> Result<Tensor> {
    let (width, replaced) = (x.dim(1)?, first.dim(1)?);
    if replaced == width {
        return Ok(first.contiguous()?);
    }
    Ok(Tensor::cat(&[first, &x.narrow(1, replaced, width - replaced)?], 1)?.contiguous()?)
}

fn mask(layer: Attention, run: &Run, device: &Device) -> Result<Tensor> {
    let tokens = run.positions().end;
    let mask = run.positions().flat_map(|position| {
        let visible = layer.first_visible(position)..layer.end_of_visible(position, tokens);
        (0..tokens).map(move |other| if visible.contains(&other) { 0.0 } else { f32::NEG_INFINITY })
    });
    Ok(Tensor::from_iter(mask, device)?.reshape((run.rows, tokens))?)
}

/// Of scores that are laid out as (head, row, token).
fn softmax(scores: &Tensor, sinks: &[f32]) -> Result<Tensor> {
    if sinks.is_empty() {
        return Ok(candle_nn::ops::softmax_last_dim(scores)?);
    }
    let (heads, rows, tokens) = scores.dims3()?;
    let sinks = Tensor::from_slice(sinks, (heads, 1, 1), scores.device())?.broadcast_as((heads, rows, 1))?;
    let both = Tensor::cat(&[scores, &sinks], 2)?.contiguous()?;
    Ok(candle_nn::ops::softmax_last_dim(&both)?.narrow(2, 0, tokens)?.contiguous()?)
}

impl Ops for Portable {
    type Linear = Linear;
    type Cache = Cache;
    type States = TensorStates;

    fn device(&self) -> &Device {
        &self.0
    }

    fn arithmetic(&self) -> String {
        let device = if self.0.is_cpu() { std::env::consts::ARCH } else { "cuda" };
        format!("portable on {device}, f32 products, f16 cache")
    }

    fn load_linear(&self, matrix: &dyn Matrix, quantization: Option<Quantization>) -> Result<Linear> {
        ensure!(quantization.is_none(), "--quantize needs the tuned kernels; drop it or --kernels portable");
        Linear::new(matrix, &self.0)
    }

    /// candle changes its method with the number of rows, so drafts would change the output.
    fn free_rows(&self, _: bool) -> usize {
        1
    }

    fn new_cache(&self, heads: Heads, layers: usize, _blocks: usize) -> Result<Cache> {
        Ok(Cache { heads, layers, pages: HashMap::new() })
    }

    fn copy_block(&self, cache: &mut Cache, from: BlockId, to: BlockId) -> Result<()> {
        for layer in 0..cache.layers {
            let page =
                cache.pages.get(&(from, layer)).context("a KV block was copied before it was written")?;
            cache.pages.insert((to, layer), page.copy()?);
        }
        Ok(())
    }

    fn export_block(&self, cache: &Cache, block: BlockId) -> Result<Vec<u8>> {
        let pages = (0..cache.layers).map(|layer| {
            cache.pages.get(&(block, layer)).context("a KV block was exported before it was written")
        });
        let values = Tensor::cat(&pages.collect::<Result<Vec<_>>>()?, 0)?.flatten_all()?.to_vec1::<f16>()?;
        Ok(bytemuck::cast_slice(&values).to_vec())
    }

    fn import_block(&self, cache: &mut Cache, block: BlockId, bytes: &[u8]) -> Result<()> {
        super::ensure_finite(bytes, |half| f16::from_ne_bytes(half).is_finite())?;
        let values = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f16::from_ne_bytes));
        let shape = (BLOCK_TOKENS, 2 * cache.heads.key_width());
        ensure!(values.len() == cache.layers * shape.0 * shape.1, "the KV block is of another size");
        for (layer, page) in values.chunks_exact(shape.0 * shape.1).enumerate() {
            cache.pages.insert((block, layer), Tensor::from_slice(page, shape, &self.0)?);
        }
        Ok(())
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

    fn lookup(&self, table: &Linear, rows: &Tensor) -> Result<Tensor> {
        table.rows(rows)
    }

    fn linear(&self, x: &Tensor, weights: &Linear) -> Result<Tensor> {
        weights.multiply(x)
    }

    fn logits(&self, x: &Tensor, weights: &Linear, _: Greedy, out: &mut [f32]) -> Result<Vec<Option<Best>>> {
        out.copy_from_slice(&self.linear(x, weights)?.flatten_all()?.to_vec1()?);
        Ok(Vec::new())
    }

    fn add_scaled(&self, x: &Tensor, update: &Tensor, scale: f32) -> Result<Tensor> {
        Ok(x.broadcast_add(&(update * f64::from(scale))?)?)
    }

    fn rms_norm(&self, x: &Tensor, norm: &Norm) -> Result<Tensor> {
        normalize(x, &norm.weight, norm.epsilon)
    }

    fn layer_norm(&self, x: &Tensor, norm: &Norm, bias: &Tensor) -> Result<Tensor> {
        Ok(self.rms_norm(&x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?, norm)?.broadcast_add(bias)?)
    }

    fn activate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        activation.apply(x)
    }

    fn gated(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        activation.gate(x)
    }

    fn rotary(
        &self,
        qkv: &Tensor,
        heads: Heads,
        angles: Option<&Angles>,
        norm: Option<&Norm>,
    ) -> Result<Tensor> {
        let (rows, mut qkv) = (qkv.dim(0)?, qkv.clone());
        if let Some(norm) = norm {
            let by_head = qkv.narrow(1, 0, norm.weight.elem_count())?.reshape((rows, (), heads.size))?;
            let normalized = normalize(&by_head, &norm.weight.reshape(((), heads.size))?, norm.epsilon)?;
            qkv = with_first_columns(&qkv, &normalized.reshape((rows, ()))?)?;
        }
        let Some(angles) = angles else { return Ok(qkv) };
        let (pairs, rotated_width) = (angles.cos.dim(1)?, heads.query_width() + heads.key_width());
        let x = qkv.narrow(1, 0, rotated_width)?.reshape((rows, (), heads.size))?;
        let (cos, sin) = (angles.cos.unsqueeze(1)?, angles.sin.unsqueeze(1)?);
        let (first, second) = (x.narrow(2, 0, pairs)?, x.narrow(2, pairs, pairs)?);
        let mut parts = vec![
            (first.broadcast_mul(&cos)? - second.broadcast_mul(&sin)?)?,
            (second.broadcast_mul(&cos)? + first.broadcast_mul(&sin)?)?,
        ];
        if 2 * pairs < heads.size {
            parts.push(x.narrow(2, 2 * pairs, heads.size - 2 * pairs)?);
        }
        with_first_columns(&qkv, &Tensor::cat(&parts, 2)?.reshape((rows, rotated_width))?)
    }

    fn attention(&self, qkv: &Tensor, cache: &mut Cache, layer: Attention, runs: &[Run]) -> Result<Tensor> {
        let heads = cache.heads;
        let mut first_row = 0;
        let mut outputs = Vec::new();
        for run in runs {
            let rows = qkv.narrow(0, first_row, run.rows)?;
            first_row += run.rows;
            if layer.writes_keys {
                cache.write(
                    layer.layer,
                    run,
                    &rows.narrow(1, heads.query_width(), 2 * heads.key_width())?,
                )?;
            }
            let (keys, values) = cache.read(layer, run)?;

            let mask = mask(layer, run, &self.0)?;
            let most_rows = (MAX_SCORES / (heads.query * run.positions().end)).max(1);
            for first in (0..run.rows).step_by(most_rows) {
                let count = most_rows.min(run.rows - first);
                let queries = rows.narrow(0, first, count)?.narrow(1, 0, heads.query_width())?;
                let queries = queries.reshape((count, heads.query, heads.size))?;
                let by_key_head = (heads.key_value, heads.group() * count, ());
                let scores = queries.transpose(0, 1)?.reshape(by_key_head)?.matmul(&keys.t()?)?;
                let scores = (scores * f64::from(layer.scale))?.reshape((heads.query, count, ()))?;
                let weights = softmax(&scores.broadcast_add(&mask.narrow(0, first, count)?)?, layer.sinks)?;
                let output =
                    weights.reshape(by_key_head)?.matmul(&values)?.reshape((heads.query, count, ()))?;
                outputs.push(output.transpose(0, 1)?.reshape((count, ()))?);
            }
        }
        Ok(Tensor::cat(&outputs, 0)?)
    }
}
