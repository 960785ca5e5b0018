//! The building blocks of the decoder, the encoder and the vision tower, and how they are loaded from a checkpoint.

mod bidirectional;
mod loader;
mod norm;
mod observer;
mod projection;
mod soft_cap;

pub use self::bidirectional::{BidirectionalConfig, BidirectionalLayer, BidirectionalNames, Sequences};
pub use self::loader::{Loader, Shape};
pub use self::norm::{NormKind, Normalization, normalized};
pub use self::observer::Observer;
pub use self::projection::Projection;
pub use self::soft_cap::soft_cap;
