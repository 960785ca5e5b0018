//! Finds the model, and takes prompts from the arguments, a pipe or a person.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};

use super::chat::chat;
use super::editor::Editor;
use super::flags::RunFlags;
use super::remote::Remote;
use super::session::{Session, Source};
use crate::bom;
use crate::library::Model;
use crate::sampling::Registry;

pub fn run(flags: RunFlags, registry: Registry) -> Result<()> {
    // Before the model, so that a wrong file name is known at once.
    let (options, prompt) = (flags.options.read()?, with_piped_text(flags.prompt()?)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let converse = |source, options| {
        let mut session = Session::new(source, options)?;
        match &prompt {
            Some(prompt) => runtime.block_on(session.answer(prompt)).map(drop),
            None => chat(&runtime, &mut session, Editor::new(!flags.no_history)?),
        }
    };
    if let Some(client) = flags.client()? {
        let remote = runtime.block_on(Remote::connect(client, flags.model.clone(), &options))?;
        return converse(Source::Remote(remote), options);
    }
    runtime.block_on(async { flags.disk.survive_file_size_limit() })?;
    let model = Model::start(flags.server_options(registry), &flags.model_options())?;
    let outcome = converse(Source::Local(model.clone()), options);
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
