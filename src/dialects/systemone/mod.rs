//! `POST /v1/systemone`: closed questions about one state, in the shape that TypeSafe's Jev introduced.

mod reply;
mod request;

pub use self::reply::Decisions;
pub use self::request::{read, requests};
