//! `POST /api/chat`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::messages::{self, WireMessage};
use super::output::{Call, Line, News, Said, blank_reply};
use super::residence::{Blank, Residence};
use super::settings;
use crate::chat::Role;
use crate::dialects::body::Body;
use crate::dialects::conversation;
use crate::dialects::error::{ApiError, Result};
use crate::dialects::route::Translation;
use crate::dialects::tool_choice::{self, Members};
use crate::generate::{FieldNames, Function, Input, Place};

pub type Reply = Line<ChatOutput>;

pub static BLANK: Blank = Blank {
    inputs: &["messages"],
    reply: blank_reply::<ChatOutput>,
    read: |body| Residence::read(body, &BLANK),
};

#[derive(Deserialize, JsonSchema)]
pub struct ChatFields {
    /// The conversation so far. If the assistant has the last word, the model goes on with it.
    messages: Option<Vec<WireMessage>>,
    /// Functions that the model may call: {"type": "function", "function": {"name", "description", "parameters"}}.
    tools: Option<Vec<Value>>,
}

/// Ollama has neither.
#[derive(Deserialize, JsonSchema)]
pub struct ChoiceFields {
    /// One of none, auto and required, or the function to call: {"type": "function", "function": {"name"}}.
    tool_choice: Option<Value>,
    /// Whether a reply may hold several calls; true by default.
    parallel_tool_calls: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Chat")]
pub struct ChatOutput {
    message: Message,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaReplyMessage")]
struct Message {
    role: &'static str,
    content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    thinking: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call>,
}

impl Said for ChatOutput {
    fn new(News { text, thinking, calls }: News) -> Self {
        Self { message: Message { role: "assistant", content: text, thinking, tool_calls: calls } }
    }
}

pub fn read(body: &mut Body) -> Result<Translation> {
    let ChatFields { messages, tools } = body.read()?;
    let mut settings = settings::read(body)?;
    let (messages, images) = messages::read(body, messages.unwrap_or_default())?;
    let places =
        (0..messages.len()).map(|index| Place { path: format!("messages[{index}]"), parts: "images" });
    let mut names = FieldNames { places: places.collect(), ..FieldNames::new("messages") };

    let is_prefilled =
        messages.last().is_some_and(|last| last.role == Role::Assistant && last.calls.is_empty())
            && !body.has("continue_final_message")
            && !body.has("add_generation_prompt");
    let mut chat = conversation::chat(body, messages, images, settings.effort.take())?;
    if is_prefilled {
        chat.continue_last_message();
        names.exceptions.push(("continue_final_message".into(), "messages".to_owned()));
    }

    let ChoiceFields { tool_choice, parallel_tool_calls } = body.read()?;
    let functions = tools.into_iter().flatten().enumerate().map(|(index, tool)| {
        function(tool).map_err(|problem| ApiError::invalid(&format!("tools[{index}]"), problem))
    });
    chat.functions = functions.collect::<Result<_>>()?;
    chat.parallel_calls = parallel_tool_calls.unwrap_or(true);
    tool_choice::read(&tool_choice.unwrap_or("auto".into()), Members::Nested, &mut chat)?;
    settings.translate::<ChatOutput>(body, Input::Chat(chat), names)
}

/// Ollama does not read a tool's `type`, so clients leave it out.
fn function(mut tool: Value) -> Result<Function, String> {
    match tool.get_mut("function").map(Value::take) {
        Some(Value::Object(members)) => Function::new(members).map_err(|error| error.to_string()),
        _ => Err(r#"a tool must be {"type": "function", "function": {…}}"#.to_owned()),
    }
}
