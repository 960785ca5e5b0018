//! The instruction sets that the kernels are compiled for.

#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use half::f16;
use pulp::Simd;

use crate::simd::Vectors;

pub type Floats<I> = <<I as Isa>::Simd as Simd>::f32s;
pub type Words<I> = <<I as Isa>::Simd as Simd>::u32s;
/// Two 16-bit numbers in each lane, the earlier one in the low half.
pub type Pairs<I> = Words<I>;

/// An instruction set that this CPU is known to have, with the tile shape that suits its registers.
pub trait Isa: Copy + Send + Sync + 'static {
    type Simd: Vectors;
    const LANES: usize = Self::Simd::F32_LANES;
    const TILE_ROWS: usize;
    /// The tallest tile whose loop is unrolled. A taller one has no register to spare, and would spill.
    const UNROLLED_ROWS: usize = Self::TILE_ROWS;
    /// The tallest tile on quantized weights, which need more registers for each row.
    const QUANTIZED_ROWS: usize = 4;

    /// Cache blocking: how many rows of activations share one pass over the weights, and how many bytes
    /// of those rows are worked on at a time, so that they stay in a core's cache.
    const BLOCK_ROWS: usize = 96;
    const BLOCK_BYTES: usize = 256 << 10;

    /// The width of a tile, and so of a panel of weights, in vectors.
    const PANEL_VECTORS: usize;
    const PANEL_WIDTH: usize = Self::PANEL_VECTORS * Self::LANES;
    /// Whether to prefetch into the L2 cache only. Wide loads keep L1's few miss buffers full by
    /// themselves, and prefetching into L1 then costs a third of the bandwidth.
    const PREFETCHES_TO_L2: bool = Self::LANES >= 16;
    /// How far ahead to prefetch weights of under 8 bits, unless they bypass the larger caches.
    const SUB_BYTE_LOOKAHEAD_BYTES: usize = if Self::LANES >= 16 { 8192 } else { 4096 };
    /// Whether the sums of [`Isa::dot_small`] are pairs of `i16`, and not `i32` already.
    const SMALL_SUMS_ARE_PAIRS: bool = false;
    /// Whether [`Isa::dot_bytes`] takes its codes as signed, as it does its inputs.
    const SIGNS_CODES: bool = false;

    fn simd(self) -> Self::Simd;

    /// See [`Vectors::enable`].
    #[inline(always)]
    fn enable<R>(self, code: impl FnOnce() -> R) -> R {
        self.simd().enable(code)
    }

    /// Widens pairs of bf16: the first number of each pair, and the second.
    #[inline(always)]
    fn split_pairs(self, pairs: Pairs<Self>) -> [Floats<Self>; 2] {
        let simd = self.simd();
        [
            simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(pairs, simd.splat_u32s(16))),
            simd.transmute_f32s_u32s(simd.and_u32s(pairs, simd.splat_u32s(0xFFFF_0000))),
        ]
    }

    /// The lanes of `a` and `b` by turns.
    #[inline(always)]
    fn zip(self, a: Floats<Self>, b: Floats<Self>) -> [Floats<Self>; 2] {
        let (both, mut zipped) = ([a, b], [a, b]);
        for (index, lane) in bytemuck::cast_slice_mut::<_, u32>(&mut zipped).iter_mut().enumerate() {
            *lane = bytemuck::cast_slice(&both)[index % 2 * Self::LANES + index / 2];
        }
        zipped
    }

    /// Adds the dot product of each lane's two pairs of `i16` to `sum`.
    #[inline(always)]
    fn dot_int16(self, sum: Words<Self>, a: Pairs<Self>, b: Pairs<Self>) -> Words<Self> {
        let (mut dots, a, b) = ([sum], [a], [b]);
        let factors = bytemuck::cast_slice::<_, i32>(&a).iter().zip(bytemuck::cast_slice::<_, i32>(&b));
        for (dot, (&a, &b)) in bytemuck::cast_slice_mut::<_, i32>(&mut dots).iter_mut().zip(factors) {
            *dot = ((a << 16 >> 16) * (b << 16 >> 16)).wrapping_add((a >> 16) * (b >> 16));
        }
        self.simd().add_u32s(sum, dots[0])
    }

    /// Adds the dot product of each lane's four `codes` and signed `inputs` to `sum`.
    /// The sum of each pair of products must fit in an `i16`.
    #[inline(always)]
    fn dot_bytes(self, sum: Words<Self>, codes: Words<Self>, inputs: Words<Self>) -> Words<Self> {
        let (mut pairs, codes, inputs) = ([sum], [codes], [inputs]);
        let factors =
            bytemuck::cast_slice::<_, u16>(&codes).iter().zip(bytemuck::cast_slice::<_, i16>(&inputs));
        for (pair, (&codes, &inputs)) in
            bytemuck::cast_slice_mut::<_, i16>(&mut pairs).iter_mut().zip(factors)
        {
            let (low, high) = match Self::SIGNS_CODES {
                true => (codes.cast_signed() << 8 >> 8, codes.cast_signed() >> 8),
                false => ((codes & 0xFF).cast_signed(), (codes >> 8).cast_signed()),
            };
            *pair = (low * (inputs << 8 >> 8)).wrapping_add(high * (inputs >> 8));
        }
        for lane in bytemuck::cast_slice_mut::<_, i32>(&mut pairs) {
            *lane = (*lane << 16 >> 16) + (*lane >> 16);
        }
        self.simd().add_u32s(sum, pairs[0])
    }

    /// As [`Isa::dot_bytes`], where each pair's running sum fits in an `i16` too. Such sums are in a
    /// form of the instruction set's choosing until [`Isa::widen_small`] makes them `i32`.
    #[inline(always)]
    fn dot_small(self, sum: Words<Self>, codes: Words<Self>, inputs: Words<Self>) -> Words<Self> {
        self.dot_bytes(sum, codes, inputs)
    }

    #[inline(always)]
    fn widen_small(self, sum: Words<Self>) -> Words<Self> {
        sum
    }

    /// Widens signed byte number `BYTE` of each lane to `i32`.
    #[inline(always)]
    fn byte_as_words<const BYTE: usize>(self, quads: Words<Self>) -> Words<Self> {
        let mut lanes = [quads];
        for lane in bytemuck::cast_slice_mut::<_, i32>(&mut lanes) {
            *lane = *lane << (24 - 8 * BYTE) >> 24;
        }
        lanes[0]
    }

    /// Widens signed byte number `BYTE` of each lane to `i16`, twice.
    #[inline(always)]
    fn byte_as_pairs<const BYTE: usize>(self, quads: Words<Self>) -> Pairs<Self> {
        let (simd, words) = (self.simd(), self.byte_as_words::<BYTE>(quads));
        let high = simd.wrapping_dyn_shl_u32s(words, simd.splat_u32s(16));
        simd.or_u32s(high, simd.and_u32s(words, simd.splat_u32s(0xFFFF)))
    }

    /// Replaces each byte, which must be below 16, by that entry of `table`.
    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        let mut lanes = [indices];
        for byte in bytemuck::cast_slice_mut::<_, u8>(&mut lanes) {
            *byte = table[usize::from(*byte & 15)];
        }
        lanes[0]
    }

    /// Loads a byte into each lane.
    ///
    /// # Safety
    /// `source` must be valid for reading `LANES` bytes.
    #[inline(always)]
    unsafe fn load_bytes(self, source: *const u8) -> Words<Self> {
        let mut lanes = [self.simd().splat_u32s(0)];
        for (index, lane) in bytemuck::cast_slice_mut::<_, u32>(&mut lanes).iter_mut().enumerate() {
            // SAFETY: `index` is below `LANES`.
            *lane = unsafe { source.add(index).read() }.into();
        }
        lanes[0]
    }

    /// Loads two signed bytes into each lane, as a pair of `i16`.
    ///
    /// # Safety
    /// `source` must be valid for reading `2 * LANES` bytes.
    #[inline(always)]
    unsafe fn load_byte_pairs(self, source: *const i8) -> Pairs<Self> {
        let mut lanes = [self.simd().splat_u32s(0)];
        for (index, half) in bytemuck::cast_slice_mut::<_, i16>(&mut lanes).iter_mut().enumerate() {
            // SAFETY: `index` is below `2 * LANES`.
            *half = unsafe { source.add(index).read() }.into();
        }
        lanes[0]
    }

    /// Converts each lane from `i32`.
    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        let mut lanes = [self.simd().transmute_f32s_u32s(integers)];
        for lane in bytemuck::cast_slice_mut::<_, f32>(&mut lanes) {
            *lane = lane.to_bits().cast_signed() as f32;
        }
        lanes[0]
    }

    /// Loads a vector of f16 numbers.
    ///
    /// # Safety
    /// `source` must be valid for reading `LANES` elements.
    #[inline(always)]
    unsafe fn load_f16(self, source: *const f16) -> Floats<Self> {
        let simd = self.simd();
        let mut bits = [simd.splat_u32s(0)];
        for (index, lane) in bytemuck::cast_slice_mut::<_, u32>(&mut bits).iter_mut().enumerate() {
            // SAFETY: `index` is below `LANES`.
            let half = u32::from(unsafe { source.add(index).read() }.to_bits());
            let not_finite = if half & 0x7C00 == 0x7C00 { f32::INFINITY.to_bits() } else { 0 };
            *lane = (half & 0x8000) << 16 | (half & 0x7FFF) << 13 | not_finite;
        }
        // The factor is the difference between the two formats' exponent biases.
        simd.mul_f32s(simd.transmute_f32s_u32s(bits[0]), simd.splat_f32s(f32::from_bits((127 + 112) << 23)))
    }
}

/// Any CPU.
#[derive(Clone, Copy)]
pub struct Generic;

impl Isa for Generic {
    type Simd = pulp::Scalar128b;
    const TILE_ROWS: usize = 4;
    // NEON has twice the registers of SSE2.
    const PANEL_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };
    // Either would do. This way, every host tests what `neon` does.
    const SIGNS_CODES: bool = true;

    #[inline(always)]
    fn simd(self) -> Self::Simd {
        pulp::Scalar128b
    }
}

/// The lanes, tiles and formats of AVX-512 in plain arrays, to test them on any CPU.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct EmulatedAvx512;

#[cfg(test)]
impl Isa for EmulatedAvx512 {
    type Simd = pulp::Scalar512b;
    const TILE_ROWS: usize = 6;
    const PANEL_VECTORS: usize = 4;

    fn simd(self) -> Self::Simd {
        pulp::Scalar512b
    }
}
