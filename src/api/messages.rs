//! The fields that make a conversation, for chat and for `/tokenize`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require};
use super::images::{self, ImagePart};
use super::tools::order_keys;
use crate::chat::{ChatError, Content, Conversation, Ending, Message, Part, PastCall, Role, Thinking};
use crate::engine::PromptInput;

#[derive(Deserialize, JsonSchema)]
pub struct ConversationFields {
    /// The conversation so far.
    messages: Option<Vec<WireMessage>>,
    /// False ends the prompt after the last message, with no new turn.
    add_generation_prompt: Option<bool>,
    /// The model goes on with the last message, and only the new text is returned.
    continue_final_message: Option<bool>,
    /// Lets the tokenizer add its start token; false by default in chat.
    add_special_tokens: Option<bool>,
    /// Further variables for the chat template, such as enable_thinking.
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Handed to the chat template, for models that read it.
    reasoning_effort: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message")]
#[schemars(rename = "Message")]
struct WireMessage {
    /// A developer's message is rendered as a system message.
    #[schemars(with = "String", extend("enum" = ["system", "developer", "user", "assistant", "tool"]))]
    role: Role,
    /// A text, or a list of text and image_url parts.
    #[schemars(extend("type" = ["string", "array", "null"]))]
    content: Option<Value>,
    name: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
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

/// A conversation that is checked, and not yet rendered.
struct Checked {
    conversation: Conversation,
    images: Vec<ImagePart>,
    add_special_tokens: Option<bool>,
}

pub fn measure(service: &Service, body: &mut Body) -> Result<()> {
    read(service, body, Vec::new()).map(drop)
}

fn read(service: &Service, body: &mut Body, mut tools: Vec<Value>) -> Result<Checked> {
    tools.iter_mut().for_each(order_keys);
    let ConversationFields {
        messages,
        add_generation_prompt,
        continue_final_message,
        add_special_tokens,
        chat_template_kwargs,
        reasoning_effort,
    } = body.read()?;
    let messages = messages.unwrap_or_default();
    require!(!messages.is_empty(), "messages", "is required, with at least one message");
    let calls = messages.iter().flat_map(|message| message.tool_calls.iter().flatten());
    service
        .limits
        .check_quoted_json("messages", calls.filter_map(|call| call.function.arguments.as_ref()?.as_str()))?;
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
    let mut variables = chat_template_kwargs.unwrap_or_default();
    for name in ["messages", "tools", "add_generation_prompt"] {
        require!(!variables.contains_key(name), "chat_template_kwargs", "cannot replace `{name}`");
    }
    variables.extend(reasoning_effort.map(|effort| ("reasoning_effort".to_owned(), effort.into())));
    let mut images = Vec::new();
    let messages = messages.into_iter().enumerate().map(|(index, message)| {
        let path = format!("messages[{index}]");
        message
            .check(&path, &mut images)
            .map_err(|problem| ApiError::invalid(&path, problem).param("messages"))
    });

    let conversation = Conversation { messages: messages.collect::<Result<_>>()?, tools, variables, ending };
    // Rendering is slow for a text that would be refused anyway.
    let lens = conversation.messages.iter().map(|message| message.content.text("").len());
    service.check_text("messages", lens.sum())?;
    Ok(Checked { conversation, images, add_special_tokens })
}

/// The body's conversation as a prompt, and how that leaves the model's reasoning.
pub fn prompt(service: &Service, body: &mut Body, tools: Vec<Value>) -> Result<(PromptInput, Thinking)> {
    let Checked { conversation, images, add_special_tokens } = read(service, body, tools)?;
    let prompt = service.chat.render(conversation).map_err(|error| match error {
        ChatError::CannotContinue => ApiError::invalid("continue_final_message", error),
        _ => ApiError::invalid("messages", error),
    })?;
    service.refuse_early(body, "messages", &prompt.text)?;
    // A vision model's template is written for a processor that adds BOS where it is missing.
    let add_special_tokens = add_special_tokens.unwrap_or_else(|| {
        service.engine.info().vision.is_some() && !service.chat.starts_with_bos(&prompt.text)
    });
    let encode = |text: &str| {
        service
            .checked_tokens("messages", text, || service.tokenizer.encode_guarded(text, add_special_tokens))
    };
    Ok((images::prompt(service, body, &prompt.text, images, encode)?, prompt.thinking))
}

impl WireMessage {
    fn check(self, path: &str, images: &mut Vec<ImagePart>) -> Result<Message, String> {
        let calls = self.tool_calls.unwrap_or_default();
        if self.role == Role::Tool && self.tool_call_id.is_none() {
            return Err("a tool message needs `tool_call_id`".to_owned());
        }
        if self.role != Role::Assistant && !calls.is_empty() {
            return Err("only an assistant message may have `tool_calls`".to_owned());
        }
        let content = match self.content {
            Some(Value::String(text)) => Content::Text(text),
            Some(Value::Array(parts)) => {
                let read = |(index, part)| read_part(part, || format!("{path}.content[{index}]"), images);
                Content::Parts(parts.into_iter().enumerate().map(read).collect::<Result<_, _>>()?)
            }
            None if self.role == Role::Assistant => Content::Text(String::new()),
            _ => return Err("`content` must be a string or a list of parts".to_owned()),
        };
        Ok(Message {
            role: self.role,
            content,
            name: self.name,
            reasoning: self.reasoning.or(self.reasoning_content),
            calls: calls.into_iter().map(WireCall::into_past).collect(),
            call_id: self.tool_call_id,
        })
    }
}

fn read_part(
    mut part: Value,
    path: impl Fn() -> String,
    images: &mut Vec<ImagePart>,
) -> Result<Part, String> {
    match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text"), Some(text)) => Ok(Part::Text { text: text.to_owned() }),
        (Some("image_url"), _) => {
            images.push(ImagePart::new(path(), part["image_url"].take())?);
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

impl WireCall {
    /// Templates want arguments as an object. Broken ones are the model's own past, not the client's fault.
    fn into_past(self) -> PastCall {
        let arguments = match self.function.arguments {
            Some(Value::Object(arguments)) => arguments,
            Some(Value::String(text)) => serde_json::from_str(&text).unwrap_or_default(),
            _ => Map::new(),
        };
        PastCall { id: self.id, name: self.function.name, arguments }
    }
}
