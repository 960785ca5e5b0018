//! An OpenAI-compatible inference server.
//!
//! The library is the `sconce` program itself, for those who want to serve a decoding control of
//! their own: implement [`LogitsProcessor`], and register it with [`Sconce::processor`].
//!
//! ```no_run
//! use sconce::{History, LogitsProcessor, Sconce};
//!
//! /// Never writes one token twice in a row.
//! #[derive(Clone)]
//! struct NoStutter;
//!
//! impl LogitsProcessor for NoStutter {
//!     fn apply(&mut self, logits: &mut [f32], history: History) {
//!         if let Some(&last) = history.output().last() {
//!             logits[last as usize] = f32::NEG_INFINITY;
//!         }
//!     }
//! }
//!
//! Sconce::new().processor("no_stutter", |_| Ok(NoStutter)).run(["sconce", "serve"]);
//! ```

mod api;
mod bom;
mod chat;
mod cli;
mod engine;
mod grammar;
mod json;
mod model;
mod ops;
mod pickle;
mod picture;
mod sampling;
mod simd;
mod text;

pub use cli::Sconce;
pub use sampling::{History, LogitsProcessor, ProcessorArgs};

/// For this crate's own tests, benchmarks and examples. It is not part of the API, and changes freely.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::*;
    pub use crate::chat::tools::{Piece, Tool, ToolChoice, ToolFormat, ToolRequest};
    pub use crate::cli::{ServeFlags, assemble};
    pub use crate::engine::*;
    pub use crate::grammar::{Compiler, Constraint, GrammarError, Guide, GuideOptions, JsonOptions};
    pub use crate::model::*;
    pub use crate::ops::*;
    pub use crate::picture::*;
    pub use crate::sampling::*;
    pub use crate::text::*;
}

#[cfg(test)]
#[path = "../tests/support/basics.rs"]
mod testing;
