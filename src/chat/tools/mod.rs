//! Tool calls: the formats that models write them in, the guide that keeps them valid, and the parser
//! that takes them out of a reply.

mod arguments;
mod format;
mod grammar;
mod inputs;
mod limit;
mod parser;
mod past;
mod request;
#[cfg(test)]
mod tests;
mod tool;

pub use format::{SHORT_ID_LEN, ToolFormat};
pub use parser::{CallParser, Piece};
pub use request::{ToolRequest, forbid_calls};
pub use tool::{Tool, ToolChoice, ToolError};
