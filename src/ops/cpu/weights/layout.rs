//! How quantized weights are laid out in a panel.
//!
//! A weight is `scale * code + minimum`, where the *code* is an unsigned integer of 4 to 8 bits. A
//! *block* is the codes of 32 consecutive inputs. A *group* is the blocks that share a header of scales:
//! one block, or the eight of a *super-block*, as in the K-quants. In a panel, a group is its *small scales*
//! (integers), its *factors* (f16), and then each block's words of codes. Each has one entry per output.
//!
//! A *quad* is the codes of four consecutive inputs, a byte each, as a dot-product instruction takes them.
//! A block's first quads are the low bits of its words' bytes, and the others are spread over the bits
//! that those leave.
//!
//! In a layout with a *codebook*, the stored 4 bits are not the code but its index in a table.

use half::f16;

use crate::ops::Quantization;
use crate::ops::blocks::{FP4_DOUBLED, NON_LINEAR};

/// The weights that share a scale, as in GGML. It has nothing to do with a block of the KV cache.
pub const BLOCK: usize = 32;
pub const QUADS: usize = BLOCK / 4;
pub const SUPER_BLOCK: usize = 256;
pub const BLOCKS: usize = SUPER_BLOCK / BLOCK;
/// The most scales in a group.
const MAX_SCALES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// Also the number of words in a block.
    pub bits: usize,
    pub scales: Scales,
    pub codebook: Option<Codebook>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codebook {
    /// That of IQ4_NL and IQ4_XS.
    NonLinear,
    Fp4,
}

impl Codebook {
    /// The bits of its codes. Their middle one stands for zero.
    pub const fn bits(self) -> usize {
        match self {
            Self::NonLinear => 8,
            Self::Fp4 => 5,
        }
    }

    pub const fn codes(self) -> [u8; 16] {
        let levels = match self {
            Self::NonLinear => NON_LINEAR,
            Self::Fp4 => FP4_DOUBLED,
        };
        let (mut codes, mut index) = ([0; 16], 0);
        while index < 16 {
            codes[index] = (1u8 << (self.bits() - 1)).wrapping_add_signed(levels[index]);
            index += 1;
        }
        codes
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    /// An f16 scale for each block, whose middle code stands for zero.
    Centred,
    /// An f16 scale and minimum for each block.
    WithMinimum,
    /// An f16 scale for each block, whose lowest five bits are also the code that stands for zero,
    /// in quarters. That reaches only halfway up, so for the other half the scale is negative.
    WithZeroPoint,
    /// For eight blocks, a 6-bit scale and negated minimum each, and an f16 factor for either kind.
    /// The sixteen numbers lie as the first quads of a block of 6 bits would, were it half as long.
    SixBit,
    /// For eight blocks of 6 bits, a signed byte for each half of a block, and one f16 factor.
    /// The middle code stands for zero.
    Bytes,
    /// For eight blocks, a signed 6-bit scale each, and one f16 factor. The scales are packed end to end
    /// in six bytes, each of which has its own line in a panel. The middle code stands for zero.
    SignedSixBit,
    /// A power of two for each block, as the byte that is its exponent in an f32.
    /// The middle code stands for zero.
    Exponent,
}

/// Where the lowest five bits of a normal f16 are once it is an f32.
pub const ZERO_POINT_BITS: u32 = 31 << 13;
/// What those bits, as an integer, are multiplied by to give a code.
pub const ZERO_POINT_UNIT: f32 = 0.25 / (1 << 13) as f32;

/// See [`Scales::WithZeroPoint`].
pub fn zero_point(scale: f32) -> f32 {
    (scale.to_bits() & ZERO_POINT_BITS) as f32 * ZERO_POINT_UNIT
}

/// Those bits of a quad that are stored together: `word >> shift & mask`.
#[derive(Clone, Copy)]
pub struct BitField {
    pub word: usize,
    pub shift: u32,
    pub mask: u32,
}

/// Where a quad lies among `words` words of `bits`-bit codes. Unused fields have an empty mask.
#[inline(always)]
pub const fn bit_fields(bits: usize, words: usize, quad: usize) -> [BitField; 3] {
    const fn in_each_byte(count: usize, from: usize) -> u32 {
        (((1 << count) - 1) << from) * 0x0101_0101
    }
    let mut fields = [BitField { word: 0, shift: 0, mask: 0 }; 3];
    if quad < words {
        fields[0] = BitField { word: quad, shift: 0, mask: in_each_byte(bits, 0) };
        return fields;
    }
    let (spare, mut placed, mut index) = (8 - bits, 0, 0);
    while placed < bits {
        let position = (quad - words) * bits + placed;
        let (word, offset) = (position / spare, position % spare);
        let count = if spare - offset < bits - placed { spare - offset } else { bits - placed };
        let shift = (bits + offset - placed) as u32;
        fields[index] = BitField { word, shift, mask: in_each_byte(count, placed) };
        (placed, index) = (placed + count, index + 1);
    }
    fields
}

/// The words that hold these numbers of `bits` bits, and then zeros.
#[inline(always)]
fn pack<const LEN: usize>(bytes: &[u8; LEN], bits: usize) -> [u32; QUADS] {
    let mut words = [0; QUADS];
    for (index, &quad) in bytes.as_chunks().0.iter().enumerate() {
        for field in bit_fields(bits, LEN * bits / 32, index) {
            words[field.word] |= (u32::from_le_bytes(quad) & field.mask) << field.shift;
        }
    }
    words
}

/// The numbers that [`pack`] put into one column of lines of words.
fn unpack<const BITS: usize, const LEN: usize>(lines: &[u8], width: usize, column: usize) -> [u8; LEN] {
    let (words, mut bytes) = (bytemuck::cast_slice::<_, u32>(lines), [0; LEN]);
    for (index, quad) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        let fields = bit_fields(BITS, LEN * BITS / 32, index);
        let shares = fields.map(|field| words[field.word * width + column] >> field.shift & field.mask);
        *quad = (shares[0] | shares[1] | shares[2]).to_le_bytes();
    }
    bytes
}

/// One output's group, unpacked. A layout uses as much of each array as it needs.
pub struct Group {
    pub codes: [u8; SUPER_BLOCK],
    pub small_scales: [u8; MAX_SCALES],
    pub factors: [f16; 2],
}

impl Default for Group {
    fn default() -> Self {
        Self { codes: [0; SUPER_BLOCK], small_scales: [0; MAX_SCALES], factors: [f16::ZERO; 2] }
    }
}

impl Layout {
    /// For rows of so many inputs, unless they are not a whole number of blocks.
    pub fn of(quantization: Quantization, inputs: usize) -> Option<Self> {
        let (bits, scales) = match quantization {
            Quantization::Q8 => (8, Scales::Centred),
            Quantization::Q4 if inputs.is_multiple_of(SUPER_BLOCK) => (4, Scales::SixBit),
            Quantization::Q4 => (4, Scales::WithZeroPoint),
        };
        inputs.is_multiple_of(BLOCK).then_some(Self { bits, scales, codebook: None })
    }

    pub const fn max_code(self) -> u32 {
        (1 << self.bits) - 1
    }

    pub const fn middle_code(self) -> u32 {
        match self.codebook {
            Some(codebook) => 1 << (codebook.bits() - 1),
            None => 1 << (self.bits - 1),
        }
    }

    /// A group's inputs, its bytes of small scales, and its f16 factors.
    #[inline(always)]
    pub const fn group(self) -> (usize, usize, usize) {
        match self.scales {
            Scales::Centred | Scales::WithZeroPoint => (BLOCK, 0, 1),
            Scales::WithMinimum => (BLOCK, 0, 2),
            Scales::SixBit => (SUPER_BLOCK, 12, 2),
            Scales::Bytes => (SUPER_BLOCK, 16, 1),
            Scales::SignedSixBit => (SUPER_BLOCK, 6, 1),
            Scales::Exponent => (BLOCK, 1, 0),
        }
    }

    #[inline(always)]
    pub const fn inputs(self) -> usize {
        self.group().0
    }

    /// The size of a group's header, for each output.
    #[inline(always)]
    pub const fn header_bytes(self) -> usize {
        self.group().1 + 2 * self.group().2
    }

    /// The size of a group, for each output.
    #[inline(always)]
    pub const fn bytes(self) -> usize {
        self.header_bytes() + self.inputs() * self.bits / 8
    }

    #[inline(always)]
    fn small_scale_bits(self) -> usize {
        if self.scales == Scales::SixBit { 6 } else { 8 }
    }

    /// Writes one output into a group of a panel. This is quick only where the layout is a constant.
    #[inline(always)]
    pub fn store(self, group: &Group, stored: &mut [u8], width: usize, column: usize) {
        let (inputs, scale_bytes, factors) = self.group();
        let (header, codes) = stored.split_at_mut(self.header_bytes() * width);
        let (small_scales, stored_factors) = header.split_at_mut(scale_bytes * width);
        for line in 0..factors {
            bytemuck::cast_slice_mut(stored_factors)[line * width + column] = group.factors[line];
        }
        if matches!(self.scales, Scales::SixBit | Scales::Bytes) {
            let words = pack(&group.small_scales, self.small_scale_bits());
            for (line, &word) in words[..scale_bytes / 4].iter().enumerate() {
                bytemuck::cast_slice_mut(small_scales)[line * width + column] = word;
            }
        } else {
            for line in 0..scale_bytes {
                small_scales[line * width + column] = group.small_scales[line];
            }
        }
        let codes: &mut [u32] = bytemuck::cast_slice_mut(codes);
        for (index, block) in group.codes[..inputs].as_chunks::<BLOCK>().0.iter().enumerate() {
            for (line, word) in pack(block, self.bits).into_iter().take(self.bits).enumerate() {
                codes[(index * self.bits + line) * width + column] = word;
            }
        }
    }

    /// Appends the weights of one output in a group of a panel to `out`.
    pub fn append_weights(self, stored: &[u8], column: usize, out: &mut Vec<f32>) {
        let (width, scale_bytes) = (stored.len() / self.bytes(), self.group().1);
        let (header, codes) = stored.split_at(self.header_bytes() * width);
        let (small_scales, factors) = header.split_at(scale_bytes * width);
        let factor = |index: usize| bytemuck::cast_slice::<_, f16>(factors)[index * width + column].to_f32();
        let small = match self.scales {
            Scales::SixBit => unpack::<6, MAX_SCALES>(small_scales, width, column),
            Scales::Bytes => unpack::<8, MAX_SCALES>(small_scales, width, column),
            _ => [0; MAX_SCALES],
        };
        let centred = |scale: f32| (scale, -scale * self.middle_code() as f32);
        let table = self.codebook.map(Codebook::codes);
        for (block, words) in codes.chunks_exact(4 * self.bits * width).enumerate() {
            let codes = match self.bits {
                4 => unpack::<4, BLOCK>(words, width, column),
                5 => unpack::<5, BLOCK>(words, width, column),
                6 => unpack::<6, BLOCK>(words, width, column),
                _ => unpack::<8, BLOCK>(words, width, column),
            };
            let codes = table.map_or(codes, |table| codes.map(|index| table[usize::from(index)]));
            for (half, codes) in codes.chunks_exact(BLOCK / 2).enumerate() {
                let (scale, minimum) = match self.scales {
                    Scales::Centred => centred(factor(0)),
                    Scales::WithMinimum => (factor(0), factor(1)),
                    Scales::WithZeroPoint => (factor(0), -factor(0) * zero_point(factor(0))),
                    Scales::SixBit => {
                        (factor(0) * f32::from(small[block]), -factor(1) * f32::from(small[BLOCKS + block]))
                    }
                    Scales::Bytes => centred(factor(0) * f32::from(small[2 * block + half].cast_signed())),
                    Scales::SignedSixBit => {
                        let bytes = small_scales[column..].iter().step_by(width).rev();
                        let scales = bytes.fold(0, |scales, &byte| scales << 8 | i64::from(byte));
                        centred(factor(0) * (scales << (58 - 6 * block) >> 58) as f32)
                    }
                    Scales::Exponent => centred(f32::from_bits(u32::from(small_scales[column]) << 23)),
                };
                out.extend(codes.iter().map(|&code| scale * f32::from(code) + minimum));
            }
        }
    }
}
