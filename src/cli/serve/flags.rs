//! The flags of `sconce serve`, and the options that they stand for. A flag has vLLM's name where vLLM
//! has one.

use std::net::IpAddr;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum};
use serde_json::{Map, Value};

use super::images::ImageFlags;
use super::models::SetFlags;
use super::operation::{AccessFlags, LifeFlags, LimitFlags, TransferFlags};
use crate::cli::disk_flags::DiskFlags;
use crate::cli::load_flags::{DEFAULT_MODEL, LoadFlags};
use crate::cli::values::positive;
use crate::generate::{
    self, BatchLimits, ModelOptions, OnLoop, SamplingDefaults, ServerOptions, SetOptions, template_variables,
    tool_format_names,
};
use crate::http::HttpOptions;
use crate::sampling::Registry;

#[derive(Parser)]
#[command(after_help = "Examples:
  sconce serve
  sconce serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001
  sconce serve ./my-model --served-model-name mine --kv-cache-size 1GiB
  sconce serve ibm-granite/granite-4.0-350m sentence-transformers/all-MiniLM-L6-v2
  sconce serve --all-models --memory-budget 12GiB")]
pub struct ServeFlags {
    #[arg(value_name = "MODEL", help = format!(
        "Each is a Hugging Face model id, a folder, a GGUF file, or an id with :QUANT for one of its GGUF files. \
         A request that names none gets the first [default: {DEFAULT_MODEL}]"
    ))]
    pub models: Vec<String>,

    #[command(flatten)]
    pub load: LoadFlags,

    #[command(flatten)]
    pub disk: DiskFlags,

    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,

    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,

    /// The first model's name in the API; repeat it for more names [default: MODEL]
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Vec<String>,

    /// The most sequences that run at once
    #[arg(long, value_name = "N", default_value_t = BatchLimits::default().sequences, value_parser = positive)]
    pub max_num_seqs: usize,

    /// The most tokens in one step; longer prompts are read in chunks
    #[arg(long, value_name = "N", default_value_t = BatchLimits::default().batch_tokens, value_parser = positive)]
    pub max_num_batched_tokens: usize,

    /// A Jinja chat template, as a file or as text, in place of the first model's
    #[arg(long, value_name = "TEMPLATE")]
    pub chat_template: Option<String>,

    /// Defaults for the chat template's variables, such as '{"enable_thinking": false}'
    #[arg(long, alias = "default-chat-template-kwargs", value_name = "JSON", value_parser = template_variables)]
    pub chat_template_kwargs: Option<Map<String, Value>>,

    /// How the first model writes tool calls [default: detected from the chat template]
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(tool_format_names()))]
    pub tool_call_parser: Option<String>,

    /// Where to get guesses at the next tokens, which one step checks together; output never changes
    #[arg(long, value_enum, default_value_t = Speculate::Ngram)]
    pub speculate: Speculate,

    /// Get the first model's guesses from a small model with the same tokenizer, as an id or a folder
    #[arg(long, value_name = "MODEL", conflicts_with = "speculate")]
    pub draft_model: Option<String>,

    /// What to do when a reply keeps repeating a passage, unless its request says
    #[arg(long, value_name = "ACTION", default_value = "continue", value_parser = on_loop())]
    pub on_loop: OnLoop,

    /// Run the model for every token, even one that a grammar forces
    #[arg(long)]
    pub no_forced_tokens: bool,

    /// Read the spellings of special tokens in chat messages as those tokens
    #[arg(long)]
    pub trust_message_tokens: bool,

    /// The most alternatives that logprobs may list; -1 for no limit
    #[arg(long, value_name = "N", default_value_t = 20, allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    pub max_logprobs: i32,

    // These come last: each has a heading in the help, which would cover any flag after it.
    #[command(flatten)]
    pub set: SetFlags,

    #[command(flatten)]
    pub access: AccessFlags,

    #[command(flatten)]
    pub limits: LimitFlags,

    #[command(flatten)]
    pub images: ImageFlags,

    #[command(flatten)]
    pub life: LifeFlags,

    #[command(flatten)]
    pub transfer: TransferFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Speculate {
    /// From each sequence's own text
    Ngram,
    Off,
}

fn on_loop() -> impl TypedValueParser<Value = OnLoop> {
    PossibleValuesParser::new(["continue", "stop", "rewind"])
        .try_map(|name| serde_json::from_value(name.into()))
}

impl ServeFlags {
    pub fn server_options(&self, registry: Registry) -> ServerOptions {
        let limits = self.limits.for_requests(self.max_logprobs.try_into().ok());
        ServerOptions {
            threads: self.load.device.threads(),
            limits,
            images: self.images.options(),
            registry,
            on_loop: self.on_loop,
        }
    }

    pub fn set_options(&self) -> Result<SetOptions> {
        self.set.options(&self.models, self.model_options()?)
    }

    /// All but the source.
    fn model_options(&self) -> Result<ModelOptions> {
        Ok(ModelOptions {
            source: String::new(),
            names: self.served_model_name.clone(),
            weights: self.load.options(),
            batch: BatchLimits { sequences: self.max_num_seqs, batch_tokens: self.max_num_batched_tokens },
            chat_template: self.chat_template.clone(),
            template_variables: self.chat_template_kwargs.clone().unwrap_or_default(),
            system_prompt: None,
            tool_format: self.tool_call_parser.clone(),
            trusts_message_tokens: self.trust_message_tokens,
            sampling: SamplingDefaults::default(),
            speculate: match (&self.draft_model, self.speculate) {
                (Some(name), _) => generate::Speculate::DraftModel(name.clone()),
                (None, Speculate::Ngram) => generate::Speculate::Ngram,
                (None, Speculate::Off) => generate::Speculate::Off,
            },
            appends_forced: !self.no_forced_tokens,
            transfer: self.transfer.options(self.access.key()?),
            disk: self.disk.options(),
        })
    }

    /// For a server that listens on `address`.
    pub fn http_options(&self, address: IpAddr) -> Result<HttpOptions> {
        Ok(HttpOptions {
            access: self.access.options(address)?,
            limits: self.limits.for_bodies(),
            keep_alive: self.life.sse_keep_alive,
            read_timeout: self.limits.read_timeout,
            write_timeout: self.limits.write_timeout,
            shutdown_timeout: self.life.shutdown_timeout,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_default_to_the_limits_that_the_library_has() {
        let options = ServeFlags::parse_from(["serve"]).server_options(Registry::default());
        let library = ServerOptions::default();
        assert_eq!((options.limits, options.images), (library.limits, library.images));
    }
}
