//! The subcommands.

use clap::{Parser, Subcommand};

use super::bench::BenchFlags;
use super::cache::{ListFlags, PullFlags, RemoveFlags};
use super::perplexity::PerplexityFlags;
use super::run::RunFlags;
use super::selftest::SelftestFlags;
use super::serve::ServeFlags;

#[derive(Parser)]
#[command(
    name = "sconce",
    version,
    about,
    after_help = "Examples:
  sconce serve           # the API and the playground, on http://127.0.0.1:8000
  sconce run             # a chat in the terminal
  sconce list            # the models that have been downloaded
  sconce serve --help    # the flags of one command"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve models over OpenAI's, Anthropic's and Ollama's APIs
    Serve(Box<ServeFlags>),
    /// Chat with a model in the terminal, or print one answer
    Run(Box<RunFlags>),
    /// Download models from Hugging Face, or update them
    Pull(PullFlags),
    /// List the models in Hugging Face's cache
    #[command(alias = "ls")]
    List(ListFlags),
    /// Remove models from that cache
    #[command(name = "rm")]
    Remove(RemoveFlags),
    /// Measure the throughput and latency of any OpenAI-compatible server
    Bench(BenchFlags),
    /// Measure how well a model predicts a text, for instance with and without --quantize
    Perplexity(PerplexityFlags),
    /// Check that a model, or only the kernels, work on this machine
    Selftest(SelftestFlags),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Examples:
  sconce completions bash > ~/.local/share/bash-completion/completions/sconce
  sconce completions zsh > ~/.zfunc/_sconce    # or another folder in $fpath
  sconce completions fish > ~/.config/fish/completions/sconce.fish")]
    Completions { shell: clap_complete::Shell },
}
