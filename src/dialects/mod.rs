//! The wire formats. A dialect reads a body into the core's typed request, and writes the core's events
//! and errors in its own shapes. It knows neither sockets nor the engine.

mod body;
mod error;
mod limits;
pub mod openai;
mod route;

pub use self::body::{Body, Ids};
pub use self::error::ApiError;
pub use self::limits::BodyLimits;
pub use self::route::{Answer, Frame, MakeWriter, Ready, StandIn, Translation, Work, Writer};
