//! The wire formats. A dialect reads a body into the core's typed request, and writes the core's events
//! and errors in its own shapes. It knows neither sockets nor the engine.
//!
//! Each folder is a dialect. The files beside them are what dialects share.

pub mod anthropic;
mod body;
mod constraints;
mod conversation;
mod error;
mod fields;
mod limits;
pub mod ollama;
pub mod openai;
mod retrieving;
mod route;
mod schemas;
pub mod systemone;
mod tokenizing;
mod tool_choice;
mod withdrawn;

pub use self::body::{Body, Ids};
pub use self::error::ApiError;
pub use self::fields::ModelField;
pub use self::limits::BodyLimits;
pub use self::route::{
    Answer, Frame, Framing, MakeWriter, Promise, Ready, StandIn, Translation, Work, Writer,
};
