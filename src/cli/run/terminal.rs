//! Takes prompts from the arguments, a pipe or a person.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use tokio::signal::ctrl_c;
use tokio::sync::mpsc;

use super::flags::RunFlags;
use super::session::Session;
use crate::bom;
use crate::library::Model;
use crate::sampling::Registry;

pub fn run(flags: RunFlags, registry: Registry) -> Result<()> {
    // Before the model, so that a wrong file name is known at once.
    let (options, prompt) = (flags.options.read()?, with_piped_text(flags.prompt.clone())?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { flags.disk.survive_file_size_limit() })?;
    let model = Model::start(flags.server_options(registry), &flags.model_options())?;
    let mut session = Session::new(model.clone(), options)?;
    let outcome = match prompt {
        Some(prompt) => runtime.block_on(session.answer(&prompt)).map(drop),
        None => runtime.block_on(chat(&mut session)),
    };
    runtime.block_on(model.loaded().engine.flush_disk());
    outcome
}

/// Absent when there is a person to chat with.
fn with_piped_text(prompt: Option<String>) -> Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(prompt);
    }
    let piped = io::read_to_string(io::stdin()).context("cannot read standard input as UTF-8 text")?;
    // `echo` adds a line ending that is no part of the text.
    let piped = bom::strip(&piped).replace("\r\n", "\n");
    let parts = [prompt.as_deref().unwrap_or_default(), piped.strip_suffix('\n').unwrap_or(&piped)];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    ensure!(!parts.is_empty(), "there is no prompt; give one as an argument, or on standard input");
    Ok(Some(parts.join("\n\n")))
}

async fn chat(session: &mut Session) -> Result<()> {
    eprintln!(
        "End a line with \\ to add another. Ctrl-C stops a reply, /clear starts over, and Ctrl-D leaves."
    );
    let (sender, mut lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line)));
    while let Some(message) = read_message(&mut lines).await? {
        match message.trim() {
            "" => {}
            "/clear" => session.forget(),
            _ => tokio::select! {
                outcome = session.answer(&message) => match outcome {
                    Ok(speed) => eprintln!("[{speed}]"),
                    Err(error) if error.is::<io::Error>() => return Err(error),
                    Err(error) => eprintln!("error: {error:#}"),
                },
                _ = ctrl_c() => eprintln!("\n[stopped]"),
            },
        }
    }
    eprintln!();
    Ok(())
}

/// Absent when the user leaves.
async fn read_message(lines: &mut mpsc::UnboundedReceiver<io::Result<String>>) -> Result<Option<String>> {
    let mut message = String::new();
    loop {
        eprint!("{}", if message.is_empty() { "\n> " } else { "  " });
        let line = tokio::select! { line = lines.recv() => line, _ = ctrl_c() => None };
        let Some(line) = line.transpose().context("cannot read the terminal as UTF-8 text")? else {
            return Ok(None);
        };
        match line.strip_suffix('\\') {
            Some(start) => message += &format!("{start}\n"),
            None => return Ok(Some(message + &line)),
        }
    }
}
