//! `sconce pull`, `list` and `rm`, which work on Hugging Face's standard cache.

mod list;
mod pull;
mod remove;

pub use self::list::{ListFlags, list};
pub use self::pull::{PullFlags, pull};
pub use self::remove::{RemoveFlags, remove};
