//! Anthropic's Messages API.

mod blocks;
mod count;
mod error;
mod events;
mod input;
mod output;
mod prompt;
mod request;
mod schemas;
mod signature;
mod tools;

pub use self::count::{TokenCount, count_tokens};
pub use self::error::ErrorBody;
pub use self::output::{Event, Message};
pub use self::request::read;
pub use self::schemas::requests;

/// The dialect's other routes are below it.
pub const ROUTE: &str = "/v1/messages";
