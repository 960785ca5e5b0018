//! `POST /v1/responses`. Nothing is stored: each request has the whole conversation.

mod events;
mod input;
mod output;
mod raw_input;
mod request;
mod scores;
mod tools;

pub use self::output::{Event, Response};
pub use self::request::{REFUSED, ResponseFields, read};
