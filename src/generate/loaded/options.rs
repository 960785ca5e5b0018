//! How to load and run one model.

use serde_json::{Map, Value};

use super::defaults::SamplingDefaults;
use crate::chat::RESERVED_VARIABLES;
use crate::chat::tools::ToolFormat;
use crate::engine;
use crate::generate::transfer::TransferOptions;
use crate::model::LoadOptions;

/// How much the engine runs at once.
pub type BatchLimits = engine::Limits;
pub type DiskOptions = engine::DiskOptions;

#[derive(Clone)]
pub struct ModelOptions {
    /// A hub id, a folder or a GGUF file.
    pub source: String,
    /// What requests call the model. By default that is `source`.
    pub names: Vec<String>,
    pub weights: LoadOptions,
    pub batch: BatchLimits,
    /// A Jinja file or a template's text, in place of the model's.
    pub chat_template: Option<String>,
    /// Variables for the chat template. A request's own override them.
    pub template_variables: Map<String, Value>,
    /// For a conversation that does not begin with a system message.
    pub system_prompt: Option<String>,
    /// The name of a tool format, in place of the one that the template shows.
    pub tool_format: Option<String>,
    /// Whether the spelling of a special token in a message becomes that token.
    pub trusts_message_tokens: bool,
    /// In place of those in the model's `generation_config.json`.
    pub sampling: SamplingDefaults,
    pub speculate: Speculate,
    /// Whether the tokens that a grammar forces are appended without a step each.
    pub appends_forced: bool,
    /// Absent unless the model's KV blocks are offered or pulled.
    pub transfer: Option<TransferOptions>,
    /// Absent unless blocks and checkpoints are saved to a disk.
    pub disk: Option<DiskOptions>,
}

/// Where guesses at the next tokens come from.
#[derive(Clone)]
pub enum Speculate {
    Off,
    /// From each sequence's own text.
    Ngram,
    /// From this small model, which has the same tokenizer.
    DraftModel(String),
}

impl ModelOptions {
    pub fn new(source: String) -> Self {
        Self {
            source,
            names: Vec::new(),
            weights: LoadOptions::default(),
            batch: BatchLimits::default(),
            chat_template: None,
            template_variables: Map::new(),
            system_prompt: None,
            tool_format: None,
            trusts_message_tokens: false,
            sampling: SamplingDefaults::default(),
            speculate: Speculate::Ngram,
            appends_forced: true,
            transfer: None,
            disk: None,
        }
    }

    /// Requests may use any of them.
    pub fn all_names(&self) -> &[String] {
        if self.names.is_empty() { std::slice::from_ref(&self.source) } else { &self.names }
    }

    /// The one that replies give.
    pub fn name(&self) -> &str {
        &self.all_names()[0]
    }
}

/// What [`ModelOptions::tool_format`] may be.
pub fn tool_format_names() -> Vec<&'static str> {
    ToolFormat::names().collect()
}

/// Reads [`ModelOptions::template_variables`] from JSON.
pub fn template_variables(text: &str) -> Result<Map<String, Value>, String> {
    let Ok(Value::Object(variables)) = crate::json::parse(text.as_bytes()) else {
        return Err(r#"expected a JSON object, such as '{"enable_thinking": false}'"#.to_owned());
    };
    match RESERVED_VARIABLES.into_iter().find(|&name| variables.contains_key(name)) {
        Some(name) => Err(format!("`{name}` comes from each request")),
        None => Ok(variables),
    }
}
