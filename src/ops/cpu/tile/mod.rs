//! The innermost loops of a matrix product.
//!
//! A *tile* is a few rows by a few vectors of the output, small enough that its sums stay in registers.
//! The *depth* is the dimension that is summed over. There is one tile for each way of holding weights:
//! [`float`], [`int16`], [`quantized`] and [`super_block`].

pub mod codes;
pub mod float;
mod grid;
pub mod int16;
mod prefetch;
pub mod quantized;
mod shape;
pub mod super_block;

pub use self::grid::Grid;
pub use self::prefetch::{Lookahead, Prefetch};
pub(super) use self::shape::with_rows;
pub use self::shape::{MAX_PANEL_WIDTH, MAX_TILE_ROWS, split_evenly, tile_rows};
