//! From an image file to the square tiles that a vision tower reads.

mod decode;
mod processor;
mod resize;
#[cfg(test)]
mod tests;

pub use self::decode::PictureError;
pub use self::processor::{Detail, Framing, Picture, Processor};
pub use self::resize::Filter;

/// The 8-bit RGB pixels of one tile, row by row.
pub type Pixels = Box<[u8]>;
