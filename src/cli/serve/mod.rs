//! `sconce serve`.

mod config;
mod flags;
mod images;
mod models;
mod operation;
mod start;

pub use self::flags::ServeFlags;
pub use self::start::serve;
