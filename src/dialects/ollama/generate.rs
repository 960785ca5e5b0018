//! `POST /api/generate`: one question in the chat template, a raw prompt, or a gap to fill.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::messages;
use super::output::{Line, News, Said, blank_reply};
use super::residence::{Blank, Residence};
use super::settings;
use crate::chat::{Message, Role};
use crate::dialects::body::Body;
use crate::dialects::conversation;
use crate::dialects::error::{Result, require};
use crate::dialects::route::Translation;
use crate::generate::{Chat, Field, FieldNames, Input, Text};

pub type Reply = Line<GenerateOutput>;

pub static BLANK: Blank = Blank {
    inputs: &["prompt", "suffix", "images"],
    reply: blank_reply::<GenerateOutput>,
    read: |body| Residence::read(body, &BLANK),
};

/// The template, in Go's syntax, that adds nothing to the prompt.
pub const BARE_TEMPLATE: &str = "{{ .Prompt }}";

/// Ollama's own client sends an empty string for a field that is not set.
#[derive(Deserialize, JsonSchema)]
pub struct GenerateFields {
    /// A user's message, or with raw or suffix the text to continue.
    prompt: Option<String>,
    /// The text after the gap to fill.
    suffix: Option<String>,
    /// A system message before the prompt.
    system: Option<String>,
    /// Image files in base64.
    images: Option<Vec<String>>,
    /// Uses no chat template.
    raw: Option<bool>,
    /// Only {{ .Prompt }} is accepted, which is the same as raw.
    template: Option<String>,
}

#[derive(Deserialize)]
struct TextFields {
    add_special_tokens: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Generate")]
pub struct GenerateOutput {
    response: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    thinking: String,
}

impl Said for GenerateOutput {
    fn new(News { text, thinking, .. }: News) -> Self {
        Self { response: text, thinking }
    }
}

pub fn read(body: &mut Body) -> Result<Translation> {
    let GenerateFields { prompt, suffix, system, images, raw, template } = body.read()?;
    body.refuse(&[("context", "[]", "send the conversation to /api/chat, whose prefix is cached")])?;
    let [suffix, system, template] = [suffix, system, template].map(|it| it.filter(|text| !text.is_empty()));
    let (prompt, images) = (prompt.unwrap_or_default(), images.unwrap_or_default());
    require!(
        template.as_ref().is_none_or(|text| text.replace(' ', "") == BARE_TEMPLATE.replace(' ', "")),
        "template",
        "is not supported: write out the prompt and set `raw`, or start the server with --chat-template"
    );
    let (mut settings, mut names) = (settings::read(body)?, FieldNames::new("prompt"));
    let effort = settings.effort.take();

    let input = if raw == Some(true) || template.is_some() || suffix.is_some() {
        const NEEDS_TEMPLATE: &str =
            "needs the chat template, which `raw`, `template` and `suffix` leave out";
        require!(system.is_none(), "system", "{NEEDS_TEMPLATE}");
        require!(images.is_empty(), "images", "{NEEDS_TEMPLATE}");
        effort.iter().for_each(|_| body.ignore("think"));
        let TextFields { add_special_tokens } = body.read()?;
        Input::Text(Text { texts: vec![prompt], suffix, add_special_tokens, ..Text::default() })
    } else {
        let mut turns = Vec::from_iter(system.map(|text| Message::new(Role::System, text)));
        let (message, mut pictures) = (turns.len(), Vec::new());
        let paths = (0..images.len()).map(|part| (Field::Part { message, part }, format!("images[{part}]")));
        names.exceptions.extend(paths);
        let content = messages::content(prompt, images, &mut pictures);
        turns.push(Message { content, ..Message::new(Role::User, "") });
        Input::Chat(Chat { may_be_text: true, ..conversation::chat(body, turns, pictures, effort)? })
    };
    settings.translate::<GenerateOutput>(body, input, names)
}
