//! The block types of GGUF files, moved into our layouts with no change of value or of size.

use half::f16;

use super::layout::{BLOCK, Codebook, Group, Layout, Scales};
use crate::ops::blocks::{BlockType, iq4_xs_scales};

/// The layout that holds this type, if one does.
#[inline(always)]
pub fn layout(kind: BlockType) -> Option<Layout> {
    let (bits, scales) = match kind {
        BlockType::Q8_0 => (8, Scales::Centred),
        BlockType::Q5_0 => (5, Scales::Centred),
        BlockType::Q4_0 | BlockType::Iq4Nl => (4, Scales::Centred),
        BlockType::Q5_1 => (5, Scales::WithMinimum),
        BlockType::Q4_1 => (4, Scales::WithMinimum),
        BlockType::Q5K => (5, Scales::SixBit),
        BlockType::Q4K => (4, Scales::SixBit),
        BlockType::Q6K => (6, Scales::Bytes),
        BlockType::Iq4Xs => (4, Scales::SignedSixBit),
        BlockType::Mxfp4 => (4, Scales::Exponent),
        _ => return None,
    };
    let codebook = match kind {
        BlockType::Iq4Nl | BlockType::Iq4Xs => Some(Codebook::NonLinear),
        BlockType::Mxfp4 => Some(Codebook::Fp4),
        _ => None,
    };
    Some(Layout { bits, scales, codebook })
}

/// Fills a panel from as many rows as it has outputs, or fewer. The type must have a [`layout`].
pub fn pack_panel(kind: BlockType, rows: &[u8], panel: &mut [u8], width: usize) {
    // Each type gets a loop of its own, in which the place of every bit is a constant.
    macro_rules! by_type {
        ($($name:ident),+) => {
            match kind {
                $(BlockType::$name => pack_as(layout(BlockType::$name).expect("it has one"), rows, panel, width),)+
                _ => unreachable!("{kind} has no layout"),
            }
        };
    }
    by_type!(Q8_0, Q5_0, Q5_1, Q4_0, Q4_1, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs, Mxfp4)
}

#[inline(always)]
fn pack_as(layout: Layout, rows: &[u8], panel: &mut [u8], width: usize) {
    let (mut group, row_bytes) = (Group::default(), panel.len() / width);
    // A group at a time, so that its lines stay in the nearest cache until they are full.
    for (index, stored) in panel.chunks_exact_mut(layout.bytes() * width).enumerate() {
        for (column, row) in rows.chunks_exact(row_bytes).enumerate() {
            let block = &row[index * layout.bytes()..][..layout.bytes()];
            match layout.scales {
                Scales::SixBit => unpack_six_bit_scales(block, &mut group),
                Scales::Bytes => unpack_byte_scales(block, &mut group),
                Scales::SignedSixBit => unpack_signed_scales(block, &mut group),
                Scales::Exponent => unpack_exponent(block, &mut group),
                _ => unpack_plain(layout, block, &mut group),
            }
            layout.store(&group, stored, width, column);
        }
    }
}

#[inline(always)]
fn read_factors(bytes: &[u8], group: &mut Group) {
    for (factor, &bytes) in group.factors.iter_mut().zip(bytes.as_chunks().0) {
        *factor = f16::from_le_bytes(bytes);
    }
}

/// The f16 factors, a word of fifth bits if there are any, and then signed bytes or nibbles.
#[inline(always)]
fn unpack_plain(layout: Layout, block: &[u8], group: &mut Group) {
    let (factors, codes) = block.split_at(layout.header_bytes());
    read_factors(factors, group);
    if layout.bits == 8 {
        return group.codes.iter_mut().zip(codes).for_each(|(code, byte)| *code = byte ^ 0x80);
    }
    let (fifth_bits, nibbles) = codes.split_at(codes.len() - BLOCK / 2);
    unpack_nibbles(nibbles, &mut group.codes);
    if let Some(fifth_bits) = fifth_bits.first_chunk().copied().map(u32::from_le_bytes) {
        for (input, code) in group.codes[..BLOCK].iter_mut().enumerate() {
            *code |= ((fifth_bits >> input & 1) as u8) << 4;
        }
    }
}

/// Sixteen bytes for each block, whose low nibbles are its first half.
#[inline(always)]
fn unpack_nibbles(nibbles: &[u8], codes: &mut [u8]) {
    for (nibbles, codes) in nibbles.as_chunks::<16>().0.iter().zip(codes.as_chunks_mut::<BLOCK>().0) {
        *codes = bytemuck::cast([nibbles.map(|byte| byte & 15), nibbles.map(|byte| byte >> 4)]);
    }
}

/// The factor, six bytes of scales, and nibbles.
#[inline(always)]
fn unpack_signed_scales(block: &[u8], group: &mut Group) {
    read_factors(&block[..2], group);
    let scales = iq4_xs_scales(block).iter().rfold(0, |scales, &scale| scales << 6 | i64::from(scale & 63));
    group.small_scales[..8].copy_from_slice(&scales.to_le_bytes());
    unpack_nibbles(&block[8..], &mut group.codes);
}

/// The exponent, and nibbles.
#[inline(always)]
fn unpack_exponent(block: &[u8], group: &mut Group) {
    // One less, since the codebook is doubled. The two smallest scales, which are under 2^-125, become zero.
    group.small_scales[0] = block[0].saturating_sub(1);
    unpack_nibbles(&block[1..], &mut group.codes);
}

/// Two factors, twelve bytes of scales and minimums, 32 bytes of fifth bits if there are any, and nibbles.
#[inline(always)]
fn unpack_six_bit_scales(block: &[u8], group: &mut Group) {
    read_factors(&block[..4], group);
    let scales = &block[4..16];
    for index in 0..4 {
        let (scale, minimum, rest) = (scales[index], scales[4 + index], scales[8 + index]);
        group.small_scales[index] = scale & 63;
        group.small_scales[4 + index] = rest & 15 | scale >> 6 << 4;
        group.small_scales[8 + index] = minimum & 63;
        group.small_scales[12 + index] = rest >> 4 | minimum >> 6 << 4;
    }
    let (fifth_bits, nibbles) = block[16..].split_at(block.len() - 16 - 128);
    for (index, codes) in group.codes.chunks_exact_mut(BLOCK).enumerate() {
        for (code, byte) in codes.iter_mut().zip(&nibbles[index / 2 * BLOCK..]) {
            *code = byte >> (index % 2 * 4) & 15;
        }
        for (code, byte) in codes.iter_mut().zip(fifth_bits) {
            *code |= (byte >> index & 1) << 4;
        }
    }
}

/// 128 bytes of nibbles, 64 of upper pairs of bits, sixteen scales, and the factor.
#[inline(always)]
fn unpack_byte_scales(block: &[u8], group: &mut Group) {
    group.small_scales.copy_from_slice(&block[192..208]);
    read_factors(&block[208..], group);
    for (index, codes) in group.codes.chunks_exact_mut(BLOCK).enumerate() {
        let (half, quarter) = (index / 4, index % 4);
        let (nibbles, pairs) = (&block[64 * half + BLOCK * (quarter % 2)..], &block[128 + BLOCK * half..]);
        for ((code, nibble), pair) in codes.iter_mut().zip(nibbles).zip(pairs) {
            *code = nibble >> (quarter / 2 * 4) & 15 | (pair >> (2 * quarter) & 3) << 4;
        }
    }
}
