//! What a model that generates can be asked for, as its tokenizer and its template show.

use anyhow::Result;

use super::chat_format::{chat_format, own_template};
use super::metadata::Metadata;
use super::model::LoadedModel;
use super::options::ModelOptions;
use super::tokenizer_files::read_tokenizer;
use crate::chat::ChatFormat;
use crate::model::Folder;
use crate::text::Tokenizer;

#[derive(Clone, Default)]
pub struct Abilities {
    /// In Jinja.
    pub template: Option<String>,
    pub calls_tools: bool,
    pub thinks: bool,
    pub fills_in_middle: bool,
}

impl Abilities {
    pub fn of(model: &LoadedModel) -> Self {
        Self::new(&model.chat, &model.tokenizer)
    }

    /// Reads no weights, but parsing a tokenizer can take a second.
    pub fn read(folder: &Folder, options: &ModelOptions) -> Result<Self> {
        let Metadata { tokenizer, templates, .. } = Metadata::read(folder, read_tokenizer(folder)?)?;
        Ok(Self::new(&chat_format(options, own_template(options)?, templates, &tokenizer)?, &tokenizer))
    }

    fn new(chat: &ChatFormat, tokenizer: &Tokenizer) -> Self {
        Self {
            template: chat.source.clone(),
            calls_tools: chat.has_template() && chat.tool_format().is_some(),
            thinks: chat.thinks(),
            fills_in_middle: tokenizer.fill_markers().is_some(),
        }
    }
}
