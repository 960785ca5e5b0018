//! Reads the items of `input` as a conversation's messages.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tools::{SEARCH, Tools, flat_name};
use crate::chat::tools::Tool;
use crate::chat::{Content, Message, Part, Role};
use crate::dialects::conversation::{image, past_call};
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::limits::BodyLimits;
use crate::generate::{Image, Place};

/// The items that only OpenAI's own servers write and read: the work of built-in tools, and encrypted summaries.
const SET_ASIDE: [&str; 10] = [
    "web_search_call",
    "file_search_call",
    "image_generation_call",
    "code_interpreter_call",
    "mcp_list_tools",
    "mcp_call",
    "compaction",
    "compaction_summary",
    "context_compaction",
    "compaction_trigger",
];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object")]
enum Item {
    Message {
        role: Role,
        content: Value,
    },
    /// From another of Codex's agents.
    AgentMessage {
        content: Value,
    },
    Reasoning {
        content: Option<Vec<Thought>>,
        summary: Option<Vec<Thought>>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        namespace: Option<String>,
        arguments: Value,
    },
    CustomToolCall {
        call_id: String,
        name: String,
        namespace: Option<String>,
        input: String,
    },
    ToolSearchCall {
        call_id: Option<String>,
        arguments: Value,
    },
    LocalShellCall {
        call_id: Option<String>,
        action: Value,
    },
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: Option<String>,
        output: Value,
    },
    /// OpenAI's schema has the call's id in `id`, and some clients send `call_id`.
    LocalShellCallOutput {
        call_id: Option<String>,
        id: Option<String>,
        output: Value,
    },
    ToolSearchOutput {
        call_id: Option<String>,
        tools: Vec<Map<String, Value>>,
    },
    AdditionalTools {
        tools: Vec<Map<String, Value>>,
    },
    ConfigurationUpdate(Map<String, Value>),
}

#[derive(Deserialize)]
struct Thought {
    text: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "a content part")]
enum WirePart {
    #[serde(alias = "output_text")]
    InputText {
        text: String,
    },
    Refusal {
        refusal: String,
    },
    InputImage {
        image_url: String,
        #[serde(default)]
        detail: Value,
    },
    /// Codex passes on a call's argument like this, trusting the server to have encrypted it. Ours are plain.
    EncryptedContent {
        encrypted_content: String,
    },
}

/// The messages so far. The items of one reply, from its reasoning to its calls, make one message.
#[derive(Default)]
pub struct Messages {
    pub messages: Vec<Message>,
    /// For each message, the item that has its content, or else its first.
    pub places: Vec<Place>,
    pub images: Vec<Image>,
    /// Those that items have brought.
    pub tools: Tools,
    /// The last that an item has set.
    pub reasoning_effort: Option<String>,
    /// What has no effect, such as `input.web_search_call`.
    pub ignored: Vec<String>,
    /// Whether the last message is reasoning that no text or call has followed yet.
    awaits_text: bool,
    /// Whether there is more than system messages.
    has_begun: bool,
}

pub fn read(instructions: Option<&str>, input: Option<Value>, limits: BodyLimits) -> Result<Messages> {
    let items = match input {
        Some(Value::String(text)) => vec![json!({"role": "user", "content": text})],
        Some(Value::Array(items)) => items,
        None => Vec::new(),
        _ => return Err(ApiError::invalid("input", "must be a string or a list of items")),
    };
    require!(
        !items.is_empty() || instructions.is_some(),
        "input",
        "is required, with at least one item, unless there are `instructions`"
    );
    limits.check_quoted_json("input", items.iter().filter_map(|item| item["arguments"].as_str()))?;
    limits.check_schema("input", &Vec::from_iter(items.iter().filter_map(|item| item.get("tools"))))?;
    let mut read = Messages::default();
    if let Some(text) = instructions {
        read.start(Role::System, "instructions", "content").content = Content::Text(text.to_owned());
    }
    for (index, item) in items.into_iter().enumerate() {
        let path = format!("input[{index}]");
        read.add(&path, item).map_err(|problem| ApiError::invalid(&path, problem))?;
    }
    Ok(read)
}

impl Messages {
    fn add(&mut self, path: &str, mut item: Value) -> Result<(), String> {
        if item.is_object() && item["type"].is_null() {
            item["type"] = "message".into();
        }
        if let Some(kind) = item["type"].as_str().filter(|kind| SET_ASIDE.contains(kind)) {
            self.ignored.push(format!("input.{kind}"));
            return Ok(());
        }
        let awaited_text = std::mem::take(&mut self.awaits_text);
        match serde_json::from_value(item).map_err(|error| error.to_string())? {
            Item::Reasoning { content, summary } => {
                let thoughts = content.filter(|thoughts| !thoughts.is_empty()).or(summary);
                let text = thoughts.into_iter().flatten().map(|thought| thought.text).collect();
                self.start(Role::Assistant, path, "content").reasoning = Some(text);
                self.awaits_text = true;
            }
            Item::Message { role, content } => {
                let content = self.content(content)?;
                let thought = (awaited_text && role == Role::Assistant).then(|| self.take_reasoning());
                let message = self.start(role, path, "content");
                (message.content, message.reasoning) = (content, thought.flatten());
            }
            Item::AgentMessage { content } => {
                self.start(Role::User, path, "content").content = self.content(content)?
            }
            Item::FunctionCall { call_id, name, namespace, arguments } => {
                self.add_call(path, Some(call_id), flat_name(namespace.as_deref(), &name), arguments);
            }
            Item::CustomToolCall { call_id, name, namespace, input } => {
                let name = flat_name(namespace.as_deref(), &name);
                self.add_call(path, Some(call_id), name, json!({Tool::INPUT: input}));
            }
            // A search that a server ran has no id, and its output is then no result.
            Item::ToolSearchCall { call_id: None, .. } => {}
            Item::ToolSearchCall { call_id, arguments } => {
                self.add_call(path, call_id, SEARCH.to_owned(), arguments)
            }
            Item::LocalShellCall { call_id, action } => {
                self.add_call(path, call_id, "local_shell".to_owned(), action)
            }
            Item::FunctionCallOutput { call_id, output } => {
                let content = self.content(output)?;
                self.add_result(path, call_id, content);
            }
            Item::LocalShellCallOutput { call_id, id, output } => {
                let content = self.content(output)?;
                self.add_result(path, call_id.or(id), content);
            }
            Item::ToolSearchOutput { call_id, tools } => {
                let found = self.add_tools_in_message(tools)?;
                self.add_result(path, call_id, Content::Text(found));
            }
            Item::AdditionalTools { tools } if !self.has_begun => {
                tools.into_iter().try_for_each(|tool| self.tools.add(tool))?;
            }
            Item::AdditionalTools { tools } => {
                let text =
                    format!("You may now also call these tools:\n{}", self.add_tools_in_message(tools)?);
                self.start(Role::System, path, "tools").content = Content::Text(text);
            }
            Item::ConfigurationUpdate(settings) => {
                let effort =
                    settings.get("reasoning").and_then(|it| it["effort"].as_str()).map(str::to_owned);
                self.reasoning_effort = effort.or(self.reasoning_effort.take());
                let others = ["text", "tools"].into_iter().filter(|&key| settings.contains_key(key));
                self.ignored.extend(others.map(|key| format!("input.configuration_update.{key}")));
            }
        }
        Ok(())
    }

    fn add_call(&mut self, path: &str, id: Option<String>, name: String, arguments: Value) {
        let call = past_call(id, name, arguments);
        match self.messages.last_mut().filter(|last| last.role == Role::Assistant) {
            Some(reply) => reply.calls.push(call),
            None => self.start(Role::Assistant, path, "content").calls.push(call),
        }
    }

    /// Templates have no place for an output that answers no call, so that is the user's.
    fn add_result(&mut self, path: &str, call_id: Option<String>, content: Content) {
        let message = self.start(if call_id.is_some() { Role::Tool } else { Role::User }, path, "output");
        (message.content, message.call_id) = (content, call_id);
    }

    /// Returns the text that describes them.
    fn add_tools_in_message(&mut self, tools: Vec<Map<String, Value>>) -> Result<String, String> {
        let mut added = Tools::default();
        tools.into_iter().try_for_each(|tool| added.add(tool))?;
        let text = added.move_to_message();
        self.tools.append(added);
        Ok(text)
    }

    /// Adds an empty message.
    fn start(&mut self, role: Role, path: &str, parts: &'static str) -> &mut Message {
        self.has_begun |= role != Role::System;
        self.places.push(Place { path: path.to_owned(), parts });
        self.messages.push_mut(Message::new(role, ""))
    }

    /// Removes the last message, which has only reasoning.
    fn take_reasoning(&mut self) -> Option<String> {
        self.places.pop();
        self.messages.pop()?.reasoning
    }

    fn content(&mut self, content: Value) -> Result<Content, String> {
        if let Value::String(text) = content {
            return Ok(Content::Text(text));
        }
        let parts: Vec<WirePart> = serde_json::from_value(content).map_err(|error| error.to_string())?;
        let parts = parts.into_iter().map(|part| match part {
            WirePart::InputText { text }
            | WirePart::Refusal { refusal: text }
            | WirePart::EncryptedContent { encrypted_content: text } => Ok(Part::Text { text }),
            WirePart::InputImage { image_url, detail } => {
                self.images.push(image(image_url, &detail)?);
                Ok(Part::Image)
            }
        });
        parts.collect::<Result<_, String>>().map(Content::Parts)
    }
}
