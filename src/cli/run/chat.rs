//! A chat with a person at a terminal, and its commands.

use std::io;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::signal::ctrl_c;

use super::editor::{Editor, Typed};
use super::session::Session;

const HELP: &str = "\
/clear      Forget the conversation
/bye        Leave, as Ctrl-D does
/help       Show this

Ctrl-C      Stop a reply, or drop what you have typed
Up, Ctrl-R  Go back through earlier messages, or search them
\\           At the end of a line, go on in the next
Start with a space to send a word that begins with a slash.";

pub fn chat(runtime: &Runtime, session: &mut Session, mut editor: Editor) -> Result<()> {
    eprintln!("Type a message, /help for the commands, or /bye to leave.");
    loop {
        eprintln!();
        let message = match editor.read()? {
            Typed::Message(message) => message,
            Typed::Cancelled => {
                eprintln!("[Ctrl-D or /bye leaves]");
                continue;
            }
            Typed::End => return Ok(()),
        };
        match command_of(&message) {
            Some("/bye" | "/exit" | "/quit") => return Ok(()),
            Some("/help" | "/?") => eprintln!("{HELP}"),
            Some("/clear") => {
                session.forget();
                eprintln!("[cleared]");
            }
            Some(other) => eprintln!("There is no command {other}; /help lists them."),
            None if message.trim().is_empty() => {}
            None => runtime.block_on(answer(session, &message))?,
        }
    }
}

/// Only a fault of the output ends the chat.
async fn answer(session: &mut Session, message: &str) -> Result<()> {
    tokio::select! {
        // Listens before the first word is shown.
        biased;
        _ = ctrl_c() => eprintln!("\n[stopped]"),
        outcome = session.answer(message) => match outcome {
            Ok(speed) => eprintln!("[{speed}]"),
            Err(error) if error.is::<io::Error>() => return Err(error),
            Err(error) => eprintln!("error: {error:#}"),
        },
    }
    Ok(())
}

/// A path such as `/usr/bin` is no command, and neither is Qwen's `/no_think`.
fn command_of(message: &str) -> Option<&str> {
    let word = message.split(char::is_whitespace).next()?;
    word.strip_prefix('/')?.chars().all(|c| c.is_ascii_lowercase() || c == '?').then_some(word)
}
