//! The flags of `sconce run`, and the request that they stand for.

use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{ArgGroup, Args, Parser};
use serde_json::{Value, json};

use super::controls::Controls;
use crate::cli::flags::ServeFlags;
use crate::cli::load_flags::LoadFlags;
use crate::cli::read_text;

#[derive(Args)]
#[command(group = ArgGroup::new("constraint"), after_help = "Examples:
  sconce run ibm-granite/granite-4.0-350m
  sconce run ibm-granite/granite-4.0-350m 'Name a colour.' --temperature 0.7 --seed 1
  echo 'I loved it.' | sconce run ibm-granite/granite-4.0-350m 'The mood of this review?' --choice Positive --choice Negative
  sconce run openai-community/gpt2 'The old bridge' --max-tokens 40 --repetition-penalty 1.2")]
pub struct RunFlags {
    /// A model, as for `serve`
    pub model: String,

    /// Answer this and exit. Text piped in is added to it; with neither, a chat starts
    pub prompt: Option<String>,

    #[command(flatten)]
    pub asking: Asking,

    /// A Jinja chat template, as a file or as text, in place of the model's
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,

    /// A small model with the same tokenizer, to guess ahead
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<String>,

    #[command(flatten)]
    load: LoadFlags,
}

#[derive(Args)]
pub struct Asking {
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    pub system: Option<String>,

    /// An image to show with the first message; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    pub image: Vec<PathBuf>,

    /// Continue the text, with no chat template [default if the model has none]
    #[arg(long)]
    pub raw: bool,

    /// Print the API's whole reply, as one line of JSON
    #[arg(long)]
    pub json: bool,

    /// Add logprobs to that reply, with this many alternatives
    #[arg(long, value_name = "N", requires = "json")]
    pub logprobs: Option<u32>,

    /// Make the output match a regex
    #[arg(long, allow_hyphen_values = true, group = "constraint", help_heading = "Structured output")]
    regex: Option<String>,

    /// Make it JSON that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE", group = "constraint", help_heading = "Structured output")]
    schema: Option<PathBuf>,

    /// Make it fit the Lark or GBNF grammar in this file
    #[arg(long, value_name = "FILE", group = "constraint", help_heading = "Structured output")]
    grammar: Option<PathBuf>,

    /// Make it one of these; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(group = "constraint", help_heading = "Structured output")]
    choice: Option<Vec<String>>,

    /// Complete the match within --max-tokens
    #[arg(long, requires = "constraint", help_heading = "Structured output")]
    finish_in_budget: bool,

    #[command(flatten)]
    controls: Controls,
}

impl RunFlags {
    /// The server that would run this model, and what to ask of it.
    pub fn split(self) -> (ServeFlags, Option<String>, Asking) {
        let Self { model, prompt, asking, chat_template, draft_model, load } = self;
        let server =
            ServeFlags { model, load, chat_template, draft_model, ..ServeFlags::parse_from(["serve"]) };
        (server, prompt, asking)
    }
}

impl Asking {
    /// The fields of every request, but for its prompt.
    pub fn fields(&self) -> Result<Value> {
        let mut fields = Value::Object(self.controls.0.clone());
        fields["guided_regex"] = self.regex.clone().into();
        fields["guided_json"] = self.schema.as_deref().map(read_text).transpose()?.into();
        fields["guided_grammar"] = self.grammar.as_deref().map(read_text).transpose()?.into();
        fields["guided_choice"] = self.choice.clone().into();
        fields["finish_in_budget"] = self.finish_in_budget.into();
        Ok(fields)
    }

    pub fn image_parts(&self) -> Result<Vec<Value>> {
        let part = |path: &PathBuf| {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let format = image::guess_format(&bytes)
                .ok()
                .with_context(|| format!("{} is not an image", path.display()))?;
            let url = format!("data:{};base64,{}", format.to_mime_type(), BASE64_STANDARD.encode(bytes));
            Ok(json!({"type": "image_url", "image_url": {"url": url}}))
        };
        self.image.iter().map(part).collect()
    }
}

/// What the user knows a request's field as.
pub fn flag_of(field: &str) -> String {
    match field {
        "messages" | "prompt" => "the prompt".to_owned(),
        "guided_json" => "--schema".to_owned(),
        "top_logprobs" => "--logprobs".to_owned(),
        _ => format!("--{}", field.trim_start_matches("guided_").replace('_', "-")),
    }
}
