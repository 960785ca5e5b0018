//! The public API for generating in-process. It is promised, so it is small, and its types are its own:
//! the core behind it can change.

mod error;
mod event;
mod message;
mod model;
mod reply;
mod request;
mod stream;

pub use self::error::Error;
pub use self::event::{Event, Finish, Token};
pub use self::message::{Message, Tool, ToolCall};
pub use self::model::{Model, ModelBuilder, Quantization, model_of};
pub use self::reply::{Choice, Reply};
pub use self::request::{Constraint, Request, ToolChoice};
pub(crate) use self::request::{DEFAULT_TEXT_TOKENS, Prompt};
pub use self::stream::Stream;
