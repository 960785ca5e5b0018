//! Turns one block into its weights, for the types that candle does not read.
//!
//! Most blocks have an f16 *factor*, which multiplies a small integer *scale* for every 16 or 32 weights.
//! An *octet* is eight consecutive weights: one entry of a codebook, or two in the 3-bit types.

use half::f16;

use super::codebooks::{FP4_DOUBLED, IQ1, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, NON_LINEAR};

/// The 1-bit types move each octet up or down by this much.
const IQ1_SHIFT: f32 = 0.125;

/// The `count` bits from bit `first` on, of little-endian bytes. They must lie within two bytes.
#[inline]
fn bits(bytes: &[u8], first: usize, count: usize) -> usize {
    let pair = [bytes[first / 8], bytes[(first + count - 1) / 8]];
    usize::from(u16::from_le_bytes(pair)) >> (first % 8) & ((1 << count) - 1)
}

/// One of a run of fields of `width` bits each.
#[inline]
fn field(bytes: &[u8], index: usize, width: usize) -> usize {
    bits(bytes, index * width, width)
}

#[inline]
fn factor(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// The IQ types of under 4 bits count their scales in odd numbers.
#[inline]
fn odd(scale: usize) -> f32 {
    (2 * scale + 1) as f32
}

/// Adds the eighth sign to seven: the number of negative weights is even.
#[inline]
fn with_parity(signs: usize) -> usize {
    signs | (signs.count_ones() as usize % 2) << 7
}

/// Fills each octet from its scale, its levels, and the bits that say which of those are negated.
#[inline]
fn fill_octets(weights: &mut [f32], octet: impl Fn(usize) -> (f32, [f32; 8], usize)) {
    for (index, weights) in weights.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let (scale, levels, signs) = octet(index);
        for (place, (weight, level)) in weights.iter_mut().zip(levels).enumerate() {
            *weight = f32::from_bits((scale * level).to_bits() ^ ((signs >> place) as u32) << 31);
        }
    }
}

#[inline]
fn iq1_levels(low: u8, high: usize, is_lowered: bool) -> [f32; 8] {
    let shift = if is_lowered { -IQ1_SHIFT } else { IQ1_SHIFT };
    IQ1.entry(usize::from(low) | high << 8).map(|level| level + shift)
}

/// The factor and 32 low bytes of indices. Then for each four octets, 16 bits: three more of each index,
/// three of scale, and the direction of the shift.
pub fn iq1_s(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block);
    fill_octets(weights, |octet| {
        let shared = &block[34 + octet / 4 * 2..];
        let levels = iq1_levels(block[2 + octet], field(shared, octet % 4, 3), bits(shared, 15, 1) == 1);
        (factor * odd(field(shared, 4, 3)), levels, 0)
    });
}

/// 32 low bytes of indices, and a nibble each with three more bits and the direction of the shift. Then four
/// times 16 bits: four scales of three bits, and a quarter of the factor.
pub fn iq1_m(block: &[u8], weights: &mut [f32]) {
    let scales = &block[48..];
    let factor: usize = (0..4).map(|quarter| bits(scales, 16 * quarter + 12, 4) << (4 * quarter)).sum();
    let factor = f16::from_bits(factor as u16).to_f32();
    fill_octets(weights, |octet| {
        let nibble = field(&block[32..], octet, 4);
        let scale = field(&scales[octet / 8 * 2..], octet / 2 % 4, 3);
        (factor * odd(scale), iq1_levels(block[octet], nibble & 7, nibble >= 8), 0)
    });
}

/// In the XXS types, four octets share a word: seven signs each, and four bits of scale.
#[inline]
fn scale_and_signs(word: &[u8], octet: usize) -> (f32, usize) {
    (odd(bits(word, 28, 4)), with_parity(field(word, octet % 4, 7)))
}

/// The factor, and then for each four octets their indices and their word.
pub fn iq2_xxs(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block) / 8.0;
    fill_octets(weights, |octet| {
        let (indices, word) = block[2 + octet / 4 * 8..].split_at(4);
        let (scale, signs) = scale_and_signs(word, octet);
        (factor * scale, IQ2_XXS.entry(indices[octet % 4].into()), signs)
    });
}

/// The factor, nine bits of index and seven signs for each octet, and sixteen nibbles of scale.
pub fn iq2_xs(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block) / 8.0;
    fill_octets(weights, |octet| {
        let (code, scale) = (field(&block[2..], octet, 16), field(&block[66..], octet / 2, 4));
        (factor * odd(scale), IQ2_XS.entry(code % 512), with_parity(code / 512))
    });
}

/// The factor, 32 low bytes of indices, 32 bytes of signs, two more bits of each index, and sixteen
/// nibbles of scale.
pub fn iq2_s(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block) / 8.0;
    fill_octets(weights, |octet| {
        let index = usize::from(block[2 + octet]) | field(&block[66..], octet, 2) << 8;
        (factor * odd(field(&block[74..], octet / 2, 4)), IQ2_S.entry(index), block[34 + octet].into())
    });
}

/// The factor, 64 indices, and a word for each four octets.
pub fn iq3_xxs(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block) / 4.0;
    fill_octets(weights, |octet| {
        let (scale, signs) = scale_and_signs(&block[66 + octet / 4 * 4..], octet);
        let halves = [0, 1].map(|half| IQ3_XXS.entry(block[2 + 2 * octet + half].into()));
        (factor * scale, bytemuck::cast(halves), signs)
    });
}

/// The factor, 64 low bytes of indices, one more bit of each, 32 bytes of signs, and eight nibbles of scale.
pub fn iq3_s(block: &[u8], weights: &mut [f32]) {
    let factor = factor(block);
    fill_octets(weights, |octet| {
        let entry = |at: usize| IQ3_S.entry(usize::from(block[2 + at]) | field(&block[66..], at, 1) << 8);
        let levels = bytemuck::cast([entry(2 * octet), entry(2 * octet + 1)]);
        (factor * odd(field(&block[106..], octet / 4, 4)), levels, block[74 + octet].into())
    });
}

/// Fills 32 weights from 16 bytes: the low nibbles are the first half.
#[inline]
fn fill_from_nibbles(weights: &mut [f32], scale: f32, levels: &[i8; 16], nibbles: &[u8]) {
    for (place, weight) in weights.iter_mut().enumerate() {
        *weight = scale * f32::from(levels[usize::from(nibbles[place % 16] >> (place / 16 * 4) & 15)]);
    }
}

/// The factor, and nibbles.
pub fn iq4_nl(block: &[u8], weights: &mut [f32]) {
    fill_from_nibbles(weights, factor(block), &NON_LINEAR, &block[2..]);
}

/// The signed 6-bit scales of a block of IQ4_XS. After the factor come their upper two bits, and then the rest.
pub fn iq4_xs_scales(block: &[u8]) -> [i8; 8] {
    std::array::from_fn(|index| (field(&block[2..], index, 2) << 4 | field(&block[4..], index, 4)) as i8 - 32)
}

/// The factor, eight scales, and nibbles.
pub fn iq4_xs(block: &[u8], weights: &mut [f32]) {
    let parts = weights.chunks_exact_mut(32).zip(block[8..].chunks_exact(16));
    for ((weights, nibbles), scale) in parts.zip(iq4_xs_scales(block)) {
        fill_from_nibbles(weights, factor(block) * f32::from(scale), &NON_LINEAR, nibbles);
    }
}

/// An exponent with a bias of 127, and nibbles.
pub fn mxfp4(block: &[u8], weights: &mut [f32]) {
    let half_scale = libm::ldexpf(1.0, i32::from(block[0]) - 128);
    fill_from_nibbles(weights, half_scale, &FP4_DOUBLED, &block[1..]);
}

/// Runs of 32, 16 and 4 bytes, and the factor. A byte is a fraction of 256 whose first digits in base 3
/// are weights: five of them, or four in the last run. A run gives all its first digits first.
pub fn tq1_0(block: &[u8], weights: &mut [f32]) {
    let (factor, runs) =
        (factor(&block[52..]), [(&block[..32], 5), (&block[32..48], 5), (&block[48..52], 4)]);
    let fractions = runs.into_iter().flat_map(|(run, digits)| {
        (0..digits).flat_map(move |digit| run.iter().map(move |byte| byte.wrapping_mul(3u8.pow(digit))))
    });
    for (weight, fraction) in weights.iter_mut().zip(fractions) {
        *weight = factor * f32::from(3 * i16::from(fraction) / 256 - 1);
    }
}

/// Two runs of 32 bytes, and the factor. A run gives the lowest two bits of all its bytes first.
pub fn tq2_0(block: &[u8], weights: &mut [f32]) {
    let factor = factor(&block[64..]);
    for (place, weight) in weights.iter_mut().enumerate() {
        let code = block[place / 128 * 32 + place % 32] >> (place / 32 % 4 * 2) & 3;
        *weight = factor * (f32::from(code) - 1.0);
    }
}
