//! The command line.

mod assemble;
mod bench;
mod flags;
mod logging;
mod metadata;
mod operation;
mod perplexity;
mod serve;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

pub use self::assemble::assemble;
pub use self::flags::ServeFlags;
use self::flags::{Cli, Command};
use self::logging::LogFormat;
use crate::sampling::{LogitsProcessor, ProcessorArgs, Registry};

/// The `sconce` program, to which an embedding program can add logits processors of its own.
#[derive(Default)]
pub struct Sconce {
    registry: Registry,
}

impl Sconce {
    /// The program as it ships, with the built-in processors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets requests ask for a processor by `name`, in `logits_processors`.
    ///
    /// `make` runs once for each such request; its error goes to the client in a 400.
    #[must_use]
    pub fn processor<P: LogitsProcessor>(
        mut self,
        name: &str,
        make: impl Fn(&mut ProcessorArgs) -> Result<P, String> + Send + Sync + 'static,
    ) -> Self {
        self.registry.register(name, make);
        self
    }

    /// Runs a command line such as `["sconce", "serve", "--port", "8001"]`, and blocks until it ends.
    ///
    /// Logs and errors go to standard error, unless the program has set a `tracing` subscriber.
    /// Call it outside any async runtime: it starts its own.
    pub fn run(self, command_line: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
        let cli = match Cli::try_parse_from(command_line) {
            Ok(cli) => cli,
            Err(usage) => {
                let _ = usage.print();
                return ExitCode::from(usage.exit_code() as u8);
            }
        };
        let server_logs =
            if let Command::Serve(flags) = &cli.command { Some(flags.life.log_format) } else { None };
        if logging::start(server_logs.unwrap_or(LogFormat::Text)) && server_logs.is_some() {
            logging::log_panics();
        }
        let outcome = match cli.command {
            Command::Serve(flags) => serve::serve(*flags, self.registry),
            Command::Bench(flags) => bench::run(&flags),
            Command::Perplexity(flags) => perplexity::run(&flags),
        };
        outcome.map_or_else(
            |error| {
                match server_logs {
                    Some(LogFormat::Json) => tracing::error!("{error:#}"),
                    _ => eprintln!("error: {}", format!("{error:#}").replace('\n', " ")),
                }
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }
}
