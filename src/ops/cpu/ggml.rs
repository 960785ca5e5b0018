//! The block types of GGUF files, moved into our layouts with no change of value or of size.

use candle_core::quantized::GgmlDType;
use half::f16;

use super::layout::{BLOCK, Group, Layout, Scales};

/// The layout that holds this type, if one does.
pub fn layout(kind: GgmlDType) -> Option<Layout> {
    let (bits, scales) = match kind {
        GgmlDType::Q8_0 => (8, Scales::Centred),
        GgmlDType::Q5_0 => (5, Scales::Centred),
        GgmlDType::Q4_0 => (4, Scales::Centred),
        GgmlDType::Q5_1 => (5, Scales::WithMinimum),
        GgmlDType::Q4_1 => (4, Scales::WithMinimum),
        GgmlDType::Q5K => (5, Scales::SixBit),
        GgmlDType::Q4K => (4, Scales::SixBit),
        GgmlDType::Q6K => (6, Scales::Bytes),
        _ => return None,
    };
    Some(Layout { bits, scales })
}

/// Fills a panel from as many rows as it has outputs, or fewer.
pub fn pack_panel(layout: Layout, rows: &[u8], panel: &mut [u8], width: usize) {
    let mut group = Group::default();
    for (column, row) in rows.chunks_exact(panel.len() / width).enumerate() {
        for (block, stored) in
            row.chunks_exact(layout.bytes()).zip(panel.chunks_exact_mut(layout.bytes() * width))
        {
            match layout.scales {
                Scales::SixBit => unpack_six_bit_scales(block, &mut group),
                Scales::Bytes => unpack_byte_scales(block, &mut group),
                _ => unpack_plain(layout, block, &mut group),
            }
            layout.store(&group, stored, column);
        }
    }
}

fn read_halves(bytes: &[u8], group: &mut Group) {
    for (half, &bytes) in group.halves.iter_mut().zip(bytes.as_chunks().0) {
        *half = f16::from_le_bytes(bytes);
    }
}

/// The f16 numbers, a word of fifth bits if there are any, and then signed bytes or nibbles.
fn unpack_plain(layout: Layout, block: &[u8], group: &mut Group) {
    let (halves, levels) = block.split_at(layout.header_bytes());
    read_halves(halves, group);
    if layout.bits == 8 {
        return group.levels.iter_mut().zip(levels).for_each(|(level, byte)| *level = byte ^ 0x80);
    }
    let (fifth_bits, nibbles) = levels.split_at(levels.len() - BLOCK / 2);
    let fifth_bits = fifth_bits.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
    for (input, level) in group.levels[..BLOCK].iter_mut().enumerate() {
        *level = nibbles[input % 16] >> (input / 16 * 4) & 15 | ((fifth_bits >> input & 1) as u8) << 4;
    }
}

/// Two factors, twelve bytes of scales and minimums, 32 bytes of fifth bits if there are any, and nibbles.
fn unpack_six_bit_scales(block: &[u8], group: &mut Group) {
    read_halves(&block[..4], group);
    let scales = &block[4..16];
    for index in 0..4 {
        let (scale, minimum, rest) = (scales[index], scales[4 + index], scales[8 + index]);
        group.small_scales[index] = scale & 63;
        group.small_scales[4 + index] = rest & 15 | scale >> 6 << 4;
        group.small_scales[8 + index] = minimum & 63;
        group.small_scales[12 + index] = rest >> 4 | minimum >> 6 << 4;
    }
    let (fifth_bits, nibbles) = block[16..].split_at(block.len() - 16 - 128);
    for (index, levels) in group.levels.chunks_exact_mut(BLOCK).enumerate() {
        for (level, byte) in levels.iter_mut().zip(&nibbles[index / 2 * BLOCK..]) {
            *level = byte >> (index % 2 * 4) & 15;
        }
        for (level, byte) in levels.iter_mut().zip(fifth_bits) {
            *level |= (byte >> index & 1) << 4;
        }
    }
}

/// 128 bytes of nibbles, 64 of upper pairs of bits, sixteen scales, and the factor.
fn unpack_byte_scales(block: &[u8], group: &mut Group) {
    group.small_scales.copy_from_slice(&block[192..208]);
    read_halves(&block[208..], group);
    for (index, levels) in group.levels.chunks_exact_mut(BLOCK).enumerate() {
        let (half, quarter) = (index / 4, index % 4);
        let (nibbles, pairs) = (&block[64 * half + BLOCK * (quarter % 2)..], &block[128 + BLOCK * half..]);
        for ((level, nibble), pair) in levels.iter_mut().zip(nibbles).zip(pairs) {
            *level = nibble >> (quarter / 2 * 4) & 15 | (pair >> (2 * quarter) & 3) << 4;
        }
    }
}
