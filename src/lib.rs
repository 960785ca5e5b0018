//! An OpenAI-compatible inference server, and its engine as a library.
//!
//! To generate in your own process, load a [`Model`] and give it a [`Request`]:
//!
//! ```no_run
//! use sconce::{Message, Model, Request};
//!
//! let model = Model::load("ibm-granite/granite-4.0-350m")?;
//! let mut request = Request::chat([Message::user("Name a colour.")]);
//! request.sampling.temperature = Some(0.7);
//! println!("{}", model.generate(request)?.text());
//! # Ok::<(), sconce::Error>(())
//! ```
//!
//! To serve a decoding control of your own,
//! implement [`LogitsProcessor`], and register it with [`Sconce::processor`].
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

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod bom;
mod chat;
mod cli;
mod dialects;
mod engine;
mod generate;
mod grammar;
mod http;
mod json;
mod library;
mod model;
mod ops;
mod pickle;
mod picture;
mod sampling;
mod simd;
mod text;

pub use cli::Sconce;
pub use generate::{ErrorKind, OnLoop, OutputControls, SamplingControls, Usage};
pub use library::{
    Choice, Constraint, Error, Event, Finish, Message, Model, ModelBuilder, Quantization, Reply, Request,
    Stream, Token, Tool, ToolCall, ToolChoice,
};
pub use sampling::{History, LogitsProcessor, ProcessorArgs, Verdict};

/// For this crate's own tests, benchmarks and examples. It is not part of the API, and changes freely.
#[doc(hidden)]
pub mod internal {
    pub use crate::chat::tools::{Piece, Tool, ToolChoice, ToolFormat, ToolRequest};
    pub use crate::cli::ServeFlags;
    pub use crate::dialects::openai::schemas::controls;
    pub use crate::engine::*;
    pub use crate::generate::{
        Facts, FrameReader, LoadedModel, ModelOptions, ModelTask, Opened, RetrievalModel, Served, Server,
        Signs, frame,
    };
    pub use crate::grammar::{Cancel, Compiler, Constraint, GrammarError, Guide, GuideOptions, JsonOptions};
    pub use crate::http::serve;
    pub use crate::library::model_of;
    pub use crate::model::*;
    pub use crate::ops::*;
    pub use crate::picture::*;
    pub use crate::sampling::*;
    pub use crate::text::*;
}

#[cfg(test)]
#[path = "../tests/support/basics.rs"]
mod testing;
