//! The command line: flags become plain options, and each subcommand has a file or a folder.

mod bench;
mod cache;
mod client;
mod command;
mod disk_flags;
mod hints;
mod load_flags;
mod logging;
mod perplexity;
mod program;
mod run;
mod selftest;
mod serve;
mod values;

pub use self::program::Sconce;
pub use self::serve::ServeFlags;
