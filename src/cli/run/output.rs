//! Prints an answer as it comes.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

/// The first choice is printed as it comes, and the others after it. Reasoning is kept out of pipes.
#[derive(Default)]
pub struct Printer {
    /// The reasoning and the text of each other choice.
    later: BTreeMap<usize, (String, String)>,
}

/// What is kept of an answer that has been printed.
pub struct Answer {
    /// Of the first choice.
    pub text: String,
    pub tokens: usize,
    pub is_cut_short: bool,
    /// Absent if a server does not say.
    pub seed: Option<i64>,
}

impl Printer {
    pub fn add(&mut self, choice: usize, reasoning: &str, text: &str) -> io::Result<()> {
        if choice == 0 {
            return show_both(reasoning, text);
        }
        let (all_reasoning, all_text) = self.later.entry(choice).or_default();
        all_reasoning.push_str(reasoning);
        all_text.push_str(text);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        for (reasoning, text) in self.later.values() {
            show(io::stdout(), "\n---\n")?;
            show_both(reasoning, text)?;
        }
        Ok(())
    }
}

fn show_both(reasoning: &str, text: &str) -> io::Result<()> {
    show(io::stderr(), reasoning)?;
    show(io::stdout(), text)
}

/// A terminal would obey control characters, so there they are left out.
pub fn show(mut output: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    let is_command = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    let shown = if output.is_terminal() { &text.replace(is_command, "") } else { text };
    output.write_all(shown.as_bytes())?;
    output.flush()
}
