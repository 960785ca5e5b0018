//! A conversation with the model, printed as it goes.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::flags::{Asking, flag_of};
use crate::api::{self, ApiError, Service};

/// A model with no turns may never stop, and the API's own default is only a few words.
const RAW_TOKENS: u32 = 256;

pub struct Session {
    service: Arc<Service>,
    fields: Value,
    is_raw: bool,
    prints_json: bool,
    system: Option<Value>,
    images: Vec<Value>,
    history: Vec<Value>,
}

impl Session {
    pub fn new(service: Service, asking: &Asking, mut fields: Value, images: Vec<Value>) -> Result<Self> {
        let is_raw = asking.raw || !service.chat.has_template();
        ensure!(
            !is_raw || asking.system.is_none() && images.is_empty(),
            "--system and --image need a chat template, and this model has none; give one with --chat-template"
        );
        if is_raw {
            fields["logprobs"] = asking.logprobs.into();
        } else if let Some(count) = asking.logprobs {
            (fields["logprobs"], fields["top_logprobs"]) = (true.into(), count.into());
        }
        if is_raw && fields["max_tokens"].is_null() {
            fields["max_tokens"] =
                fields["min_tokens"].as_u64().unwrap_or(0).saturating_add(RAW_TOKENS.into()).into();
        }
        // Several choices would be streamed into each other.
        if !asking.json && fields["n"].as_i64().unwrap_or(1) == 1 && fields["use_beam_search"] != true {
            (fields["stream"], fields["stream_options"]) = (true.into(), json!({"include_usage": true}));
        }
        let system = asking.system.as_ref().map(|text| json!({"role": "system", "content": text}));
        let service = Arc::new(service);
        Ok(Self { service, fields, is_raw, prints_json: asking.json, system, images, history: Vec::new() })
    }

    pub fn forget(&mut self) {
        self.history.clear();
    }

    /// Prints the answer, and returns a line about its speed. If this is dropped or fails, the turn is forgotten.
    pub async fn answer(&mut self, prompt: &str) -> Result<String> {
        let (mut body, message) = (self.fields.clone(), self.message(prompt));
        if self.is_raw {
            body["prompt"] = prompt.into();
        } else {
            body["messages"] = self.system.iter().chain(&self.history).chain([&message]).cloned().collect();
        }
        let start = Instant::now();
        let mut answer = api::ask(&self.service, &body).await.map_err(in_flags)?;
        answer.ignored.iter().for_each(|field| eprintln!("warning: {} has no effect here", flag_of(field)));

        let (mut text, mut tokens, mut note) = (String::new(), 0, "");
        while let Some(part) = answer.parts.next().await {
            let part = part.map_err(in_flags)?;
            for choice in part["choices"].as_array().into_iter().flatten() {
                let written = self.print(choice)?;
                if choice["index"] == 0 {
                    text += written;
                }
                if choice["finish_reason"] == "length" {
                    note = "; out of tokens";
                }
            }
            if self.prints_json {
                write!(io::stdout(), "{part}")?;
            }
            tokens = part["usage"]["completion_tokens"].as_u64().unwrap_or(tokens);
        }
        writeln!(io::stdout())?;
        self.history.extend([message, json!({"role": "assistant", "content": text})]);
        Ok(format!("{tokens} tokens in {:.1} s{note}", start.elapsed().as_secs_f64()))
    }

    fn message(&self, prompt: &str) -> Value {
        if self.images.is_empty() || !self.history.is_empty() {
            return json!({"role": "user", "content": prompt});
        }
        let parts = self.images.iter().cloned().chain([json!({"type": "text", "text": prompt})]);
        json!({"role": "user", "content": parts.collect::<Value>()})
    }

    /// Prints what is new in a choice, and returns its text. Reasoning is kept out of pipes.
    fn print<'a>(&self, choice: &'a Value) -> io::Result<&'a str> {
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        let text = choice["text"].as_str().or(message["content"].as_str()).unwrap_or_default();
        if !self.prints_json {
            show(io::stdout(), if choice["index"] == 0 { "" } else { "\n---\n" })?;
            show(io::stderr(), message["reasoning"].as_str().unwrap_or_default())?;
            show(io::stdout(), text)?;
        }
        Ok(text)
    }
}

/// A terminal would obey control characters, so there they are left out.
fn show(mut output: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    let is_command = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    let shown = if output.is_terminal() { &text.replace(is_command, "") } else { text };
    output.write_all(shown.as_bytes())?;
    output.flush()
}

fn in_flags(error: ApiError) -> anyhow::Error {
    match error.parts() {
        (Some(field), problem) => anyhow!("{}: {problem}", flag_of(field)),
        (None, problem) => anyhow!("{problem}"),
    }
}
