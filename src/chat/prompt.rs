//! Renders a conversation with the model's template, so that message text stays text.

use serde_json::{Map, Value, json};

use super::template::Template;
use super::tools::ToolFormat;
use super::{Content, Conversation, Ending, Message, Part, Role};
use crate::text::{Guard, REASONING_MARKERS, THINK_CLOSE, THINK_OPEN, Tokenizer};

/// Appended to a message that is to be continued. The space shows whether the template trims.
const CONTINUE_MARKER: &str = "SCONCE_CONTINUES_HERE ";

#[derive(Clone, Default)]
pub struct TemplateSources {
    pub default: Option<String>,
    /// For requests with tools, where a model has a second template for those.
    pub tool_use: Option<String>,
    /// `bos_token`, `eos_token` and their like.
    pub special_tokens: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("this model has no chat template; use /v1/completions, or start the server with --chat-template")]
    NoTemplate,
    #[error("the chat template refused the messages: {}", .0.detail().unwrap_or(&.0.to_string()))]
    Render(#[from] minijinja::Error),
    #[error("the chat template does not write out the last message, so it cannot be continued")]
    CannotContinue,
}

pub struct ChatFormat {
    default: Option<Template>,
    tool_use: Option<Template>,
    special_tokens: Map<String, Value>,
    /// For the system's and the assistant's text, and a stricter one for users' and tools', which
    /// also covers markers that are not special tokens.
    guard: Guard,
    strict_guard: Guard,
    template_thinks: bool,
}

pub struct ChatPrompt {
    /// For [`Tokenizer::encode_guarded`].
    pub text: String,
    pub thinking: Thinking,
}

/// How a prompt leaves the model's reasoning.
#[derive(Clone, Copy, Default)]
pub enum Thinking {
    /// The template has written the opener.
    Open,
    /// The template knows of reasoning, and leaves it to the model.
    Expected,
    /// The template knows nothing of it.
    Unexpected,
    /// The template has closed it, or the reply has begun without it.
    #[default]
    Over,
}

impl ChatFormat {
    /// With `trust_tokens`, the spelling of a special token in a message becomes that token.
    pub fn new(
        sources: TemplateSources,
        tokenizer: &Tokenizer,
        trust_tokens: bool,
    ) -> Result<Self, minijinja::Error> {
        let special = tokenizer.ids().filter(|&token| tokenizer.is_special(token));
        let special: Vec<_> =
            special.map(|token| String::from_utf8_lossy(tokenizer.bytes(token)).into_owned()).collect();
        let guard = |markers: &[&str]| {
            let spellings = special.iter().cloned().chain(markers.iter().map(|&marker| marker.to_owned()));
            Guard::new(spellings.filter(|_| !trust_tokens))
        };
        Ok(Self {
            default: sources.default.as_deref().map(Template::new).transpose()?,
            tool_use: sources.tool_use.as_deref().map(Template::new).transpose()?,
            template_thinks: sources.default.is_some_and(|source| source.contains(THINK_CLOSE)),
            special_tokens: sources.special_tokens,
            guard: guard(&[]),
            strict_guard: guard(&Vec::from_iter(ToolFormat::all_markers().chain(REASONING_MARKERS))),
        })
    }

    pub fn has_template(&self) -> bool {
        self.default.is_some()
    }

    pub fn starts_with_bos(&self, prompt: &str) -> bool {
        self.special_tokens
            .get("bos_token")
            .and_then(Value::as_str)
            .is_some_and(|bos| prompt.starts_with(bos))
    }

    pub fn render(&self, conversation: Conversation) -> Result<ChatPrompt, ChatError> {
        let Conversation { mut messages, tools, variables, ending } = conversation;
        let for_tools = self.tool_use.as_ref().filter(|_| !tools.is_empty());
        let template = for_tools.or(self.default.as_ref()).ok_or(ChatError::NoTemplate)?;
        let continued = messages.last_mut().filter(|_| ending == Ending::Continue).map(mark_for_continuing);

        let mut context = self.special_tokens.clone();
        context.insert("documents".to_owned(), Value::Null);
        context.extend(variables.into_iter().map(|(name, value)| (name, protect(value, &self.guard))));
        let tools = if tools.is_empty() { Value::Null } else { protect(tools.into(), &self.guard) };
        context.insert("tools".to_owned(), tools);
        context.insert(
            "messages".to_owned(),
            messages.into_iter().map(|message| self.message(message, template)).collect(),
        );
        context.insert("add_generation_prompt".to_owned(), (ending == Ending::NewTurn).into());
        let mut text = template.render(&context)?;

        if continued.is_some() {
            let cut = text.rfind(CONTINUE_MARKER.trim_end()).ok_or(ChatError::CannotContinue)?;
            let template_trims = !text[cut..].starts_with(CONTINUE_MARKER);
            text.truncate(if template_trims { text[..cut].trim_end().len() } else { cut });
        }
        Ok(ChatPrompt {
            thinking: self.thinking(&text, continued.as_deref().unwrap_or("").trim_start()),
            text,
        })
    }

    /// `begun` is what the reply already holds.
    fn thinking(&self, prompt: &str, begun: &str) -> Thinking {
        if prompt.trim_end().ends_with(THINK_OPEN)
            || (begun.starts_with(THINK_OPEN) && !begun.contains(THINK_CLOSE))
        {
            Thinking::Open
        } else if prompt.trim_end().ends_with(THINK_CLOSE) || !begun.is_empty() {
            Thinking::Over
        } else if self.template_thinks {
            Thinking::Expected
        } else {
            Thinking::Unexpected
        }
    }

    fn message(&self, message: Message, template: &Template) -> Value {
        let as_parts =
            template.takes_parts && (matches!(message.content, Content::Parts(_)) || !template.takes_strings);
        let content = match as_parts {
            true => json!(message.content.into_parts()),
            false => Value::from(message.content.text("\n")),
        };
        let calls = message.calls.into_iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
        });
        let fields = [
            ("role", Some(json!(message.role))),
            ("content", Some(content)),
            ("name", message.name.map(Value::from)),
            ("reasoning", message.reasoning.clone().map(Value::from)),
            ("reasoning_content", message.reasoning.map(Value::from)),
            ("tool_calls", (calls.len() > 0).then(|| calls.collect())),
            ("tool_call_id", message.call_id.map(Value::from)),
        ];
        let guard =
            if matches!(message.role, Role::User | Role::Tool) { &self.strict_guard } else { &self.guard };
        fields.into_iter().filter_map(|(name, value)| Some((name, protect(value?, guard)))).collect()
    }
}

/// Returns the text that the message had.
fn mark_for_continuing(message: &mut Message) -> String {
    let begun = message.content.text("");
    match &mut message.content {
        Content::Text(text) => text.push_str(CONTINUE_MARKER),
        Content::Parts(parts) => match parts.last_mut() {
            Some(Part::Text { text }) => text.push_str(CONTINUE_MARKER),
            _ => parts.push(Part::Text { text: CONTINUE_MARKER.to_owned() }),
        },
    }
    begun
}

fn protect(value: Value, guard: &Guard) -> Value {
    match value {
        Value::String(text) => guard.protect(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| protect(item, guard)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, item)| (guard.protect(&key), protect(item, guard))).collect()
        }
        other => other,
    }
}
