//! The disk cache: blocks and checkpoints that outlive eviction and the process.
//!
//! The engine's thread never touches a file. It copies blocks out of the cache for the `writer`, and into
//! the cache from a `reader`, between two steps. Each block or state is one `entry`, a file in the `folder`.

mod allowance;
mod cache;
mod contents;
mod entry;
mod folder;
mod ledger;
mod reader;
mod stats;
mod writer;

pub use self::cache::{DiskCache, DiskOptions};
pub use self::contents::Models;
pub use self::entry::EntryFormat;
pub use self::stats::DiskStats;
