//! The delta rule and Mamba-2's recurrence. A strip is one value head.
//!
//! A head's state is cut into *panels* of columns, each stored as a row for each element of a key. A panel
//! stays in the L1 cache for a block of tokens, and each token takes one sweep over it: that decays it,
//! writes to it, reads it with the query, and recalls from it with the next token's key.

use anyhow::Result;

use super::convolution::multiply;
use super::scan::softplus;
use super::states::Strip;
use crate::ops::cpu::elementwise::activation::activate;
use crate::ops::cpu::storage::Rows;
use crate::ops::cpu::tile::Prefetch;
use crate::ops::{Activation, LinearAttention, Rule};
use crate::simd::Vectors;

/// Columns in a panel: the two sums of a sweep, and what it writes, fill AVX2's registers.
const PANEL: usize = 32;
/// The lanes of the widest vectors, and so the columns of a narrow panel.
const NARROW: usize = 16;
/// The narrowest vectors have four lanes.
const MAX_VECTORS: usize = PANEL / 4;
const BLOCK_TOKENS: usize = 32;
/// How far ahead to prefetch in the first reading of a panel.
const LOOKAHEAD_BYTES: usize = 4096;

/// A row of a panel, in as many of these vectors as it takes.
type Sums<S> = [<S as pulp::Simd>::f32s; MAX_VECTORS];

pub struct Inputs<'a> {
    op: &'a LinearAttention<'a>,
    queries: Rows<'a>,
    keys: Rows<'a>,
    values: Rows<'a>,
    gates: Rows<'a>,
    deltas: Rows<'a>,
    delta_bias: Rows<'a>,
    rates: Rows<'a>,
    norm_weight: Rows<'a>,
    /// The delta rule's strengths, or Mamba-2's skip.
    of_rule: Rows<'a>,
}

/// What one token does to one head. The factors that normalize its query and its key are folded into
/// the scalars, so that both are read where they lie.
#[derive(Clone, Copy, Default)]
struct Token<'a> {
    query: &'a [f32],
    key: &'a [f32],
    values: &'a [f32],
    decay: f32,
    /// `written = write * (value + recall * key times the state before its decay)`.
    write: f32,
    recall: f32,
    /// `output = read * query times the state + skip * value`.
    read: f32,
    skip: f32,
}

impl<'a> Inputs<'a> {
    pub fn new(op: &'a LinearAttention<'a>) -> Result<Self> {
        Ok(Self {
            op,
            queries: Rows::new(op.queries)?,
            keys: Rows::new(op.keys)?,
            values: Rows::new(op.values)?,
            gates: Rows::new(op.gates)?,
            deltas: Rows::new(op.deltas)?,
            delta_bias: Rows::all(op.delta_bias)?,
            rates: Rows::all(op.rates)?,
            norm_weight: Rows::all(op.norm_weight)?,
            of_rule: match op.rule {
                Rule::Delta { strengths } => Rows::new(strengths)?,
                Rule::Mamba2 { skip, .. } => Rows::all(skip)?,
            },
        })
    }

    #[inline(always)]
    pub fn advance<S: Vectors>(&self, simd: S, strip: Strip) {
        let (key_size, value_size) = (self.op.heads.key_size, self.op.heads.value_size);
        let recalls = matches!(self.op.rule, Rule::Delta { .. });
        let mut tokens = [Token::default(); BLOCK_TOKENS];
        for (first_row, out) in
            (strip.first_row..).step_by(BLOCK_TOKENS).zip(strip.out.chunks_mut(BLOCK_TOKENS))
        {
            let tokens = &mut tokens[..out.len()];
            self.read_tokens(simd, first_row, strip.first_column / value_size, tokens);
            let mut first = 0;
            while first < value_size {
                let width = if value_size - first >= PANEL { PANEL } else { NARROW.min(value_size - first) };
                let panel = &mut strip.state[first * key_size..][..width * key_size];
                let block = Block { tokens, columns: first..first + width, recalls };
                if width == PANEL {
                    block.advance::<S, PANEL>(simd, panel, out);
                } else {
                    block.advance_narrow(simd, panel, out);
                }
                first += width;
            }
        }
    }

    #[inline(always)]
    fn read_tokens<'b, S: Vectors>(
        &'b self,
        simd: S,
        first_row: usize,
        head: usize,
        tokens: &mut [Token<'b>],
    ) {
        let (heads, rows) = (self.op.heads, first_row..first_row + tokens.len());
        let [mut deltas, mut decays, mut strengths] = [[0.0; BLOCK_TOKENS]; 3];
        for (index, row) in rows.clone().enumerate() {
            deltas[index] = self.deltas.row(row)[head] + self.delta_bias.row(0)[head];
            if let Rule::Delta { .. } = self.op.rule {
                strengths[index] = self.of_rule.row(row)[head];
            }
        }
        let (rate, one) = (simd.splat_f32s(self.rates.row(0)[head]), simd.splat_f32s(1.0));
        for index in 0..tokens.len().div_ceil(S::F32_LANES) {
            let mut delta = softplus(simd, S::as_simd_f32s(&deltas).0[index]);
            let strength = &mut S::as_mut_simd_f32s(&mut strengths).0[index];
            *strength = match self.op.rule {
                Rule::Delta { .. } => {
                    simd.div_f32s(one, simd.add_f32s(one, simd.exp(simd.neg_f32s(*strength))))
                }
                Rule::Mamba2 { delta_limits: (least, most), .. } => {
                    delta = simd.at_most(simd.at_least(delta, least), most);
                    delta
                }
            };
            S::as_mut_simd_f32s(&mut decays).0[index] = simd.exp(simd.mul_f32s(delta, rate));
        }

        let first_key = heads.key_head_of(head) * heads.key_size;
        for (index, (token, row)) in tokens.iter_mut().zip(rows).enumerate() {
            *token = Token {
                query: &self.queries.row(row)[first_key..][..heads.key_size],
                key: &self.keys.row(row)[first_key..][..heads.key_size],
                values: &self.values.row(row)[head * heads.value_size..][..heads.value_size],
                decay: decays[index],
                write: strengths[index],
                read: 1.0,
                ..Token::default()
            };
            if let Rule::Delta { .. } = self.op.rule {
                let key_length = (sum_of_squares(token.key) + LinearAttention::LENGTH_EPSILON).sqrt();
                let squared_query = sum_of_squares(token.query) + LinearAttention::LENGTH_EPSILON;
                token.write /= key_length;
                token.recall = -token.decay / key_length;
                token.read = (squared_query * heads.key_size as f32).sqrt().recip();
            } else {
                token.skip = self.of_rule.row(0)[head];
            }
        }
    }

    /// Turns a row's `outputs` into its result.
    #[inline(always)]
    pub fn gate_and_normalize<S: Vectors>(&self, simd: S, row: usize, outputs: &[f32], out: &mut [f32]) {
        let width = self.op.norm_width();
        activate(simd, Activation::Silu, self.gates.row(row), None, out);
        multiply(out, outputs);
        let groups = outputs.chunks(width).zip(self.norm_weight.row(0).chunks(width));
        for (gated, (outputs, weights)) in out.chunks_mut(width).zip(groups) {
            let squares = sum_of_squares(if let Rule::Delta { .. } = self.op.rule { outputs } else { gated });
            let scale = (squares / width as f32 + self.op.norm_epsilon).sqrt().recip();
            for (value, weight) in gated.iter_mut().zip(weights) {
                *value *= scale * weight;
            }
        }
    }
}

/// A block of tokens, at the columns of one panel.
struct Block<'a> {
    tokens: &'a [Token<'a>],
    columns: std::ops::Range<usize>,
    /// Whether what is written depends on what the state holds.
    recalls: bool,
}

impl Block<'_> {
    /// For the columns at the end of a head. If they are too few for whole vectors, a copy is padded.
    #[inline(always)]
    fn advance_narrow<S: Vectors>(&self, simd: S, panel: &mut [f32], out: &mut [&mut [f32]]) {
        let (width, mut padded) = (self.columns.len(), Vec::new());
        if width < NARROW {
            padded.extend(panel.chunks_exact(width).flat_map(padded_to::<NARROW>));
        }
        self.advance::<S, NARROW>(simd, if width < NARROW { &mut padded } else { panel }, out);
        for (row, padded) in panel.chunks_exact_mut(width).zip(padded.chunks_exact(NARROW)) {
            row.copy_from_slice(&padded[..width]);
        }
    }

    #[inline(always)]
    fn advance<S: Vectors, const WIDTH: usize>(&self, simd: S, panel: &mut [f32], out: &mut [&mut [f32]]) {
        let (panel, vectors) = (panel.as_chunks_mut::<WIDTH>().0, WIDTH / S::F32_LANES);
        let mut recalled = [simd.splat_f32s(0.0); MAX_VECTORS];
        if self.recalls {
            let mut ahead = Prefetch::new(panel.as_ptr().wrapping_byte_add(LOOKAHEAD_BYTES), 1);
            for (row, &key) in panel.iter().zip(self.tokens[0].key) {
                ahead.advance::<S>(size_of::<[f32; WIDTH]>(), false);
                for (sum, &state) in recalled.iter_mut().zip(S::as_simd_f32s(row).0) {
                    *sum = simd.mad(simd.splat_f32s(key), state, *sum);
                }
            }
        }
        // Only the last panel of a head can be padded.
        let columns = if WIDTH == PANEL {
            self.columns.start..self.columns.start + PANEL
        } else {
            self.columns.clone()
        };
        for (index, (token, out)) in self.tokens.iter().zip(out).enumerate() {
            let mut row = padded_to::<WIDTH>(&token.values[columns.clone()]);
            let (values, mut written) = (S::as_mut_simd_f32s(&mut row).0, recalled);
            for vector in 0..vectors {
                let error = simd.mad(simd.splat_f32s(token.recall), recalled[vector], values[vector]);
                written[vector] = simd.mul_f32s(simd.splat_f32s(token.write), error);
            }
            let read;
            [read, recalled] = match self.tokens.get(index + 1) {
                Some(next) if self.recalls => sweep::<S, WIDTH, true>(simd, panel, token, written, next.key),
                _ => sweep::<S, WIDTH, false>(simd, panel, token, written, token.key),
            };
            for vector in 0..vectors {
                let skipped = simd.mul_f32s(simd.splat_f32s(token.skip), values[vector]);
                values[vector] = simd.mad(simd.splat_f32s(token.read), read[vector], skipped);
            }
            out[columns.clone()].copy_from_slice(&row[..columns.len()]);
        }
    }
}

/// Updates the panel. Returns its products with the token's query and, if it `RECALLS`, with `next_key`.
#[inline(always)]
fn sweep<S: Vectors, const WIDTH: usize, const RECALLS: bool>(
    simd: S,
    panel: &mut [[f32; WIDTH]],
    token: &Token,
    written: Sums<S>,
    next_key: &[f32],
) -> [Sums<S>; 2] {
    let (decay, [mut read, mut recalled]) =
        (simd.splat_f32s(token.decay), [[simd.splat_f32s(0.0); MAX_VECTORS]; 2]);
    let mut next_panel = Prefetch::new(panel.as_ptr_range().end, 1);
    for (row, ((&key, &query), &next_key)) in
        panel.iter_mut().zip(token.key.iter().zip(token.query).zip(next_key))
    {
        if !RECALLS {
            next_panel.advance::<S>(size_of::<[f32; WIDTH]>(), true);
        }
        for (vector, state) in S::as_mut_simd_f32s(row).0.iter_mut().enumerate() {
            let new = simd.mad(simd.splat_f32s(key), written[vector], simd.mul_f32s(decay, *state));
            *state = new;
            read[vector] = simd.mad(simd.splat_f32s(query), new, read[vector]);
            if RECALLS {
                recalled[vector] = simd.mad(simd.splat_f32s(next_key), new, recalled[vector]);
            }
        }
    }
    [read, recalled]
}

#[inline(always)]
fn padded_to<const WIDTH: usize>(values: &[f32]) -> [f32; WIDTH] {
    let mut padded = [0.0; WIDTH];
    padded[..values.len()].copy_from_slice(values);
    padded
}

/// In 16 partial sums, however wide the vectors are that the compiler makes of them.
#[inline(always)]
fn sum_of_squares(values: &[f32]) -> f32 {
    let ((body, tail), mut sums) = (values.as_chunks::<NARROW>(), [0.0; NARROW]);
    for (sum, value) in sums.iter_mut().zip(tail) {
        *sum = value * value;
    }
    for values in body {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum += value * value;
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    sums[0]
}
