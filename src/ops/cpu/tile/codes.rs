//! What the tiles on quantized weights share: kinds of codes, their unpacking, and rounding to bytes.
//! The terms are those of [`layout`](crate::ops::cpu::weights::layout).

use pulp::Simd;

use super::grid::Grid;
use crate::ops::cpu::isa::{Isa, Words};
use crate::ops::cpu::weights::layout::{BitField, Codebook, QUADS};
use crate::simd::{ROUNDER, Vectors};

/// A layout's codes as constants, so that each kind gets a loop of its own.
pub trait Codes {
    /// As they are stored.
    const BITS: usize;
    const CODEBOOK: Option<Codebook> = None;
    /// As they are multiplied.
    const PRODUCT_BITS: usize = match Self::CODEBOOK {
        Some(codebook) => codebook.bits(),
        None => Self::BITS,
    };
    const TABLE: Option<[u8; 16]> = match Self::CODEBOOK {
        Some(codebook) => Some(codebook.codes()),
        None => None,
    };
}

/// Codes that are stored as they are.
pub struct Plain<const BITS: usize>;
pub struct NonLinear;
pub struct Fp4;

impl<const BITS: usize> Codes for Plain<BITS> {
    const BITS: usize = BITS;
}

impl Codes for NonLinear {
    const BITS: usize = 4;
    const CODEBOOK: Option<Codebook> = Some(Codebook::NonLinear);
}

impl Codes for Fp4 {
    const BITS: usize = 4;
    const CODEBOOK: Option<Codebook> = Some(Codebook::Fp4);
}

/// Runs `$body` with the constant `$name` equal to each of the values.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] $body:block) => {
        $({
            const $name: usize = $value;
            $body
        })+
    };
}
pub(in crate::ops::cpu) use unrolled;

/// The order of a block's quads that reads its words most evenly, which keeps the memory busy.
pub const fn quad_at(bits: usize, turn: usize) -> usize {
    match bits {
        4 => [0, 4, 1, 5, 2, 6, 3, 7][turn],
        5 => [0, 1, 5, 2, 3, 6, 4, 7][turn],
        _ => turn,
    }
}

/// Unpacks one quad of codes for each output in a vector.
///
/// # Safety
/// `words` must be valid for a vector in each row that a field names.
#[inline(always)]
pub unsafe fn gather<I: Isa>(isa: I, words: Grid<u32>, bit_fields: [BitField; 3]) -> Words<I> {
    let simd = isa.simd();
    let mut quad = simd.splat_u32s(0);
    for &BitField { word, shift, mask } in &bit_fields {
        // SAFETY: the caller's promise.
        let word = unsafe { words.at(word, 0).cast::<Words<I>>().read_unaligned() };
        let shifted = simd.wrapping_dyn_shr_u32s(word, simd.splat_u32s(shift));
        quad = simd.or_u32s(quad, simd.and_u32s(shifted, simd.splat_u32s(mask)));
    }
    quad
}

/// Whether codes are multiplied as signed bytes, and so are 128 too low. Smaller codes are the same either way.
const fn are_lowered<I: Isa, C: Codes>() -> bool {
    I::SIGNS_CODES && C::PRODUCT_BITS == 8
}

/// The codes that a quad of stored bits stands for, in the form that [`add_quad`] takes.
#[inline(always)]
pub fn decode<I: Isa, C: Codes>(isa: I, stored: Words<I>) -> Words<I> {
    let codes = if let Some(table) = C::TABLE { isa.look_up(table, stored) } else { stored };
    if are_lowered::<I, C>() { isa.simd().xor_u32s(codes, isa.simd().splat_u32s(0x8080_8080)) } else { codes }
}

/// What the dot products with this block of `inputs` start from. It makes up for lowered codes.
#[inline(always)]
pub fn first_dot<I: Isa, C: Codes>(isa: I, inputs: &[u32; QUADS]) -> Words<I> {
    let missing = if are_lowered::<I, C>() { 128 * total(isa.simd(), inputs) } else { 0 };
    isa.simd().splat_u32s(missing.cast_unsigned())
}

/// Adds the dot product of a quad of codes and one of inputs to `dot`, which is a small sum
/// (see [`Isa::dot_small`]) unless the codes have 8 bits.
#[inline(always)]
pub fn add_quad<I: Isa, C: Codes>(isa: I, dot: Words<I>, codes: Words<I>, inputs: Words<I>) -> Words<I> {
    if C::PRODUCT_BITS == 8 { isa.dot_bytes(dot, codes, inputs) } else { isa.dot_small(dot, codes, inputs) }
}

/// What 127 must stand for when these activations are rounded to bytes. It keeps the sum of each pair within
/// a byte too, so that AVX2's 16-bit sum of two products never saturates.
#[inline(always)]
pub fn reach<const LEN: usize>(values: &[f32; LEN]) -> f32 {
    // Comparing bits lets a NaN win, so that it reaches the output through the scale.
    let mut largest = 0;
    for [a, b] in values.as_chunks().0 {
        largest = largest.max(a.abs().to_bits()).max(b.abs().to_bits()).max((a + b).abs().to_bits());
    }
    f32::from_bits(largest)
}

/// What activations of this [`reach`] are multiplied by to become bytes.
#[inline(always)]
pub fn inverse_scale(reach: f32) -> f32 {
    127.0 / reach.max(1e-30)
}

#[inline(always)]
pub fn round_to_bytes<const LEN: usize>(values: &[f32; LEN], inverse: f32) -> [i8; LEN] {
    let mut bytes = [0; LEN];
    for (byte, value) in bytes.iter_mut().zip(values) {
        *byte = (value * inverse + ROUNDER).to_bits() as i8;
    }
    bytes
}

/// The sum of a block of rounded activations.
#[inline(always)]
pub fn total<S: Vectors>(simd: S, quads: &[u32; QUADS]) -> i32 {
    let [low, high] = bytemuck::cast(*quads);
    simd.sum_bytes(low) + simd.sum_bytes(high)
}
