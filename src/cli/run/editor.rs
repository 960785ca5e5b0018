//! Reads messages from a person.

use std::io;

use anyhow::{Context, Result};

pub enum Typed {
    Message(String),
    /// Ctrl-D.
    End,
}

pub struct Editor;

impl Editor {
    /// A line that ends in a backslash goes on in the next.
    pub fn read(&mut self) -> Result<Typed> {
        let mut message = String::new();
        loop {
            eprint!("{}", if message.is_empty() { "> " } else { "  " });
            let line =
                io::stdin().lines().next().transpose().context("cannot read the terminal as UTF-8 text")?;
            let Some(line) = line else { return Ok(Typed::End) };
            match line.strip_suffix('\\') {
                Some(start) => message += &format!("{start}\n"),
                None => return Ok(Typed::Message(message + &line)),
            }
        }
    }
}
