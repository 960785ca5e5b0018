//! This machine's limits, then each hot operation and whole steps as a share of them.
//!
//! `cargo bench --bench kernels [-- LEVEL linear quantized attention elementwise steps]`. Shapes are SmolLM2-135M's
//! unless a line names others. A piece of work cannot take less than the longer of its arithmetic at the peak
//! rate and its reads at the full bandwidth.

mod support;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use candle_core::Tensor;
use sconce::internal::*;
use support::{MODEL, median_seconds};

const HIDDEN: usize = 576;
const MLP: usize = 1536;
const LAYERS: usize = 30;
const VOCABULARY: usize = 49_152;
const HEADS: Heads = Heads { query: 9, key_value: 3, size: 64 };
const WIDE_HEADS: Heads = Heads { query: 16, key_value: 8, size: 128 };
const SHARED_TOKENS: usize = 4000;
/// Well beyond any CPU's caches, and about the size of the model.
const STREAMED_BYTES: usize = 270 << 20;

/// Sequences, the tokens that each has cached, and its new ones.
const BATCHES: [(&str, usize, usize, usize); 6] = [
    ("decode 1 at 128", 1, 128, 1),
    ("decode 16 at 160", 16, 160, 1),
    ("decode 160 at 160", 160, 160, 1),
    ("decode 1 at 8000", 1, 8000, 1),
    ("prefill 512 at 512", 1, 512, 512),
    ("prefill 128 at 7872", 1, 7872, 128),
];

struct Limits {
    bandwidth: f64,
    flops: f64,
}

impl Limits {
    fn report(&self, name: &str, flop: usize, bytes: usize, work: impl FnMut()) {
        let (seconds, flop, bytes) = (median_seconds(work), flop as f64, bytes as f64);
        let (arithmetic, reads) = (flop / self.flops, bytes / self.bandwidth);
        println!(
            "{name:32} {:9.3} ms {:6.1} GFLOP/s {:5.1} GB/s {:4.0}% of the {} limit",
            seconds * 1e3,
            flop / seconds / 1e9,
            bytes / seconds / 1e9,
            100.0 * arithmetic.max(reads) / seconds,
            if arithmetic > reads { "arithmetic" } else { "read" },
        );
    }
}

fn main() -> Result<()> {
    let (levels, is_given) = (Level::available(), |word: &str| std::env::args().any(|arg| arg == word));
    let level = *levels.iter().find(|level| is_given(&level.to_string())).unwrap_or(&levels[0]);
    let workers = Arc::new(Workers::new(std::thread::available_parallelism()?.get())?);
    let cpu = Cpu::new(level, Arc::clone(&workers))?;
    let limits = Limits { bandwidth: cpu.read_bandwidth(STREAMED_BYTES)?, flops: cpu.peak_flops() };
    println!(
        "{level}, {} threads: read {:.1} GB/s, peak {:.0} GFLOP/s",
        workers.threads(),
        limits.bandwidth / 1e9,
        limits.flops / 1e9
    );

    type Section = fn(&Cpu, &Limits) -> Result<()>;
    let sections: [(&str, Section); 5] = [
        ("linear", linear),
        ("quantized", quantized),
        ("attention", attention),
        ("elementwise", elementwise),
        ("steps", steps),
    ];
    let runs_all = !sections.iter().any(|(name, _)| is_given(name));
    sections
        .iter()
        .filter(|(name, _)| runs_all || is_given(name))
        .try_for_each(|(_, section)| section(&cpu, &limits))
}

fn linear(cpu: &Cpu, limits: &Limits) -> Result<()> {
    [(HIDDEN, 2 * MLP), (MLP, HIDDEN), (8192, 2048)].into_iter().try_for_each(|(columns, rows)| {
        let matrix = Synthetic { precision: Precision::Bf16, rows, columns };
        products(cpu, limits, "bf16", (&matrix, None), 2 * rows * columns)
    })
}

/// The arithmetic limit here is that of products of bytes. `--quantize` makes the layouts of Q4_K and Q8_0, and one
/// of its own for `q4` where a width is no multiple of 256.
fn quantized(cpu: &Cpu, _: &Limits) -> Result<()> {
    use BlockType::*;
    let time = |format: &str, matrix: (&dyn Matrix, _), bytes| {
        // A shared machine's limits drift within a minute.
        let limits =
            Limits { bandwidth: cpu.read_bandwidth(STREAMED_BYTES)?, flops: cpu.peak_quantized_flops() };
        println!("read {:.1} GB/s, peak in bytes {:.0} GFLOP/s", limits.bandwidth / 1e9, limits.flops / 1e9);
        products(cpu, &limits, format, matrix, bytes)
    };
    let bytes = |kind: BlockType, weights| weights / kind.weights() * kind.bytes();
    for kind in [Q4K, Q5K, Q6K, Iq4Xs, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Iq4Nl, Mxfp4] {
        time(&kind.to_string(), (&Quantized(kind), None), bytes(kind, Quantized::SIDE * Quantized::SIDE))?;
    }
    let narrow = Synthetic { precision: Precision::Bf16, rows: 2 * MLP, columns: HIDDEN };
    time("q4", (&narrow, Some(Quantization::Q4)), bytes(Q4_0, 2 * MLP * HIDDEN))
}

/// A square matrix in one block type. Speed does not depend on the values, as long as the scales are normal numbers.
struct Quantized(BlockType);

impl Quantized {
    const SIDE: usize = 2048;
}

impl Matrix for Quantized {
    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn shape(&self) -> (usize, usize) {
        (Self::SIDE, Self::SIDE)
    }

    fn read(&self, _: Range<usize>, _: &mut [u8]) -> Result<()> {
        bail!("{} has no tuned kernel", self.0)
    }

    fn blocks(&self) -> Option<(BlockType, &dyn Blocks)> {
        Some((self.0, self))
    }
}

impl Blocks for Quantized {
    fn read_blocks(&self, _: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0x35);
        Ok(())
    }
}

/// Times the products with as many copies of a matrix of `bytes` as outgrow the caches.
fn products(
    cpu: &Cpu,
    limits: &Limits,
    format: &str,
    (matrix, quantization): (&dyn Matrix, Option<Quantization>),
    bytes: usize,
) -> Result<()> {
    let ((outputs, inputs), copies) = (matrix.shape(), STREAMED_BYTES / bytes);
    let layers = (0..copies).map(|_| cpu.load_linear(matrix, quantization)).collect::<Result<Vec<_>>>()?;
    for rows in [1, 4, 16, 256] {
        let (x, weights) = (synthetic(rows, inputs, 0, cpu.device())?, copies * inputs * outputs);
        limits.report(
            &format!("{format} {inputs}→{outputs}, {rows} rows"),
            2 * rows * weights,
            copies * bytes,
            || {
                layers.iter().for_each(|layer| drop(cpu.linear(&x, layer).unwrap()));
            },
        );
    }
    Ok(())
}

fn block_tables(sequences: usize, tokens: usize) -> Vec<Vec<BlockId>> {
    let each = tokens.div_ceil(BLOCK_TOKENS) as BlockId;
    (0..sequences as BlockId).map(|sequence| (sequence * each..(sequence + 1) * each).collect()).collect()
}

/// Over all layers.
fn attention_flop(heads: Heads, sequences: usize, cached: usize, new: usize) -> usize {
    LAYERS * 4 * heads.query_width() * sequences * new * (2 * cached + new + 1) / 2
}

fn attention(cpu: &Cpu, limits: &Limits) -> Result<()> {
    for cache_type in [CacheType::Auto, CacheType::Int8] {
        let workers = Arc::new(Workers::new(std::thread::available_parallelism()?.get())?);
        let cpu = &Cpu::new(cpu.level(), workers)?.with_cache(cache_type);
        for (model, heads) in [("SmolLM2-135M", HEADS), ("Qwen3-0.6B", WIDE_HEADS)] {
            println!("attention with the heads of {model}, {cache_type:?} cache");
            let report = |name, tables, cached, new| {
                let mut batch = AttentionBatch::new(cpu, heads, tables, cached, new)?;
                limits.report(&format!("  {name}"), batch.flop, batch.bytes, || batch.attend(cpu));
                anyhow::Ok(batch)
            };
            for (name, sequences, cached, new) in BATCHES {
                report(name, block_tables(sequences, cached + new), cached, new)?;
            }
            let mut prompt =
                report("prefill 512 at 4000", block_tables(1, SHARED_TOKENS + 512), SHARED_TOKENS, 512)?;
            let prefix = (SHARED_TOKENS / BLOCK_TOKENS) as BlockId;
            let tables = Vec::from_iter((0..16).map(|own| (0..prefix).chain([prefix + own]).collect()));
            let mut shared = report("decode 16 at 4000, shared", tables, SHARED_TOKENS + 16, 1)?;
            // The machine's speed drifts, so the two take turns.
            let mut shares = [(); 9].map(|()| 100.0 * shared.rate(cpu) / prompt.rate(cpu));
            shares.sort_by(f64::total_cmp);
            let [least, _, _, _, median, _, _, _, most] = shares;
            println!(
                "  shared decoding has {median:.0}% of that prompt's arithmetic rate ({least:.0} to {most:.0})"
            );
        }
    }
    Ok(())
}

/// One step's attention in every layer.
struct AttentionBatch {
    cache: <Cpu as Ops>::Cache,
    qkv: Tensor,
    tables: Vec<Vec<BlockId>>,
    /// Of each sequence's new tokens.
    positions: Range<usize>,
    flop: usize,
    /// A block that several sequences have counts as one read.
    bytes: usize,
}

impl AttentionBatch {
    fn new(cpu: &Cpu, heads: Heads, tables: Vec<Vec<BlockId>>, cached: usize, new: usize) -> Result<Self> {
        let blocks = tables.iter().flatten().max().map_or(0, |last| last + 1);
        let mut cache = cpu.new_cache(heads, LAYERS, blocks as usize)?;
        let first = Run { start: 0, rows: BLOCK_TOKENS, blocks: &[0] };
        attend_in_each_layer(
            cpu,
            &synthetic(BLOCK_TOKENS, heads.row_width(), 0, cpu.device())?,
            &mut cache,
            &[first],
        );
        (1..blocks).try_for_each(|block| cpu.copy_block(&mut cache, 0, block))?;
        Ok(Self {
            cache,
            qkv: synthetic(tables.len() * new, heads.row_width(), 1, cpu.device())?,
            positions: cached..cached + new,
            flop: attention_flop(heads, tables.len(), cached, new),
            bytes: blocks as usize * cpu.block_bytes(heads, LAYERS),
            tables,
        })
    }

    fn attend(&mut self, cpu: &Cpu) {
        let (start, rows) = (self.positions.start, self.positions.len());
        let runs = Vec::from_iter(self.tables.iter().map(|blocks| Run { start, rows, blocks }));
        attend_in_each_layer(cpu, &self.qkv, &mut self.cache, &runs);
    }

    /// In FLOP a second. It is a mean, since a median would need several runs of a prompt that takes seconds.
    fn rate(&mut self, cpu: &Cpu) -> f64 {
        let (start, mut flop) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(500) {
            self.attend(cpu);
            flop += self.flop;
        }
        flop as f64 / start.elapsed().as_secs_f64()
    }
}

fn attend_in_each_layer(cpu: &Cpu, qkv: &Tensor, cache: &mut <Cpu as Ops>::Cache, runs: &[Run]) {
    for layer in 0..LAYERS {
        drop(cpu.attention(qkv, cache, Attention::new(layer, 0.125, None), runs).unwrap());
    }
}

/// These read what the operation before them left in the CPU's caches, so they can pass the read limit.
fn elementwise(cpu: &Cpu, limits: &Limits) -> Result<()> {
    const ROWS: usize = 512;
    let rows = |width| synthetic(ROWS, width, 0, cpu.device());
    let (x, qkv, gate_up) = (rows(HIDDEN)?, rows(HEADS.row_width())?, rows(2 * MLP)?);
    let norm = Norm { weight: x.get(0)?, epsilon: 1e-5 };
    let angles = Angles { cos: rows(HEADS.size / 2)?, sin: rows(HEADS.size / 2)? };
    let report = |name: &str, width: usize, op: &dyn Fn() -> Result<candle_core::Tensor>| {
        limits.report(&format!("{name}, {ROWS} rows"), 0, 4 * ROWS * width, || drop(op().unwrap()));
    };
    report("norm", HIDDEN, &|| cpu.rms_norm(&x, &norm));
    report("rotary", HEADS.row_width(), &|| cpu.rotary(&qkv, HEADS, Some(&angles), None));
    report("gated activation", 2 * MLP, &|| cpu.gated(&gate_up, Activation::Silu));
    Ok(())
}

fn steps(cpu: &Cpu, limits: &Limits) -> Result<()> {
    let options = LoadOptions { kernels: Kernels::Tuned(cpu.level()), ..LoadOptions::default() };
    let mut model = load(
        &locate(MODEL)?,
        &options,
        &Arc::new(Workers::new(std::thread::available_parallelism()?.get())?),
    )?;
    let layer_weights = LAYERS * HIDDEN * (HEADS.row_width() + HEADS.query_width() + 3 * MLP);
    for (name, sequences, cached, new) in BATCHES {
        let tables = block_tables(sequences, cached + new);
        let mut logits = vec![0.0; sequences * VOCABULARY];
        // One real block, copied into the others, stands for the context.
        let rows = |count: usize| {
            (1..=count)
                .map(|row| Row { input: Input::Token(row as u32), wants_logits: row == count })
                .collect()
        };
        model.forward(&[Span { start: 0, rows: rows(BLOCK_TOKENS), place: Place::of(&[0]) }]).unwrap();
        tables.iter().flatten().skip(1).for_each(|&block| model.copy(Store::Full, 0, block).unwrap());
        let batch: Vec<_> = tables
            .iter()
            .map(|blocks| Span { start: cached, rows: rows(new), place: Place::of(blocks) })
            .collect();

        let cache_bytes = LAYERS * 4 * HEADS.key_width() * sequences * (cached + new);
        let flop = 2 * sequences * (new * layer_weights + HIDDEN * VOCABULARY)
            + attention_flop(HEADS, sequences, cached, new);
        limits.report(
            &format!("step, {name}"),
            flop,
            2 * (layer_weights + HIDDEN * VOCABULARY) + cache_bytes,
            || {
                model.forward(&batch).unwrap();
                model.logits(0, &mut logits).unwrap();
            },
        );
    }
    Ok(())
}
