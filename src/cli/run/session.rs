//! A conversation with the model, printed as it goes.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::local;
use super::options::{Question, RunOptions, Said};
use super::output::Answer;
use super::remote::Remote;
use crate::library::Model;

pub enum Source {
    Local(Model),
    Remote(Remote),
}

pub struct Session {
    source: Source,
    options: RunOptions,
    /// Each message, with its answer.
    history: Vec<(String, String)>,
}

impl Session {
    pub fn new(source: Source, mut options: RunOptions) -> Result<Self> {
        options.is_raw |= !match &source {
            Source::Local(model) => model.has_chat_template(),
            Source::Remote(remote) => remote.has_chat_template,
        };
        ensure!(
            !options.is_raw || options.system.is_none() && options.images.is_empty(),
            "--system and --image need a chat template, and this model has none; give one with --chat-template"
        );
        Ok(Self { source, options, history: Vec::new() })
    }

    pub fn forget(&mut self) {
        self.history.clear();
    }

    /// Prints the answer, and returns a line about its speed. If this is dropped or fails, the turn is forgotten.
    pub async fn answer(&mut self, message: &str) -> Result<String> {
        let (question, start) = (self.question(message), Instant::now());
        let Answer { text, tokens, is_cut_short, seed } = match &self.source {
            Source::Local(model) => local::answer(model, &self.options, question).await?,
            Source::Remote(remote) => remote.answer(&self.options, question).await?,
        };
        writeln!(io::stdout())?;
        self.history.push((message.to_owned(), text));
        let note = if is_cut_short { "; out of tokens" } else { "" };
        let seed = seed.map(|seed| format!("; seed {seed}")).unwrap_or_default();
        Ok(format!("{tokens} tokens in {:.1} s{note}{seed}", start.elapsed().as_secs_f64()))
    }

    fn question<'a>(&'a self, message: &'a str) -> Question<'a> {
        if self.options.is_raw {
            return Question::Text(message);
        }
        let mut turns = Vec::from_iter(self.options.system.as_deref().map(Said::System));
        let mut images = self.options.images.as_slice();
        for (earlier, answer) in &self.history {
            turns.extend([Said::User(earlier, std::mem::take(&mut images)), Said::Assistant(answer)]);
        }
        turns.push(Said::User(message, images));
        Question::Chat(turns)
    }
}
