//! The tile that multiplies quantized weights in super-blocks: groups of eight blocks with small scales.
//!
//! Its activations have a scale for each *stretch* of two blocks, which is a small multiple of one for the whole
//! super-block. So the small scales and the minimums are applied in integers. Those sums are exact, which leaves
//! each instruction set free to take them in its own way.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};
use half::f16;
use pulp::Simd;

use super::codes::{
    Codes, add_quad, decode, first_dot, gather, inverse_scale, quad_at, reach, round_to_bytes, unrolled,
};
use super::float::Element;
use super::grid::Grid;
use super::prefetch::Prefetch;
use super::shape::MAX_TILE_VECTORS;
use crate::ops::cache_line::Aligned;
use crate::ops::cpu::isa::{Floats, Isa, Pairs, Words};
use crate::ops::cpu::weights::layout::{BLOCK, BLOCKS, Layout, QUADS, SUPER_BLOCK, Scales, bit_fields};
use crate::simd::Vectors;

/// With one scale for a whole super-block, its largest input would cost SmolLM2-1.7B 0.8% of perplexity.
const STRETCH: usize = 2 * BLOCK;
const STRETCHES: usize = SUPER_BLOCK / STRETCH;
/// The most by which a block's total can be multiplied within 16 bits.
const MAX_MULTIPLE: i16 = 15;

/// A super-block of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rounded {
    quads: [[u32; QUADS]; BLOCKS],
    scales: [f32; STRETCHES],
    /// The sums of each block and of each half, in units of `unit`, which minimums are multiplied by. Of each
    /// four, the first and third make a pair, and then the second and fourth.
    totals: [u32; BLOCKS / 2],
    half_totals: [u32; BLOCKS],
    unit: f32,
}

impl Rounded {
    #[inline(always)]
    pub fn of<S: Vectors>(simd: S, values: &[f32; SUPER_BLOCK]) -> Self {
        let (mut rounded, stretches) = (Self::zeroed(), values.as_chunks::<STRETCH>().0);
        let (mut reaches, mut largest) = ([0.0; STRETCHES], 0);
        for (own, values) in reaches.iter_mut().zip(stretches) {
            *own = reach(values);
            largest = own.to_bits().max(largest);
        }
        let step = f32::from_bits(largest) / f32::from(MAX_MULTIPLE);
        rounded.unit = step / 127.0;
        let bytes: &mut [[i8; STRETCH]; STRETCHES] = bytemuck::cast_mut(&mut rounded.quads);
        // The divisions are slow, so they go together.
        let multiples = reaches.map(|reach| ((reach / step) as i16).min(MAX_MULTIPLE - 1) + 1);
        rounded.scales = multiples.map(|multiple| rounded.unit * f32::from(multiple));
        let inverses = multiples.map(|multiple| inverse_scale(step * f32::from(multiple)));
        for ((bytes, values), inverse) in bytes.iter_mut().zip(stretches).zip(inverses) {
            *bytes = round_to_bytes(values, inverse);
        }
        // A stretch has four halves of a block.
        let mut halves = [0; 2 * BLOCKS];
        for (index, bytes) in bytes.as_flattened().as_chunks::<{ BLOCK / 2 }>().0.iter().enumerate() {
            halves[index] = (simd.sum_bytes(*bytes) as i16).wrapping_mul(multiples[index / 4]);
        }
        let paired = |index: usize| index & !3 | [0, 2, 1, 3][index % 4];
        let whole = |block: usize| halves[2 * block].wrapping_add(halves[2 * block + 1]);
        let totals: [i16; BLOCKS] = std::array::from_fn(|index| whole(paired(index)));
        let half_totals: [i16; 2 * BLOCKS] = std::array::from_fn(|index| halves[paired(index)]);
        Self { totals: bytemuck::cast(totals), half_totals: bytemuck::cast(half_totals), ..rounded }
    }
}

/// Each kind of codes has only one layout in super-blocks.
pub const fn layout<C: Codes>() -> Layout {
    let scales = match (C::BITS, C::CODEBOOK) {
        (6, _) => Scales::Bytes,
        (_, Some(_)) => Scales::SignedSixBit,
        _ => Scales::SixBit,
    };
    Layout { bits: C::BITS, scales, codebook: C::CODEBOOK }
}

/// How many small scales a block has.
const fn parts<C: Codes>() -> usize {
    if C::BITS == 6 { 2 } else { 1 }
}

/// Whether the dot product under one small scale lies in two 16-bit numbers, which both take that scale.
const fn dots_are_pairs<I: Isa, C: Codes>() -> bool {
    I::SMALL_SUMS_ARE_PAIRS && C::PRODUCT_BITS < 8
}

type Line<T> = [T; MAX_TILE_VECTORS];

/// One super-block of a panel, as far as it is unpacked. All the tiles that multiply by it share that work.
#[repr(C, align(64))]
pub struct Unpacked<I: Isa> {
    scales: [Line<Words<I>>; 2 * BLOCKS],
    /// Paired as the totals are.
    minimums: [Line<Pairs<I>>; BLOCKS],
    /// Of the small scales, and of the minimums.
    factors: [Line<Floats<I>>; 2],
    /// A line of quads for every four inputs.
    codes: MaybeUninit<[Line<Words<I>>; BLOCKS * QUADS]>,
    stored_codes: *const u32,
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
impl<I: Isa> Unpacked<I> {
    #[inline(always)]
    pub fn new(isa: I) -> Self {
        let (words, floats) = (isa.simd().splat_u32s(0), isa.simd().splat_f32s(0.0));
        Self {
            scales: [[words; _]; _],
            minimums: [[words; _]; _],
            factors: [[floats; _]; _],
            stored_codes: std::ptr::null(),
            codes: MaybeUninit::uninit(),
        }
    }

    /// Moves on to the super-block at `start`, and unpacks its scales.
    ///
    /// # Safety
    /// `start` must be valid for a super-block of a whole panel, for as long as this is used.
    #[inline(always)]
    pub unsafe fn read_header<C: Codes>(&mut self, isa: I, start: *const u8, ahead: &mut Prefetch) {
        let (simd, layout, lines) = (isa.simd(), const { layout::<C>() }, Grid::new(start, I::PANEL_WIDTH));
        self.stored_codes = lines.at(layout.header_bytes(), 0).cast();
        let factors = Grid::new(lines.at(layout.group().1, 0).cast::<f16>(), I::PANEL_WIDTH);
        for vector in 0..I::PANEL_VECTORS {
            let column = vector * I::LANES;
            ahead.advance::<I::Simd>(layout.header_bytes() * I::LANES, false);
            // SAFETY: the caller's promise.
            let (quads, factor, second_factor) = unsafe {
                let factor = |index: usize| factors.at(index, column);
                let quads = small_scales::<I, C>(isa, lines, column);
                (quads, f16::load(isa, factor(0)), f16::load(isa, factor(layout.group().2 - 1)))
            };
            // Where the middle code stands for zero, a scale serves as its own minimum.
            let (first_minimum, middle) =
                if layout.scales == Scales::SixBit { (2, 1) } else { (0, layout.middle_code()) };
            let unit = if layout.scales == Scales::SignedSixBit { 0.25 } else { 1.0 };
            self.factors[0][vector] = simd.mul_f32s(factor, simd.splat_f32s(unit));
            self.factors[1][vector] = simd.mul_f32s(second_factor, simd.splat_f32s(-unit * middle as f32));
            for quad in 0..2 * parts::<C>() {
                unrolled!(BYTE in [0, 1, 2, 3] {
                    self.scales[4 * quad + BYTE][vector] = if const { dots_are_pairs::<I, C>() } {
                        isa.byte_as_pairs::<BYTE>(quads[quad])
                    } else {
                        isa.byte_as_words::<BYTE>(quads[quad])
                    };
                });
                let even = quads[first_minimum + quad];
                let odd = simd.wrapping_dyn_shr_u32s(even, simd.splat_u32s(8));
                self.minimums[2 * quad][vector] = even_bytes::<I, C>(isa, even);
                self.minimums[2 * quad + 1][vector] = even_bytes::<I, C>(isa, odd);
            }
        }
    }

    /// Unpacks the codes too, which pays when several tiles will read them.
    ///
    /// # Safety
    /// `read_header` must have come first, with the same `C`.
    #[inline(always)]
    pub unsafe fn read_codes<C: Codes>(&mut self, isa: I, ahead: &mut Prefetch) {
        let unpacked = Grid::new(self.codes.as_mut_ptr().cast::<Words<I>>(), I::PANEL_VECTORS);
        for block in 0..BLOCKS {
            ahead.advance::<I::Simd>(const { layout::<C>().bytes() * I::PANEL_WIDTH / BLOCKS }, true);
            for vector in 0..I::PANEL_VECTORS {
                let words =
                    Grid::new(self.stored_codes, I::PANEL_WIDTH).from(block * C::BITS, vector * I::LANES);
                let mut quads = [isa.simd().splat_u32s(0); QUADS];
                // SAFETY: the caller's promise, and there is room for the widest panel.
                unsafe {
                    unrolled!(QUAD in [0, 1, 2, 3, 4, 5, 6, 7] {
                        let stored = gather(isa, words, const { bit_fields(C::BITS, C::BITS, QUAD) });
                        quads[QUAD] = decode::<I, C>(isa, stored);
                    });
                    for quad in 0..QUADS {
                        unpacked.at(block * QUADS + quad, vector).write(quads[quad]);
                    }
                }
            }
        }
    }

    /// Writes `before`, plus `ROWS` rows of `x` times this super-block, to `after`.
    ///
    /// # Safety
    /// `read_header` must have come first, and under `READ_CODES` that too, with the same `C`. `x` must be
    /// valid for the rows, and the two grids for a tile.
    #[inline(always)]
    pub unsafe fn multiply<const ROWS: usize, C: Codes, const READ_CODES: bool>(
        &self,
        isa: I,
        x: *const Rounded,
        [before, after]: [Grid<f32>; 2],
        ahead: &mut Prefetch,
    ) {
        // SAFETY: the caller's promise.
        let (simd, vectors, x) = (isa.simd(), I::PANEL_VECTORS, unsafe { &*x.cast::<[Rounded; ROWS]>() });
        let zeros = [[simd.splat_u32s(0); MAX_TILE_VECTORS]; ROWS];
        let Aligned(sums) = &mut Aligned([[simd.splat_f32s(0.0); MAX_TILE_VECTORS]; ROWS]);
        for stretch in 0..STRETCHES {
            let mut exact = zeros;
            unrolled!(BLOCK_IN_STRETCH in [0, 1] {
                let block = 2 * stretch + BLOCK_IN_STRETCH;
                // SAFETY: the caller's promise.
                unsafe { self.add_block::<ROWS, C, READ_CODES>(isa, x, block, &mut exact, ahead) };
            });
            for row in 0..ROWS {
                let scale = simd.splat_f32s(x[row].scales[stretch]);
                for vector in 0..vectors {
                    sums[row][vector] = simd.mad(isa.to_floats(exact[row][vector]), scale, sums[row][vector]);
                }
            }
        }
        for row in 0..ROWS {
            let totals: &[u32] = if parts::<C>() == 2 { &x[row].half_totals } else { &x[row].totals };
            let mut minimums = zeros[0];
            for (pair, &totals) in totals.iter().enumerate() {
                for vector in 0..vectors {
                    minimums[vector] =
                        isa.dot_int16(minimums[vector], self.minimums[pair][vector], simd.splat_u32s(totals));
                }
            }
            for vector in 0..vectors {
                let minimum = simd.mul_f32s(isa.to_floats(minimums[vector]), simd.splat_f32s(x[row].unit));
                // SAFETY: the caller's promise.
                unsafe {
                    let sum = f32::load(isa, before.at(row, vector * I::LANES));
                    let sum = simd.mad(minimum, self.factors[1][vector], sum);
                    let sum = simd.mad(sums[row][vector], self.factors[0][vector], sum);
                    after.at(row, vector * I::LANES).cast::<Floats<I>>().write_unaligned(sum);
                }
            }
        }
    }

    /// Adds one block's dot products, times their small scales, to `sums`.
    ///
    /// # Safety
    /// As for `multiply`.
    #[inline(always)]
    unsafe fn add_block<const ROWS: usize, C: Codes, const READ_CODES: bool>(
        &self,
        isa: I,
        x: &[Rounded; ROWS],
        block: usize,
        sums: &mut [Line<Words<I>>; ROWS],
        ahead: &mut Prefetch,
    ) {
        let (simd, vectors) = (isa.simd(), I::PANEL_VECTORS);
        let words = if READ_CODES {
            Grid::new(self.codes.as_ptr().cast(), I::PANEL_WIDTH).from(block * QUADS, 0)
        } else {
            Grid::new(self.stored_codes, I::PANEL_WIDTH).from(block * C::BITS, 0)
        };
        if const { READ_CODES } {
            ahead.advance::<I::Simd>(const { layout::<C>().bytes() * I::PANEL_WIDTH / BLOCKS }, true);
        }
        let zeros = [simd.splat_u32s(0); MAX_TILE_VECTORS];
        let mut dots = [zeros; ROWS];
        for row in 0..ROWS {
            dots[row] = [first_dot::<I, C>(isa, &x[row].quads[block]); _];
        }
        unrolled!(TURN in [0, 1, 2, 3, 4, 5, 6, 7] {
            // Enough turns to read at least two cache lines.
            let turns = if I::LANES >= 16 { 2 } else { 4 };
            if !READ_CODES && TURN.is_multiple_of(turns) {
                ahead.advance::<I::Simd>(turns * C::BITS * I::PANEL_WIDTH / 2, false);
            }
            let (quad, mut codes) = (const { quad_at(C::BITS, TURN) }, zeros);
            for vector in 0..vectors {
                let fields = const {
                    let bits = if READ_CODES { 8 } else { C::BITS };
                    bit_fields(bits, bits, quad_at(C::BITS, TURN))
                };
                // SAFETY: the caller's promise.
                let stored = unsafe { gather(isa, words.from(0, vector * I::LANES), fields) };
                codes[vector] = if READ_CODES { stored } else { decode::<I, C>(isa, stored) };
            }
            for row in 0..ROWS {
                let inputs = simd.splat_u32s(x[row].quads[block][quad]);
                for vector in 0..vectors {
                    dots[row][vector] = add_quad::<I, C>(isa, dots[row][vector], codes[vector], inputs);
                }
            }
            if const { (TURN + 1).is_multiple_of(QUADS / parts::<C>()) } {
                let scales = &self.scales[(block * QUADS + TURN) * parts::<C>() / QUADS];
                for row in 0..ROWS {
                    let dots = std::mem::replace(&mut dots[row], zeros);
                    for vector in 0..vectors {
                        sums[row][vector] = add_scaled::<I, C>(isa, sums[row][vector], dots[vector], scales[vector]);
                    }
                }
            }
        });
    }
}

/// The first and third byte of each lane's minimums, as a pair.
#[inline(always)]
fn even_bytes<I: Isa, C: Codes>(isa: I, quads: Words<I>) -> Pairs<I> {
    let simd = isa.simd();
    let bytes = simd.and_u32s(quads, simd.splat_u32s(0x00FF_00FF));
    if const { matches!(layout::<C>().scales, Scales::SixBit) } {
        return bytes;
    }
    let raised = bytemuck::cast(simd.xor_u32s(bytes, simd.splat_u32s(0x0080_0080)));
    bytemuck::cast(simd.sub_u16s(raised, simd.splat_u16s(0x80)))
}

/// `sum + dot * scale`.
#[inline(always)]
fn add_scaled<I: Isa, C: Codes>(isa: I, sum: Words<I>, dot: Words<I>, scale: Words<I>) -> Words<I> {
    // With 4 bits, a whole dot fits in 16 bits. Its scale is not negative, so the upper halves add nothing.
    if const { dots_are_pairs::<I, C>() || C::PRODUCT_BITS == 4 } {
        isa.dot_int16(sum, dot, scale)
    } else {
        isa.simd().add_u32s(sum, isa.simd().mul_u32s(dot, scale))
    }
}

/// The small scales of a vector of outputs, and then any minimums, as signed bytes. Signed 6-bit scales come
/// at the top of their bytes, and so are four times too large.
///
/// # Safety
/// `lines` must be valid for the header of a whole panel.
#[inline(always)]
unsafe fn small_scales<I: Isa, C: Codes>(isa: I, lines: Grid<u8>, column: usize) -> [Words<I>; 4] {
    let (simd, words) = (isa.simd(), lines.cast::<u32>().from(0, column));
    let mut quads = [simd.splat_u32s(0); 4];
    // SAFETY: the caller's promise.
    unsafe {
        if const { C::CODEBOOK.is_none() } {
            unrolled!(QUAD in [0, 1, 2, 3] {
                let fields = const { if C::BITS == 6 { bit_fields(8, 4, QUAD) } else { bit_fields(6, 3, QUAD) } };
                quads[QUAD] = gather(isa, words, fields);
            });
            return quads;
        }
        for (half, quad) in quads[..2].iter_mut().enumerate() {
            let mut packed = simd.splat_u32s(0);
            for byte in 0..3 {
                let bytes = isa.load_bytes(lines.at(3 * half + byte, column));
                packed =
                    simd.or_u32s(packed, simd.wrapping_dyn_shl_u32s(bytes, simd.splat_u32s(8 * byte as u32)));
            }
            for scale in 0..4 {
                let raised = simd.wrapping_dyn_shl_u32s(packed, simd.splat_u32s(2 * scale + 2));
                *quad = simd.or_u32s(*quad, simd.and_u32s(raised, simd.splat_u32s(0xFC << (8 * scale))));
            }
        }
    }
    quads
}
