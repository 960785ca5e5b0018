//! From a conversation to a prompt, and from a model's text to the parts of its message.

mod conversation;
mod prompt;
mod reasoning;
mod template;
mod tojson;
pub mod tools;

pub use conversation::{Content, Conversation, Ending, Message, Part, PastCall, Role};
pub use prompt::{ChatError, ChatFormat, TemplateSources, Thinking};
pub use reasoning::{ReasoningSplitter, Split};
