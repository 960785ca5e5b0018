//! Logs, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Does nothing, and returns false, in a program that has its own subscriber.
pub fn start(format: LogFormat, is_quiet: bool) -> bool {
    let level = if is_quiet { "sconce=warn" } else { "sconce=info" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    // Its traces spell out the text that it reads.
    let filter = filter.add_directive("tokenizers=warn".parse().expect("it is a directive"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // Reporting a closed standard error on standard error would panic.
    let logs = logs.with_writer(std::io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).try_init().is_ok(),
        LogFormat::Json => logs.json().flatten_event(true).try_init().is_ok(),
    }
}

/// Logs where a panic happened. A formatted message may quote a prompt, so it is left out.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let (place, cause) =
            (panic.location().map(ToString::to_string), panic.payload().downcast_ref::<&str>());
        tracing::error!(place, cause, thread = std::thread::current().name(), "panic");
    }));
}
