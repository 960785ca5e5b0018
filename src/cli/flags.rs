//! The subcommands and their flags. A flag has vLLM's name where vLLM has one.

use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, ValueEnum};

use super::bench::BenchFlags;
use super::image_flags::ImageFlags;
use super::load_flags::LoadFlags;
use super::operation::{AccessFlags, LifeFlags, LimitFlags, TransferFlags};
use super::perplexity::PerplexityFlags;
use super::run::RunFlags;
use super::selftest::SelftestFlags;
use super::values::positive;
use crate::chat::tools::ToolFormat;
use crate::engine::Limits;

const DEFAULT_MODEL: &str = "ibm-granite/granite-4.0-350m";

#[derive(Parser)]
#[command(
    name = "sconce",
    version,
    about,
    after_help = "Examples:
  sconce serve                               # the API and the playground, on http://127.0.0.1:8000
  sconce run ibm-granite/granite-4.0-350m    # a chat in the terminal
  sconce serve --help                        # the flags of one command"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a model over an OpenAI-compatible API
    Serve(Box<ServeFlags>),
    /// Chat with a model in the terminal, or print one answer
    Run(Box<RunFlags>),
    /// Measure the throughput and latency of any OpenAI-compatible server
    Bench(BenchFlags),
    /// Measure how well a model predicts a text, for instance with and without --quantize
    Perplexity(PerplexityFlags),
    /// Compare a device's kernels with their portable definitions
    Selftest(SelftestFlags),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Examples:
  sconce completions bash > ~/.local/share/bash-completion/completions/sconce
  sconce completions zsh > ~/.zfunc/_sconce    # or another folder in $fpath
  sconce completions fish > ~/.config/fish/completions/sconce.fish")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Parser)]
#[command(after_help = "Examples:
  sconce serve
  sconce serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001
  sconce serve ./my-model --served-model-name mine --kv-cache-size 1GiB")]
pub struct ServeFlags {
    /// A Hugging Face model id, a folder, a GGUF file, or an id with :QUANT for one of its GGUF files
    #[arg(default_value = DEFAULT_MODEL)]
    pub model: String,

    #[command(flatten)]
    pub load: LoadFlags,

    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,

    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,

    /// The model's name in the API; repeat it for more names [default: MODEL]
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Vec<String>,

    /// The most sequences that run at once
    #[arg(long, value_name = "N", default_value_t = Limits::default().sequences, value_parser = positive)]
    pub max_num_seqs: usize,

    /// The most tokens in one step; longer prompts are read in chunks
    #[arg(long, value_name = "N", default_value_t = Limits::default().batch_tokens, value_parser = positive)]
    pub max_num_batched_tokens: usize,

    /// A Jinja chat template, as a file or as text, in place of the model's
    #[arg(long, value_name = "TEMPLATE")]
    pub chat_template: Option<String>,

    /// How the model writes tool calls [default: detected from the chat template]
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(ToolFormat::names()))]
    pub tool_call_parser: Option<String>,

    /// Where to get guesses at the next tokens, which one step checks together; output never changes
    #[arg(long, value_enum, default_value_t = Speculate::Ngram)]
    pub speculate: Speculate,

    /// Get those guesses from a small model with the same tokenizer, as an id or a folder
    #[arg(long, value_name = "MODEL", conflicts_with = "speculate")]
    pub draft_model: Option<String>,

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
