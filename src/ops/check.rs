//! Compares an implementation with the portable one: at start-up on one case, in tests on many.

use anyhow::{Result, bail};
use candle_core::{Device, Tensor};

use super::matrix::noise;
use super::recurrence::Sample;
use super::{
    Activation, Angles, Attention, BLOCK_TOKENS, BlockId, CacheType, Fusion, Greedy, Heads, Matrix,
    Nonlinearity, Norm, Ops, Portable, Precision, Quantization, Run, SlotId, StateHeads, StateRun, Synthetic,
    Upload,
};

/// Of arithmetic in f32.
const TOLERANCE: f32 = 1e-4;
/// Of a product whose sides are both rounded to bf16.
const BF16_TOLERANCE: f32 = 0.03;

/// A tensor of noise in [-2, 2).
pub fn synthetic(rows: usize, columns: usize, seed: u64, device: &Device) -> Result<Tensor> {
    let values = (0..rows * columns).map(|index| noise((seed << 32) + index as u64));
    Ok(Tensor::from_iter(values, device)?.reshape((rows, columns))?)
}

/// Noise that integer products round to bytes with no error: each block of 32 is small integers, of
/// which the first is the largest, times a scale that `group` inputs share.
pub fn exact_in_bytes(rows: usize, columns: usize, group: u64, device: &Device) -> Result<Tensor> {
    let values = (0..(rows * columns) as u64).map(|index| {
        let integer = match index % 32 {
            0 => 127.0,
            1 => 0.0,
            _ => (31.0 * noise(index)).round(),
        };
        integer * noise(index / group) / 128.0
    });
    Ok(Tensor::from_iter(values, device)?.reshape((rows, columns))?)
}

#[derive(Clone, Debug)]
pub struct Case {
    pub inputs: usize,
    pub outputs: usize,
    pub heads: Heads,
    pub window: Option<usize>,
    /// For each sequence of the batch, the tokens already in the cache and the new ones.
    pub sequences: Vec<(usize, usize)>,
}

impl Case {
    /// Small, but with ragged tiles, block edges and more than one attention segment.
    pub fn start_up() -> Self {
        let heads = Heads { query: 6, key_value: 2, size: 40 };
        Self { inputs: 72, outputs: 410, heads, window: None, sequences: vec![(0, 1), (31, 3), (250, 13)] }
    }

    /// The start-up case, and smaller ones for the kernels that a GPU has for wider heads and layers, and long prompts.
    pub fn for_a_gpu() -> Vec<Self> {
        let with = |size, sequences: &[_]| {
            let heads = Heads { query: 2, key_value: 1, size };
            Self { inputs: 8, outputs: 3, heads, window: Some(100), sequences: sequences.to_vec() }
        };
        let wide_layer = Self { inputs: 2304, outputs: 40, ..with(16, &[(0, 2)]) };
        // A long run widens a case's tolerance, so the short ones are apart from it.
        let sizes = [128, 256, 512];
        let short = sizes.map(|size| with(size, &[(if size == 512 { 130 } else { 31 }, 3)]));
        let long = sizes.map(|size| with(size, &[(0, 64)]));
        [&[Self::start_up(), with(16, &[(3, 1), (90, 71)]), wide_layer], &short[..], &long].concat()
    }

    /// One of an endless series, with every kind of head, window and sequence.
    pub fn drawn(number: u64) -> Self {
        let mut draws = (number << 8..).map(|index| (noise(index) + 2.0) / 4.0);
        let mut below = |limit: usize| (draws.next().unwrap_or(0.0) * limit as f32) as usize;
        let key_value = 1 + below(3);
        let heads =
            Heads { query: key_value * (1 + below(10)), key_value, size: [24, 64, 80, 128, 256][below(5)] };
        let (inputs, outputs, window) =
            ([2, 8][below(2)] * (1 + below(600)), 1 + below(300), [None, Some(1 + below(300))][below(2)]);
        // Now and then, more outputs than a GPU works on at once.
        let (inputs, outputs) = if number % 20 == 19 { (2304, 2200 + outputs) } else { (inputs, outputs) };
        let sequences =
            (0..=below(4)).map(|_| ([0, 31, 32, below(600)][below(4)], [1, 1 + below(100)][below(2)]));
        Self { inputs, outputs, heads, window, sequences: sequences.collect() }
    }

    /// Fails, naming the operation, if `ops` differs from the portable implementation on the CPU.
    pub fn check<O: Ops>(&self, ops: &O) -> Result<()> {
        let expected = self.results(&Portable(Device::Cpu))?;
        let attends_in_bf16 = self.sequences.iter().any(|&(old, new)| ops.attends_in_bf16(&(old..old + new)));
        for ((name, actual), (_, expected)) in self.results(ops)?.into_iter().zip(expected) {
            let tolerance = match name.as_str() {
                name if O::IS_BF16 && name.starts_with("linear") => BF16_TOLERANCE,
                name if O::IS_BF16 && name.starts_with("lookup") => 0.005,
                // Each weight is off by up to 1/256 of itself, and no value exceeds 2.
                name if attends_in_bf16 && name.ends_with("attention") => 1.0 / 128.0,
                // The tuned kernels round the inputs of a bf16 product to 16-bit integers.
                "linear (Bf16)" => 0.001,
                // A value is off by up to 1/127, and the keys' rounding moves each weight by a few percent.
                name if ops.cache_type() == CacheType::Int8 && name.ends_with("attention") => 0.04,
                // Rounding the weights may cost no more than rounding one of these values to f16 would.
                name if O::ROUNDS_SOFTMAX && name.ends_with("attention") => 1.0 / 2048.0,
                _ => TOLERANCE,
            };
            ensure_close(&name, &actual.to_device(&Device::Cpu)?, &expected, tolerance)?;
        }
        if O::FUSES {
            let tolerance = if O::IS_BF16 { BF16_TOLERANCE } else { TOLERANCE };
            for (actual, expected) in self.fusions(ops)?.iter().zip(self.fusions(&Portable(Device::Cpu))?) {
                ensure_close("linear (fused)", &actual.to_device(&Device::Cpu)?, &expected, tolerance)?;
            }
        }
        if O::QUANTIZES { self.check_integers(ops) } else { Ok(()) }
    }

    /// Integer weights must be near the matrix, and their products must be those of what they hold.
    fn check_integers(&self, ops: &impl Ops) -> Result<()> {
        let (blocks, super_blocks) = (self.inputs.next_multiple_of(32), self.inputs.next_multiple_of(256));
        let cases = [
            (Quantization::Q8, 255.0, blocks),
            (Quantization::Q4, 15.0, blocks),
            (Quantization::Q4, 15.0, super_blocks),
        ];
        for (quantization, max_code, columns) in cases {
            let matrix = Synthetic { precision: Precision::Bf16, rows: self.outputs, columns };
            let (name, weights) =
                (format!("linear ({quantization:?})"), ops.load_linear(&matrix, Some(quantization))?);
            let held = ops.lookup(&weights, &Tensor::arange(0, self.outputs as u32, ops.device())?)?;
            let spacing = 4.0 / (matrix.columns as f32).sqrt() / max_code;
            ensure_close(&name, &held, &matrix.to_tensor(ops.device())?, spacing)?;
            let has_super_blocks = quantization == Quantization::Q4 && matrix.columns.is_multiple_of(256);
            let x = exact_in_bytes(
                self.rows(),
                matrix.columns,
                if has_super_blocks { 256 } else { 32 },
                ops.device(),
            )?;
            for x in heights(&x)? {
                ensure_close(&name, &ops.linear(&x, &weights)?, &x.matmul(&held.t()?)?, 3e-4)?;
            }
        }
        Ok(())
    }

    fn rows(&self) -> usize {
        self.sequences.iter().map(|&(_, new)| new).sum()
    }

    /// Every operation's output for this case.
    pub(super) fn results(&self, ops: &impl Ops) -> Result<Vec<(String, Tensor)>> {
        let input = |width, seed| synthetic(self.rows(), width, seed, ops.device());
        let norm = |width| anyhow::Ok(Norm { weight: input(width, 1)?.get(0)?, epsilon: 0.01 });
        let x = input(self.inputs, 2)?;
        let qkv = input(self.heads.row_width(), 3)?;
        let angles =
            |pairs| anyhow::Ok(Angles { cos: input(pairs, 4)?.cos()?, sin: input(pairs, 4)?.sin()? });
        let head_norm = norm(self.heads.query_width() + self.heads.key_width())?;
        let attention = Attention::new(1, (self.heads.size as f32).sqrt().recip(), self.window);
        let sinks = Vec::from_iter((0..self.heads.query as u64).map(|head| 3.0 * noise(head)));
        let terms = Vec::from_iter((0..6).map(|term| (5 * term % self.rows(), noise(term as u64))));

        let mut results = vec![
            ("add".to_owned(), ops.add_scaled(&x, &input(self.inputs, 5)?, 0.3)?),
            ("bias".to_owned(), ops.add_scaled(&x, &x.get(0)?, 1.0)?),
            (
                "selection".to_owned(),
                ops.select_rows(&x, &Tensor::new(&[self.rows() as u32 - 1, 0], ops.device())?)?,
            ),
            ("weighted sums".to_owned(), ops.weighted_sums(&x, &terms, 3)?),
            ("norm".to_owned(), ops.rms_norm(&x, &norm(self.inputs)?)?),
            ("layer norm".to_owned(), ops.layer_norm(&(&x + 1.0)?, &norm(self.inputs)?, &x.get(0)?)?),
            ("rotary".to_owned(), ops.rotary(&qkv, self.heads, Some(&angles(self.heads.size / 2)?), None)?),
            ("partial rotary".to_owned(), ops.rotary(&qkv, self.heads, Some(&angles(1)?), Some(&head_norm))?),
            (
                "head norm".to_owned(),
                ops.rotary(&qkv, self.heads, Some(&angles(self.heads.size / 2)?), Some(&head_norm))?,
            ),
            (
                "norm of all heads".to_owned(),
                ops.rotary(&qkv, self.heads, None, Some(&norm(self.heads.row_width())?))?,
            ),
            ("attention".to_owned(), self.attend(ops, attention)?),
            (
                "bidirectional attention".to_owned(),
                self.attend(ops, Attention { is_causal: false, ..attention })?,
            ),
            (
                "shared keys or sinks in attention".to_owned(),
                self.attend(ops, Attention { writes_keys: false, sinks: &sinks, ..attention })?,
            ),
        ];
        results.extend(self.recurrences(ops)?);
        let upload = Upload { integers: &[&[], &[0]], floats: &[&[0.5], &[1.5, -2.5]] };
        results.push(("upload".to_owned(), ops.upload(Vec::new(), upload)?.floats.swap_remove(1)));
        for activation in Activation::ALL {
            results.push((format!("{activation:?}"), ops.activate(&(&x * 6.0)?, activation)?));
            results.push((format!("gated {activation:?}"), ops.gated(&x, activation)?));
        }
        for precision in Precision::ALL {
            let weights =
                ops.load_linear(&Synthetic { precision, rows: self.outputs, columns: self.inputs }, None)?;

            for x in heights(&x)? {
                results.push((format!("linear ({precision:?})"), ops.linear(&x, &weights)?));
            }
            results.push((
                format!("lookup ({precision:?})"),
                ops.lookup(&weights, &Tensor::new(&[self.outputs as u32 - 1, 0], ops.device())?)?,
            ));
        }
        results.push(("linear logits".to_owned(), self.logits(ops, &x)?));
        Ok(results)
    }

    /// A product with each kind of work around it, for one row, for a few, and for all.
    fn fusions(&self, ops: &impl Ops) -> Result<Vec<Tensor>> {
        let x = synthetic(self.rows(), self.inputs, 2, ops.device())?;
        let width = 2 * self.outputs.min(21);
        let weights = ops
            .load_linear(&Synthetic { precision: Precision::F32, rows: width, columns: self.inputs }, None)?;
        // Small weights, since a gate multiplies the errors of its products.
        let weight = (synthetic(1, self.inputs, 1, ops.device())?.get(0)? * 0.25)?;
        let norm = Some(&Norm { weight, epsilon: 0.01 });
        let bias = synthetic(1, width, 7, ops.device())?.get(0)?;
        let mut results = Vec::new();
        for rows in [1, 11].into_iter().filter(|&rows| rows < self.rows()).chain([self.rows()]) {
            let (x, stream) = (x.narrow(0, 0, rows)?, |width| synthetic(rows, width, 8, ops.device()));
            let (whole, half) = (stream(width)?, stream(width / 2)?);
            let all = |nonlinearity, stream| Fusion {
                norm,
                nonlinearity: Some(nonlinearity),
                residual: Some((stream, 0.5)),
            };
            for (bias, fusion) in [
                (None, Fusion { norm, ..Fusion::default() }),
                (Some(&bias), Fusion { residual: Some((&whole, 0.5)), ..Fusion::default() }),
                (Some(&bias), all(Nonlinearity::Gated(Activation::Silu), &half)),
                (Some(&bias), all(Nonlinearity::Gated(Activation::Sigmoid), &half)),
                (Some(&bias), all(Nonlinearity::Plain(Activation::Silu), &whole)),
            ] {
                results.push(ops.fused_linear(&x, &weights, bias, fusion)?);
            }
        }
        Ok(results)
    }

    /// Every second row is greedy. Of each, the result has the highest logit and the one that its token has.
    fn logits(&self, ops: &impl Ops, x: &Tensor) -> Result<Tensor> {
        let (x, width) = (x.narrow(0, 0, self.rows().min(40))?, self.outputs);
        let weights = ops
            .load_linear(&Synthetic { precision: Precision::F32, rows: width, columns: self.inputs }, None)?;
        let (whole, rows) = (
            ops.linear(&x, &weights)?.to_vec2::<f32>()?,
            Vec::from_iter((0..x.dim(0)?).map(|row| row % 2 == 0)),
        );
        let mut out = vec![0.0; rows.len() * width];
        let bests = ops.logits(&x, &weights, Greedy { rows: &rows, tokens: width }, &mut out)?;
        let summary = out.chunks(width).enumerate().flat_map(|(row, logits)| match bests.get(row) {
            Some(Some(best)) => {
                [best.logit, whole[row].get(best.token as usize).copied().unwrap_or(f32::NAN)]
            }
            _ => [logits.iter().copied().fold(f32::MIN, f32::max); 2],
        });
        Ok(Tensor::from_iter(summary, &Device::Cpu)?)
    }

    /// Each recurrence's outputs. Layouts of state differ, so a state is judged by the row that follows from it.
    fn recurrences(&self, ops: &impl Ops) -> Result<Vec<(String, Tensor)>> {
        let heads = StateHeads {
            key_heads: self.heads.key_value,
            value_heads: self.heads.key_value * self.heads.group().min(2),
            key_size: 1 + self.outputs % 23,
            value_size: self.heads.size,
            are_tiled: self.window.is_some(),
        };
        let sample = Sample::new(heads, 1 + self.sequences.len(), ops.device())?;
        let slots = 2 * self.sequences.len();
        let mut states = ops.new_states(&sample.parts()?, slots)?;
        // Each sequence leaves a snapshot halfway, in the slot after its own.
        let snapshots = Vec::from_iter(
            (self.sequences.iter().zip((1..).step_by(2))).map(|(&(_, new), slot)| [(new.div_ceil(2), slot)]),
        );
        let first = Vec::from_iter(self.sequences.iter().zip(&snapshots).map(|(&(_, rows), snapshots)| {
            StateRun { rows, slot: snapshots[0].1 - 1, is_new: true, snapshots }
        }));
        let second = Vec::from_iter((0..slots as SlotId).map(|slot| StateRun {
            rows: 1,
            slot,
            is_new: false,
            snapshots: &[],
        }));
        let mut results = Vec::new();
        for (runs, rows) in [(first, self.rows()), (second, slots)] {
            let input = synthetic(rows, sample.input_width(), rows as u64, ops.device())?;
            for (part, (op, name)) in sample.ops(&input).iter().zip(Sample::NAMES).enumerate() {
                results.push((name.to_owned(), ops.recur(op, &mut states, part, &runs)?));
            }
        }
        Ok(results)
    }

    fn attend(&self, ops: &impl Ops, layer: Attention) -> Result<Tensor> {
        // So few bits that no 16-bit cache loses any.
        let projected = |rows, seed| {
            anyhow::Ok(
                ((synthetic(rows, self.heads.row_width(), seed, ops.device())? * 64.0)?.round()? / 64.0)?,
            )
        };
        // Blocks are interleaved, so that no sequence has consecutive ones.
        let stride = self.sequences.len();
        let blocks_each =
            self.sequences.iter().map(|(old, new)| (old + new).div_ceil(BLOCK_TOKENS)).max().unwrap_or(0);
        let tables: Vec<Vec<_>> = (0..stride)
            .map(|first| (first as BlockId..).step_by(stride).take(blocks_each).collect())
            .collect();
        let mut cache = ops.new_cache(self.heads, 2, stride * blocks_each)?;
        let writer = Attention { writes_keys: true, ..layer };
        let mut runs = Vec::new();
        for (&(old, new), blocks) in self.sequences.iter().zip(&tables) {
            if old > 0 {
                let past = projected(old, 6 + runs.len() as u64)?;
                ops.attention(&past, &mut cache, writer, &[Run { start: 0, rows: old, blocks }])?;
            }
            runs.push(Run { start: old, rows: new, blocks });
        }
        let output = ops.attention(&projected(self.rows(), 3)?, &mut cache, writer, &runs)?;
        if layer.writes_keys {
            return Ok(output);
        }
        let queries = projected(self.rows(), 4)?.narrow(1, 0, self.heads.query_width())?.contiguous()?;
        ops.attention(&queries, &mut cache, layer, &runs)
    }
}

/// All of `x`, and its first few rows: each height of tile has code of its own.
fn heights(x: &Tensor) -> Result<Vec<Tensor>> {
    let rows = x.dim(0)?;
    (1..rows.min(7)).chain([rows]).map(|rows| Ok(x.narrow(0, 0, rows)?)).collect()
}

fn ensure_close(name: &str, actual: &Tensor, expected: &Tensor, tolerance: f32) -> Result<()> {
    let errors = (actual - expected)?.abs()?.flatten_all()?.to_vec1::<f32>()?;
    match errors.iter().find(|error| error.is_nan() || **error >= tolerance) {
        Some(error) => bail!("{name} gives wrong results (off by {error})"),
        None => Ok(()),
    }
}
