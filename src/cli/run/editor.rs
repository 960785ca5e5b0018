//! Reads messages from a person, with line editing and a history that outlasts the chat.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{Behavior, Config};

use super::continuation::Continuation;

const HISTORY_ENTRIES: usize = 1000;

pub enum Typed {
    Message(String),
    /// Ctrl-C.
    Cancelled,
    /// Ctrl-D.
    End,
}

pub struct Editor {
    lines: rustyline::Editor<Continuation, DefaultHistory>,
    history_file: Option<PathBuf>,
}

impl Editor {
    pub fn new(keeps_history: bool) -> Result<Self> {
        // The prompt goes to the terminal even if the answers go to a pipe.
        let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES)?;
        let mut lines = rustyline::Editor::with_config(config.build()).context("cannot use the terminal")?;
        let history_file = history_file().filter(|_| keeps_history);
        // There is none at first.
        let _ = history_file.as_ref().map(|path| lines.load_history(path));
        Ok(Self { lines, history_file })
    }

    /// A line that ends in a backslash goes on in the next. Pasted lines are one message too.
    pub fn read(&mut self) -> Result<Typed> {
        self.lines.set_helper(Some(Continuation::default()));
        match self.lines.readline("> ") {
            Ok(typed) => {
                let message = self.lines.helper().map(|helper| helper.message(&typed)).unwrap_or(typed);
                self.remember(&message);
                Ok(Typed::Message(message))
            }
            Err(ReadlineError::Interrupted) => Ok(Typed::Cancelled),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                eprintln!("error: that was not UTF-8; check the terminal's encoding");
                Ok(Typed::Message(String::new()))
            }
            Err(error) => Err(error).context("cannot read the terminal"),
        }
    }

    /// At once, since a chat may end with its terminal.
    fn remember(&mut self, message: &str) {
        let _ = self.lines.add_history_entry(message);
        let Some(path) = self.history_file.take() else { return };
        match self.save(&path) {
            Ok(()) => self.history_file = Some(path),
            Err(error) => eprintln!("warning: cannot keep the history in {} ({error})", path.display()),
        }
    }

    fn save(&mut self, path: &Path) -> Result<()> {
        path.parent()
            .map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .transpose()?;
        Ok(self.lines.append_history(path)?)
    }
}

/// Its first line gives its format's version.
fn history_file() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("sconce/history"))
}
