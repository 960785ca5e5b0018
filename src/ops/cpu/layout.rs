//! How integer weights lie in a panel.
//!
//! A weight is `scale * level + minimum`. Levels come in *blocks* of 32 consecutive inputs, and a
//! *group* is the blocks that share a header of scales. In a panel, a group is its words of small
//! scales, its f16 numbers, and then each block's words of levels; each has one entry per output.
//!
//! A *quad* is the levels of four consecutive inputs, a byte each. A block's first quads are the low
//! bits of its words' bytes, and the others are spread over the bits that those leave.

use half::f16;

use crate::ops::Quantization;

pub const BLOCK: usize = 32;
pub const QUADS: usize = BLOCK / 4;
pub const MAX_GROUP: usize = 256;
/// The most scales in a group.
const MAX_SCALES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// Also the number of words in a block.
    pub bits: usize,
    pub scales: Scales,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    /// An f16 scale for each block, whose middle level stands for zero.
    Centred,
    /// An f16 scale and minimum for each block.
    WithMinimum,
    /// An f16 scale for each block, whose lowest five bits are also the level that stands for zero,
    /// in quarters. That reaches only half way up, so for the other half the scale is negative.
    WithZero,
    /// For eight blocks, a 6-bit scale and negated minimum each, and an f16 factor for either kind.
    /// The sixteen numbers lie as the first quads of a block of 6 bits would, were it half as long.
    SixBit,
    /// For eight blocks of 6 bits, a signed byte for each half of a block, and one f16 factor.
    /// The middle level stands for zero.
    Bytes,
}

/// Where the lowest five bits of a normal f16 are once it is an f32.
pub const ZERO_BITS: u32 = 31 << 13;
/// What those bits, as an integer, are multiplied by to give a level.
pub const ZERO_STEP: f32 = 0.25 / (1 << 13) as f32;

/// See [`Scales::WithZero`].
pub fn zero_level(scale: f32) -> f32 {
    (scale.to_bits() & ZERO_BITS) as f32 * ZERO_STEP
}

/// Bits of a quad that lie together: `word >> shift & mask`.
#[derive(Clone, Copy)]
pub struct Piece {
    pub word: usize,
    pub shift: u32,
    pub mask: u32,
}

/// Where a quad lies among `words` words of `bits`-bit levels. Unused pieces have an empty mask.
pub const fn pieces(bits: usize, words: usize, quad: usize) -> [Piece; 3] {
    const fn in_each_byte(count: usize, from: usize) -> u32 {
        (((1 << count) - 1) << from) * 0x0101_0101
    }
    let mut pieces = [Piece { word: 0, shift: 0, mask: 0 }; 3];
    if quad < words {
        pieces[0] = Piece { word: quad, shift: 0, mask: in_each_byte(bits, 0) };
        return pieces;
    }
    let (spare, mut placed, mut index) = (8 - bits, 0, 0);
    while placed < bits {
        let position = (quad - words) * bits + placed;
        let (word, offset) = (position / spare, position % spare);
        let count = if spare - offset < bits - placed { spare - offset } else { bits - placed };
        let shift = (bits + offset - placed) as u32;
        pieces[index] = Piece { word, shift, mask: in_each_byte(count, placed) };
        (placed, index) = (placed + count, index + 1);
    }
    pieces
}

/// One output's group, unpacked. A layout uses as much of each array as it needs.
pub struct Group {
    pub levels: [u8; MAX_GROUP],
    pub small_scales: [u8; MAX_SCALES],
    pub halves: [f16; 2],
}

impl Default for Group {
    fn default() -> Self {
        Self { levels: [0; MAX_GROUP], small_scales: [0; MAX_SCALES], halves: [f16::ZERO; 2] }
    }
}

impl Layout {
    pub fn of(quantization: Quantization) -> Self {
        match quantization {
            Quantization::Q8 => Self { bits: 8, scales: Scales::Centred },
            Quantization::Q4 => Self { bits: 4, scales: Scales::WithZero },
        }
    }

    pub const fn top_level(self) -> u32 {
        (1 << self.bits) - 1
    }

    pub const fn middle_level(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// A group's inputs, its words of small scales, and its f16 numbers.
    #[inline(always)]
    pub const fn group(self) -> (usize, usize, usize) {
        match self.scales {
            Scales::Centred | Scales::WithZero => (BLOCK, 0, 1),
            Scales::WithMinimum => (BLOCK, 0, 2),
            Scales::SixBit => (MAX_GROUP, 3, 2),
            Scales::Bytes => (MAX_GROUP, 4, 1),
        }
    }

    #[inline(always)]
    pub const fn inputs(self) -> usize {
        self.group().0
    }

    /// The size of a group's header, for each output.
    #[inline(always)]
    pub const fn header_bytes(self) -> usize {
        4 * self.group().1 + 2 * self.group().2
    }

    /// The size of a group, for each output.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.header_bytes() + self.inputs() * self.bits / 8
    }

    fn small_scale_bits(self) -> usize {
        if self.scales == Scales::SixBit { 6 } else { 8 }
    }

    /// Writes one output into a group of a panel, where it must still be zero.
    pub fn store(self, group: &Group, stored: &mut [u8], column: usize) {
        let (width, (inputs, scale_words, halves)) = (stored.len() / self.bytes(), self.group());
        let (header, levels) = stored.split_at_mut(self.header_bytes() * width);
        let (small_scales, stored_halves) = header.split_at_mut(4 * scale_words * width);
        for (line, &half) in
            bytemuck::cast_slice_mut(stored_halves).chunks_mut(width).zip(&group.halves[..halves])
        {
            line[column] = half;
        }
        let pack = |bytes: &[u8], bits, words: &mut [u8]| {
            let words: &mut [u32] = bytemuck::cast_slice_mut(words);
            for (index, quad) in bytes.as_chunks().0.iter().enumerate() {
                for piece in
                    pieces(bits, bytes.len() * bits / 32, index).iter().filter(|piece| piece.mask != 0)
                {
                    words[piece.word * width + column] |=
                        (u32::from_le_bytes(*quad) & piece.mask) << piece.shift;
                }
            }
        };
        if scale_words > 0 {
            pack(&group.small_scales, self.small_scale_bits(), small_scales);
        }
        for (block, words) in
            group.levels[..inputs].chunks(BLOCK).zip(levels.chunks_mut(4 * self.bits * width))
        {
            pack(block, self.bits, words);
        }
    }

    /// The weights of one output in a group of a panel.
    pub fn weights(self, stored: &[u8], column: usize) -> impl Iterator<Item = f32> {
        let (width, (inputs, scale_words, _)) = (stored.len() / self.bytes(), self.group());
        let (header, levels) = stored.split_at(self.header_bytes() * width);
        let (small_scales, halves) = header.split_at(4 * scale_words * width);
        let byte = move |words: &[u8], bits, index: usize| {
            let words: &[u32] = bytemuck::cast_slice(words);
            let pieces = pieces(bits, words.len() / width, index / 4);
            let parts = pieces.map(|piece| words[piece.word * width + column] >> piece.shift & piece.mask);
            (parts[0] | parts[1] | parts[2]).to_le_bytes()[index % 4]
        };
        let half =
            move |index: usize| bytemuck::cast_slice::<_, f16>(halves)[index * width + column].to_f32();
        let small = move |index| byte(small_scales, self.small_scale_bits(), index);
        let centred = move |scale: f32| (scale, -scale * self.middle_level() as f32);
        (0..inputs).map(move |input| {
            let (block, block_bytes) = (input / BLOCK, 4 * self.bits * width);
            let (scale, minimum) = match self.scales {
                Scales::Centred => centred(half(0)),
                Scales::WithMinimum => (half(0), half(1)),
                Scales::WithZero => (half(0), -half(0) * zero_level(half(0))),
                Scales::SixBit => (half(0) * f32::from(small(block)), -half(1) * f32::from(small(8 + block))),
                Scales::Bytes => centred(half(0) * f32::from(small(2 * input / BLOCK).cast_signed())),
            };
            let level = byte(&levels[block * block_bytes..][..block_bytes], self.bits, input % BLOCK);
            scale * f32::from(level) + minimum
        })
    }
}
