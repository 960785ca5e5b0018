//! Reads the fields that make the prompt, which a message and a count of tokens share.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::input::{self, Messages, Turn};
use super::tools::Tools;
use crate::chat::Role;
use crate::dialects::body::Body;
use crate::dialects::conversation;
use crate::dialects::error::{Result, require};
use crate::generate::{Chat, FieldNames};

#[derive(Deserialize, JsonSchema)]
pub struct PromptFields {
    /// The conversation so far. If the assistant has the last word, the model goes on with it.
    messages: Option<Vec<Turn>>,
    /// A system prompt, as a text or a list of text blocks.
    #[schemars(extend("type" = ["string", "array", "null"]))]
    system: Option<Value>,
    /// Whether the model thinks before it answers. By default that is left to its chat template.
    thinking: Option<Thinking>,
    /// The effort of the model's thinking, and the form of its text.
    output_config: Option<OutputConfig>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a `type`")]
#[schemars(rename = "AnthropicThinking")]
struct Thinking {
    r#type: Mode,
    /// The thinking is closed after this many tokens.
    budget_tokens: Option<u32>,
    /// With omitted, thinking blocks have no text, and their signatures carry it.
    display: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Mode {
    Enabled,
    Adaptive,
    Disabled,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
#[schemars(rename = "AnthropicOutputConfig")]
struct OutputConfig {
    /// How hard the model should think, where its chat template has a way to say so.
    effort: Option<String>,
    /// {"type": "json_schema", "schema"}.
    format: Option<Map<String, Value>>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

pub struct Prompt {
    pub chat: Chat,
    pub names: FieldNames,
    pub reply: ReplySettings,
}

/// What the prompt's fields say of the reply.
pub struct ReplySettings {
    pub format: Option<Map<String, Value>>,
    pub thinking_budget: Option<u32>,
    pub hides_thinking: bool,
}

pub fn read(body: &mut Body) -> Result<Prompt> {
    let PromptFields { messages, system, thinking, output_config } = body.read()?;
    let OutputConfig { effort, format, unknown } = output_config.unwrap_or_default();
    body.ignore_within("output_config", &unknown);
    let (mut reply, mut mode) =
        (ReplySettings { format, thinking_budget: None, hides_thinking: false }, None);
    if let Some(Thinking { r#type, budget_tokens, display, unknown }) = thinking {
        body.ignore_within("thinking", &unknown);
        (reply.thinking_budget, reply.hides_thinking) =
            (budget_tokens, display.as_deref() == Some("omitted"));
        mode = Some(r#type);
    }
    let (effort_name, effort) = match (mode, effort) {
        (Some(Mode::Disabled), effort) => {
            effort.into_iter().for_each(|_| body.ignore("output_config.effort"));
            ("thinking.type", Some("none".to_owned()))
        }
        (Some(_), None) => ("thinking.type", Some("medium".to_owned())),
        (_, effort) => ("output_config.effort", effort),
    };

    let turns = messages.unwrap_or_default();
    require!(!turns.is_empty(), "messages", "is required, with at least one message");
    let mut tools = Tools::read(body)?;
    let Messages { messages, places, images, image_paths, ignored } = input::read(system, turns, &mut tools)?;
    ignored.into_iter().for_each(|path| body.ignore(path));
    let mut names = FieldNames { places, exceptions: image_paths, ..FieldNames::new("messages") };
    names.exceptions.push(("reasoning_effort".into(), effort_name.to_owned()));

    let is_prefilled =
        messages.last().is_some_and(|last| last.role == Role::Assistant && last.calls.is_empty())
            && !body.has("continue_final_message")
            && !body.has("add_generation_prompt");
    let mut chat = conversation::chat(body, messages, images, effort)?;
    if is_prefilled {
        chat.continue_last_message();
        names.exceptions.push(("continue_final_message".into(), "messages".to_owned()));
    }
    tools.offer(body, &mut chat)?;
    Ok(Prompt { chat, names, reply })
}
