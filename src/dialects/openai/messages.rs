//! The `messages` of a chat, which `/tokenize` takes too.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::chat::{Content, Message, Part, Role};
use crate::dialects::body::Body;
use crate::dialects::conversation::{self, past_call};
use crate::dialects::error::{ApiError, Result};
use crate::generate::{Chat, Image};

#[derive(Deserialize, JsonSchema)]
pub struct MessageFields {
    /// The conversation so far.
    messages: Option<Vec<WireMessage>>,
    /// How hard the model should think, where its chat template has a way to say so; none for not at all.
    reasoning_effort: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message")]
#[schemars(rename = "Message")]
struct WireMessage {
    /// A developer's message is rendered as a system message.
    #[schemars(with = "String", extend("enum" = ["system", "developer", "user", "assistant", "tool"]))]
    role: Role,
    /// A text, or a list of text and image_url parts. An assistant's may also be thinking and refusal.
    #[schemars(extend("type" = ["string", "array", "null"]))]
    content: Option<Value>,
    name: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    /// What an assistant said in place of an answer.
    refusal: Option<String>,
    tool_calls: Option<Vec<WireCall>>,
    /// The call that a tool message answers.
    tool_call_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool call")]
#[schemars(rename = "PastCall")]
struct WireCall {
    /// As the reply gave it.
    id: Option<String>,
    function: WireFunction,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a function's name and arguments")]
#[schemars(rename = "PastFunction")]
struct WireFunction {
    name: String,
    /// A JSON object, as itself or in a string.
    arguments: Option<Value>,
}

/// The body's conversation, with no tools yet.
pub fn read(body: &mut Body) -> Result<Chat> {
    let MessageFields { messages, reasoning_effort } = body.read()?;
    let messages = messages.unwrap_or_default();
    let calls = messages.iter().flat_map(|message| message.tool_calls.iter().flatten());
    body.limits
        .check_quoted_json("messages", calls.filter_map(|call| call.function.arguments.as_ref()?.as_str()))?;
    let mut images = Vec::new();
    let messages = messages.into_iter().enumerate().map(|(index, message)| {
        message.read(&mut images).map_err(|problem| ApiError::invalid(&format!("messages[{index}]"), problem))
    });
    let messages = messages.collect::<Result<_>>()?;
    conversation::chat(body, messages, images, reasoning_effort)
}

impl WireMessage {
    fn read(self, images: &mut Vec<Image>) -> Result<Message, String> {
        let (is_reply, mut thoughts) = (self.role == Role::Assistant, None);
        let mut content = match self.content {
            Some(Value::String(text)) => Content::Text(text),
            Some(Value::Array(mut parts)) => {
                for part in parts.extract_if(.., |part| is_reply && is_thought(part)) {
                    add_thought(&part, thoughts.get_or_insert_default());
                }
                let parts = parts.into_iter().map(|part| read_part(part, images));
                Content::Parts(parts.collect::<Result<_, _>>()?)
            }
            None if is_reply => Content::Text(String::new()),
            _ => return Err("`content` must be a string or a list of parts".to_owned()),
        };
        if let Some(refusal) = self.refusal {
            content.append(Content::Text(refusal));
        }
        let calls = self.tool_calls.into_iter().flatten().map(|WireCall { id, function }| {
            past_call(id, function.name, function.arguments.unwrap_or_default())
        });
        Ok(Message {
            role: self.role,
            content,
            name: self.name,
            reasoning: [self.reasoning, self.reasoning_content, thoughts]
                .into_iter()
                .flatten()
                .reduce(|first, other| if first.is_empty() { other } else { first }),
            calls: calls.collect(),
            call_id: self.tool_call_id,
        })
    }
}

fn is_thought(part: &Value) -> bool {
    matches!(part["type"].as_str(), Some("thinking" | "redacted_thinking" | "reasoning"))
}

/// Anthropic's clients give the text as a string, and Mistral's as further parts. A redacted part has none.
fn add_thought(part: &Value, thoughts: &mut String) {
    match ["thinking", "reasoning", "text"].into_iter().find_map(|key| part.get(key)) {
        Some(Value::String(text)) => thoughts.push_str(text),
        Some(Value::Array(parts)) => parts.iter().for_each(|part| add_thought(part, thoughts)),
        _ => {}
    }
}

fn read_part(mut part: Value, images: &mut Vec<Image>) -> Result<Part, String> {
    match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text"), Some(text)) => Ok(Part::Text { text: text.to_owned() }),
        (Some("refusal"), _) if let Some(text) = part["refusal"].as_str() => {
            Ok(Part::Text { text: text.to_owned() })
        }
        (Some("image_url"), _) => {
            images.push(read_image(part["image_url"].take())?);
            Ok(Part::Image)
        }
        (Some("text") | None, _) => {
            Err("a content part must be {\"type\": \"text\", \"text\": \"…\"}".to_owned())
        }
        (Some(kind), _) => {
            Err(format!("content parts of type {kind:?} are not supported; send text or image_url"))
        }
    }
}

/// Some clients send the URL itself in place of the object.
fn read_image(mut image_url: Value) -> Result<Image, String> {
    let detail = image_url["detail"].clone();
    match image_url.get_mut("url").map(Value::take).unwrap_or(image_url) {
        Value::String(url) => conversation::image(url, &detail),
        _ => Err(r#"an image part must be {"type": "image_url", "image_url": {"url": "…"}}"#.to_owned()),
    }
}
