//! What the routes that take a conversation share, whatever the shape of their messages.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::body::Body;
use super::error::{ApiError, Result};
use crate::chat::{Conversation, Ending, Message, PastCall};
use crate::generate::{Chat, Image, ImageSource};
use crate::json;

/// Why a `tool_choice` is refused that only a tool which is set aside could meet.
pub const FORCES_BUILT_IN: &str = "requires a call of a built-in tool, and those are not served";

#[derive(Deserialize, JsonSchema)]
pub struct TemplateFields {
    /// False ends the prompt after the last message, with no new turn.
    add_generation_prompt: Option<bool>,
    /// The model goes on with the last message, and only the new text is returned.
    continue_final_message: Option<bool>,
    /// Lets the tokenizer add its start token; false by default in chat.
    add_special_tokens: Option<bool>,
    /// Further variables for the chat template, such as enable_thinking.
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Texts to answer from, each a string or an object such as {"title", "text"}, where the chat template has a place for them.
    documents: Option<Vec<Value>>,
}

/// A chat of these messages, with no tools yet.
pub fn chat(
    body: &mut Body,
    messages: Vec<Message>,
    images: Vec<Image>,
    reasoning_effort: Option<String>,
) -> Result<Chat> {
    let TemplateFields {
        add_generation_prompt,
        continue_final_message,
        add_special_tokens,
        chat_template_kwargs,
        documents,
    } = body.read()?;
    let ending = match (continue_final_message, add_generation_prompt) {
        (Some(true), Some(true)) => {
            return Err(ApiError::invalid(
                "continue_final_message",
                "cannot be used with `add_generation_prompt`",
            ));
        }
        (Some(true), _) => Ending::Continue,
        (_, Some(false)) => Ending::Closed,
        _ => Ending::NewTurn,
    };
    let conversation = Conversation {
        messages,
        tools: Vec::new(),
        documents: documents.into_iter().flatten().map(document).collect(),
        reasoning_effort,
        variables: chat_template_kwargs.unwrap_or_default(),
        ending,
    };
    Ok(Chat { images, add_special_tokens, ..Chat::new(conversation) })
}

/// Templates read a document's members.
fn document(given: Value) -> Value {
    if given.is_object() { given } else { json!({"text": given}) }
}

pub fn image(url: String, detail: &Value) -> Result<Image, String> {
    let detail = Option::deserialize(detail)
        .map_err(|_| "an image's `detail` must be \"low\", \"high\" or \"auto\"")?;
    Ok(Image { source: ImageSource::Url(url), detail: detail.unwrap_or_default() })
}

/// Templates want arguments as an object. Broken ones are the model's own past, not the client's fault.
pub fn past_call(id: Option<String>, name: String, arguments: Value) -> PastCall {
    let arguments = match arguments {
        Value::Object(arguments) => arguments,
        Value::String(text) => {
            json::parse(text.as_bytes()).and_then(serde_json::from_value).unwrap_or_default()
        }
        _ => Map::new(),
    };
    PastCall { id, name, arguments }
}
