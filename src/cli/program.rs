//! Runs a command line.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;

use super::command::{Cli, Command};
use super::logging::{self, LogFormat};
use super::{bench, cache, hints, perplexity, run, selftest, serve};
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
        let cli = match hints::parse(&Vec::from_iter(command_line.into_iter().map(Into::into))) {
            Ok(cli) => cli,
            Err(usage) => {
                let _ = usage.print();
                return ExitCode::from(usage.exit_code() as u8);
            }
        };
        let server_logs =
            if let Command::Serve(flags) = &cli.command { Some(flags.life.log_format) } else { None };
        let is_quiet = matches!(cli.command, Command::Run(_) | Command::List(_) | Command::Selftest(_));
        if logging::start(server_logs.unwrap_or(LogFormat::Text), is_quiet) && server_logs.is_some() {
            logging::log_panics();
        }
        let outcome = match cli.command {
            Command::Serve(flags) => serve::serve(*flags, self.registry),
            Command::Run(flags) => run::run(*flags, self.registry),
            Command::Pull(flags) => cache::pull(&flags),
            Command::List(flags) => cache::list(&flags),
            Command::Remove(flags) => cache::remove(&flags),
            Command::Completions { shell } => print_completions(shell),
            Command::Bench(flags) => bench::run(&flags),
            Command::Perplexity(flags) => perplexity::run(&flags),
            Command::Selftest(flags) => selftest::run(&flags),
        };
        outcome.or_else(unless_reader_left).map_or_else(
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

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sconce", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// A reader such as `head` may leave once it has enough.
fn unless_reader_left(error: anyhow::Error) -> anyhow::Result<()> {
    match error.downcast_ref::<std::io::Error>() {
        Some(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    }
}
