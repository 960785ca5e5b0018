//! Renders a conversation with the model's template, so that message text stays text.

use serde_json::{Map, Value};

use super::conversation::{Content, Conversation, Ending, Message, Part, Role};
use super::effort::fit_to_harmony;
use super::guards::Guards;
use super::reasoning;
use super::template::Template;
use super::tools::ToolFormat;
use crate::text::{Channels, REASONING_MARKERS, Tokenizer};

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
    #[error(
        "this model's chat template is empty; use /v1/completions, or start the server with --chat-template"
    )]
    EmptyTemplate,
    #[error("the chat template refused the messages: {}", .0.detail().unwrap_or(&.0.to_string()))]
    Render(#[from] minijinja::Error),
    #[error("the chat template does not write out the last message, so it cannot be continued")]
    CannotContinue,
}

/// The server's settings for chat.
#[derive(Clone, Default)]
pub struct ChatOptions {
    /// Whether the spelling of a special token in a message becomes that token.
    pub trust_tokens: bool,
    /// Absent to detect it.
    pub tool_format: Option<&'static ToolFormat>,
    /// Defaults for the template's variables.
    pub variables: Map<String, Value>,
    /// For a conversation that does not begin with a system message.
    pub system_prompt: Option<String>,
}

pub struct ChatFormat {
    /// Of the template for requests with no tools.
    pub source: Option<String>,
    system_prompt: Option<String>,
    plain: Option<Template>,
    with_tools: Option<Template>,
    /// Whether the model came with a template that has nothing in it.
    is_empty: bool,
    tool_format: Option<&'static ToolFormat>,
    bos: Option<String>,
    guards: Guards,
    reasoning_markers: [&'static str; 2],
    channels: Option<&'static Channels>,
    template_thinks: bool,
}

pub struct ChatPrompt {
    /// For [`Tokenizer::encode_guarded`].
    pub text: String,
    pub thinking: Thinking,
    /// The conversation's fields that the template has no use for.
    pub ignored: Vec<&'static str>,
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
    Over,
    /// The prompt is not a chat's, so the reply is left as it is.
    #[default]
    Raw,
}

impl ChatFormat {
    pub fn new(
        sources: TemplateSources,
        tokenizer: &Tokenizer,
        options: ChatOptions,
    ) -> Result<Self, minijinja::Error> {
        let TemplateSources { default, tool_use, special_tokens: mut variables } = sources;
        variables.extend(options.variables);
        let is_empty = default.as_ref().is_some_and(|source| source.trim().is_empty());
        let [default, tool_use] = [default, tool_use].map(|it| it.filter(|source| !source.trim().is_empty()));
        let load = |source: Option<&String>, with_tools| {
            source.map(|source| Template::new(source, variables.clone(), with_tools)).transpose()
        };
        let mut plain = load(default.as_ref(), false)?;
        let mut with_tools = load(tool_use.as_ref().or(default.as_ref()), true)?;
        let tool_format = options.tool_format.or_else(|| with_tools.as_ref()?.tool_format());
        if let Some(format) = tool_format {
            plain.iter_mut().chain(&mut with_tools).for_each(|template| template.use_format(format));
        }
        let channels =
            tool_format.and_then(ToolFormat::channels).or_else(|| Channels::used_by(default.as_ref()?));
        let own_markers = channels.map(|it| it.thought).or_else(|| reasoning::markers_in(default.as_ref()?));
        let reasoning_markers = own_markers.unwrap_or(REASONING_MARKERS);
        Ok(Self {
            plain,
            with_tools,
            is_empty,
            tool_format,
            bos: variables.get("bos_token").and_then(Value::as_str).map(str::to_owned),
            guards: Guards::new(tokenizer, reasoning_markers, options.trust_tokens),
            reasoning_markers,
            channels,
            template_thinks: own_markers.is_some(),
            source: default,
            system_prompt: options.system_prompt,
        })
    }

    pub fn has_template(&self) -> bool {
        self.plain.is_some()
    }

    /// Whether the template knows of reasoning.
    pub fn thinks(&self) -> bool {
        self.template_thinks
    }

    pub fn tool_format(&self) -> Option<&'static ToolFormat> {
        self.tool_format
    }

    /// The opener and the closer of this model's reasoning.
    pub fn reasoning_markers(&self) -> [&'static str; 2] {
        self.reasoning_markers
    }

    pub fn channels(&self) -> Option<&'static Channels> {
        self.channels
    }

    pub fn starts_with_bos(&self, prompt: &str) -> bool {
        self.bos.as_ref().is_some_and(|bos| prompt.starts_with(bos))
    }

    pub fn render(&self, mut conversation: Conversation) -> Result<ChatPrompt, ChatError> {
        let template = if conversation.tools.is_empty() { &self.plain } else { &self.with_tools };
        let missing = if self.is_empty { ChatError::EmptyTemplate } else { ChatError::NoTemplate };
        let template = template.as_ref().ok_or(missing)?;
        if let Some(text) = &self.system_prompt
            && conversation.messages.first().is_some_and(|first| first.role != Role::System)
        {
            conversation.messages.insert(0, Message::new(Role::System, text));
        }
        let continues = conversation.ending == Ending::Continue;
        let continued = conversation.messages.last_mut().filter(|_| continues).map(mark_for_continuing);
        let has_headers = self.channels.is_some_and(Channels::has_headers);
        let effort = conversation.reasoning_effort.as_mut().filter(|_| has_headers);
        let skips_reasoning = effort.is_some_and(fit_to_harmony) && conversation.ending == Ending::NewTurn;
        self.guards.protect(&mut conversation);
        let (mut text, ignored) = template.render(conversation)?;
        if skips_reasoning {
            text.extend(self.reasoning_markers);
        }

        if continued.is_some() {
            let cut = text.rfind(CONTINUE_MARKER.trim_end()).ok_or(ChatError::CannotContinue)?;
            let template_trims = !text[cut..].starts_with(CONTINUE_MARKER);
            text.truncate(if template_trims { text[..cut].trim_end().len() } else { cut });
        }
        let thinking = match continued {
            Some(_) if has_headers => Thinking::Over,
            None if has_headers => Thinking::Expected,
            _ => self.thinking(&text, continued.as_deref().unwrap_or("").trim_start()),
        };
        Ok(ChatPrompt { text, thinking, ignored })
    }

    /// `begun` is what the reply already holds.
    fn thinking(&self, prompt: &str, begun: &str) -> Thinking {
        let [opener, closer] = self.reasoning_markers.map(str::trim_end);
        if prompt.trim_end().ends_with(opener) || (begun.starts_with(opener) && !begun.contains(closer)) {
            Thinking::Open
        } else if prompt.trim_end().ends_with(closer) || !begun.is_empty() {
            Thinking::Over
        } else if self.template_thinks {
            Thinking::Expected
        } else {
            Thinking::Unexpected
        }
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
