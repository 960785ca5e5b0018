//! The register tile behind products of floats, and what the integer tiles share with it.
//!
//! Each output element has one accumulator, which takes its terms in order of depth. So its value
//! does not depend on the tile's height, on the thread, or on where the depth is cut.

use std::hint::black_box;
use std::ops::Range;

use half::f16;
use pulp::Simd;

use super::isa::{Floats, Isa, Pairs};
use crate::simd::Vectors;

pub const MAX_TILE_ROWS: usize = 6;
pub const MAX_TILE_VECTORS: usize = 4;
pub const CACHE_LINE: usize = 64;

/// Evaluates an expression with the constant `$name` equal to `$rows`, from 1 to [`MAX_TILE_ROWS`].
macro_rules! with_rows {
    ($rows:expr, $name:ident => $code:expr) => {
        with_rows!($rows, $name => $code, 1, 2, 3, 4, 5, 6)
    };
    ($rows:expr, $name:ident => $code:expr, $($count:literal),+) => {
        match $rows {
            $($count => {
                const $name: usize = $count;
                $code
            })+
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_rows;

/// The top left corner of a row-major matrix.
#[derive(Clone, Copy)]
pub struct Grid<T> {
    corner: *mut T,
    stride: usize,
}

// SAFETY: a `Grid` is only an address; every access through it is `unsafe` and gives its own reason.
unsafe impl<T> Sync for Grid<T> {}

impl<T> Grid<T> {
    pub fn new(corner: *const T, stride: usize) -> Self {
        Self { corner: corner.cast_mut(), stride }
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *mut T {
        self.corner.wrapping_add(row * self.stride + column)
    }

    #[inline(always)]
    pub fn from(&self, row: usize, column: usize) -> Self {
        Self { corner: self.at(row, column), stride: self.stride }
    }

    /// The starts of the first rows. They are opaque, or the compiler would derive each from the one
    /// before at every step of a loop.
    #[inline(always)]
    pub fn rows<const ROWS: usize>(&self) -> [*mut T; ROWS] {
        let rows = std::array::from_fn(|row| self.at(row, 0));
        if ROWS > 2 { black_box(rows) } else { rows }
    }

    /// The same corner and the same stride, counted in another type.
    #[inline(always)]
    pub fn cast<U>(&self) -> Grid<U> {
        Grid { corner: self.corner.cast(), stride: self.stride }
    }
}

/// Memory that a later tile will read, fetched a little at a time while this one computes.
#[derive(Clone, Copy)]
pub struct Prefetch {
    next: *const u8,
    /// Bytes to move on for each cache line that the tile reads.
    step: usize,
}

impl Prefetch {
    /// Fetches from `start` on, one byte for every `slowdown` bytes that the tile reads.
    #[inline(always)]
    pub fn new<T>(start: *const T, slowdown: usize) -> Self {
        Self { next: start.cast(), step: CACHE_LINE.div_ceil(slowdown) }
    }

    #[inline(always)]
    pub fn after_reading<I: Isa>(&mut self, bytes: usize) {
        self.advance(bytes, I::FETCHES_FAR);
    }

    /// With `is_far`, fetches only into the second-level cache.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize, is_far: bool) {
        let lines = bytes.div_ceil(CACHE_LINE);
        self.fetch(0, is_far);
        if self.step * lines > CACHE_LINE {
            for line in 1..lines {
                self.fetch(line * self.step, is_far);
            }
        }
        self.next = self.next.wrapping_add(self.step * bytes / CACHE_LINE);
    }

    #[inline(always)]
    fn fetch(&self, _offset: usize, _is_far: bool) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a prefetch may name any address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T2, _mm_prefetch};
            let line = self.next.wrapping_add(_offset).cast();
            if _is_far { _mm_prefetch::<_MM_HINT_T2>(line) } else { _mm_prefetch::<_MM_HINT_T0>(line) }
        }
    }
}

/// Runs `$body` for each `$step` below `$depth`, a few to a turn of the loop, and calls `$ahead` for
/// the `$bytes` that each reads. A core's sibling thread takes half of its instruction slots, so
/// even the loop's own few instructions cost time.
macro_rules! for_steps {
    ($step:ident in $depth:expr, $ahead:ident by $bytes:expr, $body:block) => {
        const UNROLL: usize = 4;
        let turns = if ROWS <= I::ROOMY_ROWS { $depth / UNROLL } else { 0 };
        for turn in 0..turns {
            $ahead.after_reading::<I>(UNROLL * $bytes);
            {
                let $step = UNROLL * turn;
                $body
            }
            {
                let $step = UNROLL * turn + 1;
                $body
            }
            {
                let $step = UNROLL * turn + 2;
                $body
            }
            {
                let $step = UNROLL * turn + 3;
                $body
            }
        }
        for $step in turns * UNROLL..$depth {
            $ahead.after_reading::<I>($bytes);
            $body
        }
    };
}
pub(super) use for_steps;

/// A number format that the right side of a product is widened from.
pub trait Element: Copy {
    /// # Safety
    /// `source` must be valid for reading one vector's worth of elements.
    unsafe fn load<I: Isa>(isa: I, source: *const Self) -> Floats<I>;
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<I: Isa>(_: I, source: *const f32) -> Floats<I> {
        // SAFETY: the caller's promise.
        unsafe { source.cast::<Floats<I>>().read_unaligned() }
    }
}

impl Element for f16 {
    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, source: *const f16) -> Floats<I> {
        // SAFETY: the caller's promise.
        unsafe { isa.load_f16(source) }
    }
}

/// `ROWS` rows of sums, each `vectors` wide. Callers pass a constant width, so it all stays in registers.
///
/// # Safety
/// For every method, each grid must be valid over the tile's rows, width and the given depth, and
/// no other thread may be writing there.
pub struct Tile<I: Isa, const ROWS: usize> {
    isa: I,
    vectors: usize,
    pub sums: [[Floats<I>; MAX_TILE_VECTORS]; ROWS],
}

#[expect(clippy::needless_range_loop, reason = "indexed loops with constant bounds unroll most reliably")]
impl<I: Isa, const ROWS: usize> Tile<I, ROWS> {
    #[inline(always)]
    pub fn zero(isa: I, vectors: usize) -> Self {
        Self { isa, vectors, sums: [[isa.simd().splat_f32s(0.0); MAX_TILE_VECTORS]; ROWS] }
    }

    #[inline(always)]
    pub unsafe fn load(&mut self, source: Grid<f32>) {
        for row in 0..ROWS {
            for vector in 0..self.vectors {
                // SAFETY: see `Tile`.
                self.sums[row][vector] = unsafe { f32::load(self.isa, source.at(row, vector * I::LANES)) };
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store(&self, target: Grid<f32>) {
        for row in 0..ROWS {
            for vector in 0..self.vectors {
                // SAFETY: see `Tile`.
                unsafe {
                    target
                        .at(row, vector * I::LANES)
                        .cast::<Floats<I>>()
                        .write_unaligned(self.sums[row][vector])
                }
            }
        }
    }

    /// Adds `left` (rows by depth) times `right` (depth by width).
    #[inline(always)]
    pub unsafe fn multiply<E: Element>(
        &mut self,
        left: Grid<f32>,
        right: Grid<E>,
        depth: usize,
        ahead: &mut Prefetch,
    ) {
        let (left, mut factors) = (left.rows::<ROWS>(), self.sums[0]);
        for_steps!(step in depth, ahead by self.vectors * I::LANES * size_of::<E>(), {
            // SAFETY: see `Tile`.
            unsafe {
                for vector in 0..self.vectors {
                    factors[vector] = E::load(self.isa, right.at(step, vector * I::LANES));
                }
                self.add_outer_product(left, step, factors);
            }
        });
    }

    /// As `multiply`, where each element of `right` holds two consecutive depths in bf16.
    #[inline(always)]
    pub unsafe fn multiply_pairs(
        &mut self,
        left: Grid<f32>,
        right: Grid<u32>,
        pairs: usize,
        ahead: &mut Prefetch,
    ) {
        let (left, mut factors) = (left.rows::<ROWS>(), self.sums[0]);

        // With no register to keep the pairs in between their halves, reading them twice beats
        // spilling them. The compiler does that only if it cannot tell that the address is the same.
        let again =
            if ROWS <= I::ROOMY_ROWS { right } else { Grid::new(black_box(right.at(0, 0)), right.stride) };
        for_steps!(step in pairs, ahead by self.vectors * size_of::<Pairs<I>>(), {
            for half in 0..2 {
                // SAFETY: see `Tile`.
                unsafe {
                    for vector in 0..self.vectors {
                        let source = [right, again][half].at(step, vector * I::LANES);
                        let both = source.cast::<Pairs<I>>().read_unaligned();
                        factors[vector] = self.isa.split_pairs(both)[half];
                    }
                    self.add_outer_product(left, 2 * step + half, factors);
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn add_outer_product(
        &mut self,
        left: [*mut f32; ROWS],
        depth: usize,
        factors: [Floats<I>; MAX_TILE_VECTORS],
    ) {
        let simd = self.isa.simd();
        for row in 0..ROWS {
            // SAFETY: see `Tile`.
            let value = simd.splat_f32s(unsafe { left[row].add(depth).read() });
            for vector in 0..self.vectors {
                self.sums[row][vector] = simd.mad(value, factors[vector], self.sums[row][vector]);
            }
        }
    }
}

/// Cuts `range` into the fewest pieces of at most `most`, as equal as can be.
pub fn even_pieces(
    range: Range<usize>,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Clone {
    let count = range.len().div_ceil(most);
    let (size, longer) = (range.len() / count.max(1), range.len() % count.max(1));
    let edge = move |index: usize| range.start + index * size + index.min(longer);
    (0..count).map(move |index| edge(index)..edge(index + 1))
}
