//! Reads `system` and `messages` as a conversation's messages.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::blocks::{self, Block, ToolResult};
use super::signature;
use super::tools::Tools;
use crate::chat::{Content, Message, Part, PastCall, Role};
use crate::dialects::conversation;
use crate::dialects::error::{ApiError, Result};
use crate::generate::{Field, Image, Place};

/// Claude Code opens its system prompt with such a line, which differs between conversations and so
/// would keep them from sharing a cached prefix.
const BILLING_HEADER: &str = "x-anthropic-billing-header:";
/// Chat templates have no way to mark a failed call.
const FAILURE: &str = "Error:";

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message")]
#[schemars(rename = "AnthropicTurn")]
pub struct Turn {
    role: Speaker,
    /// A text, or a list of blocks: text, image, document, search_result, thinking, tool_use and tool_result.
    #[schemars(extend("type" = ["string", "array", "null"]))]
    content: Option<Value>,
    /// With next_user_message, a system message is left out once a user's message follows it.
    clear_at: Option<String>,
    #[schemars(skip)]
    output_config: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Speaker {
    User,
    Assistant,
    System,
}

/// The messages so far. A turn with tool results makes a message of each.
#[derive(Default)]
pub struct Messages {
    pub messages: Vec<Message>,
    /// For each message.
    pub places: Vec<Place>,
    pub images: Vec<Image>,
    /// For each image, its part and the path of its block.
    pub image_paths: Vec<(Field, String)>,
    pub ignored: Vec<String>,
}

pub fn read(system: Option<Value>, turns: Vec<Turn>, tools: &mut Tools) -> Result<Messages> {
    let mut read = Messages::default();
    read.add_system("system", without_billing_header(blocks::texts("system", system.unwrap_or_default())?));
    let last_user = turns.iter().rposition(|turn| turn.role == Speaker::User);
    for (index, Turn { role, content, clear_at, output_config }) in turns.into_iter().enumerate() {
        let path = format!("messages[{index}]");
        let (inside, content) = (format!("{path}.content"), content.unwrap_or_default());
        read.ignored.extend(output_config.map(|_| format!("{path}.output_config")));
        match role {
            Speaker::System
                if clear_at.as_deref() == Some("next_user_message") && last_user > Some(index) => {}
            // It stays in its place, since moving it would change the prefix of all that came before.
            Speaker::System => read.add_system(&path, blocks::texts(&inside, content)?),
            _ if content.is_null() => return Err(ApiError::invalid(&inside, "is required")),
            Speaker::User => read.add_user(&path, blocks::list(&inside, content)?, tools)?,
            Speaker::Assistant => read.add_assistant(&path, blocks::list(&inside, content)?)?,
        }
    }
    Ok(read)
}

fn without_billing_header(mut texts: Vec<String>) -> Vec<String> {
    if let Some(first) = texts.first_mut().filter(|first| first.starts_with(BILLING_HEADER)) {
        *first = first.split_once('\n').map_or("", |(_, rest)| rest.trim_start()).to_owned();
    }
    texts
}

/// Clients write one text now as a string and now as a block, and the prompt must not change with that.
fn content(mut parts: Vec<Part>) -> Content {
    match &mut parts[..] {
        [] => Content::Text(String::new()),
        [Part::Text { text }] => Content::Text(std::mem::take(text)),
        _ => Content::Parts(parts),
    }
}

impl Messages {
    fn add_system(&mut self, path: &str, texts: Vec<String>) {
        let parts =
            Vec::from_iter(texts.into_iter().filter(|text| !text.is_empty()).map(|text| Part::Text { text }));
        if !parts.is_empty() {
            self.push(Role::System, path, parts);
        }
    }

    fn add_user(&mut self, path: &str, blocks: Vec<(String, Block)>, tools: &mut Tools) -> Result<()> {
        // Results must follow their calls directly, wherever they stand in the turn.
        let (mut own, is_empty) = (Vec::new(), blocks.is_empty());
        for (path, block) in blocks {
            match block {
                Block::ToolResult(result) => self.add_result(&path, result, tools)?,
                block => own.push((path, block)),
            }
        }
        if is_empty || !own.is_empty() {
            let parts = self.parts(own, tools)?;
            self.push(Role::User, path, parts);
        }
        Ok(())
    }

    fn add_result(&mut self, path: &str, result: ToolResult, tools: &mut Tools) -> Result<()> {
        let has_failed = result.has_failed();
        let mut blocks = blocks::list(&format!("{path}.content"), result.content)?;
        match blocks.first_mut() {
            _ if !has_failed => {}
            Some((_, Block::Text { text })) if text.starts_with(FAILURE) => {}
            Some((_, Block::Text { text })) => *text = format!("{FAILURE} {text}"),
            _ => blocks.insert(0, (path.to_owned(), Block::Text { text: FAILURE.to_owned() })),
        }
        let parts = self.parts(blocks, tools)?;
        self.push(Role::Tool, path, parts).call_id = Some(result.tool_use_id);
        Ok(())
    }

    fn add_assistant(&mut self, path: &str, blocks: Vec<(String, Block)>) -> Result<()> {
        let (mut said, mut reasoning, mut calls) = (String::new(), None::<String>, Vec::new());
        for (path, block) in blocks {
            match block {
                Block::Text { text } => said += &text,
                Block::Thinking { thinking, signature } => {
                    let hidden =
                        signature.filter(|_| thinking.is_empty()).and_then(|it| signature::carried(&it));
                    *reasoning.get_or_insert_default() += &hidden.unwrap_or(thinking);
                }
                Block::RedactedThinking {} => {}
                Block::ToolUse { id, name, input } => {
                    calls.push(PastCall { id: Some(id), name, arguments: input })
                }
                _ => {
                    return Err(ApiError::invalid(
                        &path,
                        "an assistant's blocks are text, thinking and tool_use",
                    ));
                }
            }
        }
        let message = self.push(Role::Assistant, path, vec![Part::Text { text: said }]);
        (message.reasoning, message.calls) = (reasoning, calls);
        Ok(())
    }

    /// The parts of the next message, which is a user's or a tool's.
    fn parts(&mut self, blocks: Vec<(String, Block)>, tools: &mut Tools) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for (path, block) in blocks {
            let (cites, text) = match block {
                Block::Image { source, detail } => {
                    let image = conversation::image(source.url(), &detail);
                    self.images.push(image.map_err(|problem| ApiError::invalid(&path, problem))?);
                    self.image_paths
                        .push((Field::Part { message: self.messages.len(), part: parts.len() }, path));
                    parts.push(Part::Image);
                    continue;
                }
                Block::Text { text } => (false, text),
                Block::Document(document) => (document.citations["enabled"] == true, document.text(&path)?),
                Block::SearchResult(result) => (result.citations["enabled"] == true, result.text(&path)?),
                Block::ToolReference { tool_name } => (false, tools.load(tool_name)),
                _ => return Err(ApiError::invalid(&path, "a block of this type cannot go here")),
            };
            self.ignored.extend(cites.then(|| format!("{path}.citations")));
            parts.push(Part::Text { text });
        }
        Ok(parts)
    }

    fn push(&mut self, role: Role, path: &str, parts: Vec<Part>) -> &mut Message {
        self.places.push(Place { path: path.to_owned(), parts: "content" });
        self.messages.push_mut(Message { content: content(parts), ..Message::new(role, "") })
    }
}
