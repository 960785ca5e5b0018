//! The flags of `sconce run`, and the request that they stand for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Command, Id};

use super::controls::Controls;
use super::options::RunOptions;
use crate::cli::client::Client;
use crate::cli::disk_flags::DiskFlags;
use crate::cli::load_flags::{DEFAULT_MODEL, LoadFlags};
use crate::cli::values::read_text;
use crate::generate::{ModelOptions, ServerOptions, Speculate};
use crate::json;
use crate::library::{Constraint, Request};
use crate::sampling::Registry;

#[derive(Args)]
#[command(group = ArgGroup::new("constraint"), after_help = "Examples:
  sconce run
  sconce run HuggingFaceTB/SmolLM2-135M-Instruct 'Name a colour.' --temperature 0.7 --seed 1
  sconce run --url localhost:8000    # a chat with a running server
  echo 'I loved it.' | sconce run -p 'The mood of this review?' --choice Positive --choice Negative
  sconce run openai-community/gpt2 'The old bridge' --max-tokens 40 --repetition-penalty 1.2")]
pub struct RunFlags {
    #[arg(help = format!("A model, as for `serve` [default: {DEFAULT_MODEL}, or with --url the server's]"))]
    pub model: Option<String>,

    /// Answer this and exit. Text piped in is added to it; with neither, a chat starts
    prompt: Option<String>,

    /// The same as PROMPT, with no need to name a model before it
    #[arg(
        short = 'p',
        long = "prompt",
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "prompt"
    )]
    prompt_flag: Option<String>,

    /// Ask the server at this address, and load no model here
    #[arg(long, conflicts_with_all = loading_flags())]
    url: Option<String>,

    /// That server's key
    #[arg(long, value_name = "KEY", env = "SCONCE_API_KEY", hide_env_values = true)]
    api_key: Option<String>,

    /// Neither read nor write the file of earlier messages
    #[arg(long)]
    pub no_history: bool,

    #[command(flatten)]
    pub options: PromptFlags,

    /// A Jinja chat template, as a file or as text, in place of the model's
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,

    /// A small model with the same tokenizer, to guess ahead
    #[arg(long, value_name = "MODEL")]
    draft_model: Option<String>,

    #[command(flatten)]
    load: LoadFlags,

    #[command(flatten)]
    pub disk: DiskFlags,
}

#[derive(Args)]
pub struct PromptFlags {
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,

    /// An image to show with the first message; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    image: Vec<PathBuf>,

    /// Continue the text, with no chat template [default if the model has none]
    #[arg(long)]
    raw: bool,

    /// Print the API's whole reply, as one line of JSON
    #[arg(long)]
    json: bool,

    /// Add logprobs to that reply, with this many alternatives
    #[arg(long, value_name = "N", requires = "json")]
    logprobs: Option<usize>,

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

/// Those that a running server has settled already.
fn loading_flags() -> Vec<Id> {
    let command = DiskFlags::augment_args(LoadFlags::augment_args(Command::new("")));
    let flags = command.get_arguments().map(|flag| flag.get_id().clone());
    flags.chain(["chat_template", "draft_model"].map(Id::from)).collect()
}

impl RunFlags {
    pub fn prompt(&self) -> Result<Option<String>> {
        let prompt = self.prompt.clone().or(self.prompt_flag.clone());
        let model = self.model.as_deref().unwrap_or_default();
        let is_sentence = model.contains(' ') && !model.contains('/') && !Path::new(model).exists();
        // A server may know its model by any name.
        ensure!(
            !is_sentence || prompt.is_some() || self.url.is_some(),
            "there is no folder or file {model}; if that is a prompt, put a model or --prompt before it"
        );
        Ok(prompt)
    }

    pub fn client(&self) -> Result<Option<Client>> {
        self.url.as_ref().map(|url| Client::new("--url", url, self.api_key.clone())).transpose()
    }

    pub fn server_options(&self, registry: Registry) -> ServerOptions {
        ServerOptions { threads: self.load.device.threads(), registry, ..ServerOptions::default() }
    }

    pub fn model_options(&self) -> ModelOptions {
        ModelOptions {
            weights: self.load.options(),
            chat_template: self.chat_template.clone(),
            speculate: self.draft_model.clone().map_or(Speculate::Ngram, Speculate::DraftModel),
            disk: self.disk.options(),
            ..ModelOptions::new(self.model.clone().unwrap_or(DEFAULT_MODEL.to_owned()))
        }
    }
}

impl PromptFlags {
    /// Reads the files that the flags name.
    pub fn read(&self) -> Result<RunOptions> {
        let (constraint_flag, constraint) = self.constraint()?.unzip();
        let request = Request {
            sampling: self.controls.read()?,
            output: self.controls.read()?,
            constraint,
            finish_in_budget: self.finish_in_budget,
            logprobs: self.logprobs,
            ..Request::text("")
        };
        Ok(RunOptions {
            request,
            controls: self.controls.0.clone(),
            constraint_flag,
            is_raw: self.raw,
            system: self.system.clone(),
            images: self.image.iter().map(|path| read_image(path)).collect::<Result<_>>()?,
            report: self.json.then(|| self.controls.read()).transpose()?,
        })
    }

    /// With its flag. The flags' group allows only one.
    fn constraint(&self) -> Result<Option<(&'static str, Constraint)>> {
        Ok(if let Some(path) = &self.schema {
            let schema = json::parse(read_text(path)?.as_bytes());
            let schema = schema.with_context(|| format!("--schema: {} is not JSON", path.display()))?;
            Some(("--schema", Constraint::JsonSchema(schema)))
        } else if let Some(path) = &self.grammar {
            Some(("--grammar", Constraint::Grammar(read_text(path)?)))
        } else if let Some(regex) = &self.regex {
            Some(("--regex", Constraint::Regex(regex.clone())))
        } else {
            self.choice.clone().map(|choices| ("--choice", Constraint::Choice(choices)))
        })
    }
}

fn read_image(path: &Path) -> Result<Vec<u8>> {
    let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    image::guess_format(&file).ok().with_context(|| format!("{} is not an image", path.display()))?;
    Ok(file)
}
