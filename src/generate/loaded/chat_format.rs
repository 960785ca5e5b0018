//! Makes a model's chat format from its own templates and the operator's settings.

use anyhow::{Context, Result, anyhow, ensure};

use super::options::ModelOptions;
use crate::chat::tools::ToolFormat;
use crate::chat::{ChatFormat, ChatOptions, TemplateSources};
use crate::model::Folder;
use crate::text::Tokenizer;

/// The template that the operator gave.
pub fn own_template(options: &ModelOptions) -> Result<Option<String>> {
    options.chat_template.as_deref().map(read_template).transpose()
}

pub fn chat_format(
    options: &ModelOptions,
    own_template: Option<String>,
    mut templates: TemplateSources,
    tokenizer: &Tokenizer,
) -> Result<ChatFormat> {
    if own_template.is_some() {
        templates = TemplateSources { default: own_template, tool_use: None, ..templates };
    }
    let chat_options = ChatOptions {
        trust_tokens: options.trusts_message_tokens,
        tool_format: options.tool_format.as_ref().and_then(|name| ToolFormat::by_name(name, tokenizer)),
        variables: options.template_variables.clone(),
        system_prompt: options.system_prompt.clone(),
    };
    ChatFormat::new(templates, tokenizer, chat_options).map_err(|error| {
        anyhow!("the chat template is broken ({error}); give a working one with --chat-template")
    })
}

fn read_template(file_or_text: &str) -> Result<String> {
    if file_or_text.contains("{{") || file_or_text.contains("{%") {
        return Ok(file_or_text.to_owned());
    }
    let advice = "give --chat-template a Jinja file, or the template's text";
    let text = Folder::new("").text(file_or_text)?;
    let text = text.with_context(|| format!("there is no file {file_or_text}; {advice}"))?;
    ensure!(!text.trim().is_empty(), "{file_or_text} is empty; {advice}");
    Ok(text)
}
