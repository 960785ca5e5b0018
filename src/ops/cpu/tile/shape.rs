//! The sizes of tiles, and macros that make them constants so that loops unroll.

use std::ops::Range;

use crate::ops::cpu::isa::Isa;

pub const MAX_TILE_ROWS: usize = 6;
pub const MAX_TILE_VECTORS: usize = 4;
pub const MAX_PANEL_WIDTH: usize = 64;

/// The rows of one tile, which are computed for the price of reading the weights once.
pub fn tile_rows<I: Isa>(is_quantized: bool) -> usize {
    if is_quantized { I::QUANTIZED_ROWS } else { I::TILE_ROWS }
}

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
pub(in crate::ops::cpu) use with_rows;

/// Runs `$body` for each `$index` below `$depth`, and has `$ahead` prefetch the `$bytes` that each run reads.
/// The loop is unrolled: a core's sibling thread takes half of its instruction slots, so even the
/// loop's own few instructions cost time.
macro_rules! for_depth {
    ($index:ident in $depth:expr, $ahead:ident by $bytes:expr, $body:block) => {
        const UNROLL: usize = 4;
        let rounds = if ROWS <= I::UNROLLED_ROWS { $depth / UNROLL } else { 0 };
        for round in 0..rounds {
            $ahead.after_reading::<I>(UNROLL * $bytes);
            {
                let $index = UNROLL * round;
                $body
            }
            {
                let $index = UNROLL * round + 1;
                $body
            }
            {
                let $index = UNROLL * round + 2;
                $body
            }
            {
                let $index = UNROLL * round + 3;
                $body
            }
        }
        for $index in rounds * UNROLL..$depth {
            $ahead.after_reading::<I>($bytes);
            $body
        }
    };
}
pub(super) use for_depth;

/// Cuts `range` into the fewest pieces of at most `most`, as equal as can be.
pub fn split_evenly(
    range: Range<usize>,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + DoubleEndedIterator + Clone {
    let count = range.len().div_ceil(most);
    let (size, longer) = (range.len() / count.max(1), range.len() % count.max(1));
    let edge = move |index: usize| range.start + index * size + index.min(longer);
    (0..count).map(move |index| edge(index)..edge(index + 1))
}
