//! Answers from a running server, through OpenAI's API.

use std::io;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

use super::options::{Question, RunOptions, Said};
use super::output::{Answer, Printer, show};
use crate::cli::client::{Client, Lines, chunk_of};
use crate::library::{Constraint, DEFAULT_TEXT_TOKENS};

const IGNORED: &str = "x-sconce-ignored";
const COMPLETIONS: &str = "/v1/completions";

pub struct Remote {
    client: Client,
    /// Absent for the server's default.
    model: Option<String>,
    pub has_chat_template: bool,
}

impl Remote {
    /// Has a chat tokenized, so that a wrong address, key or name is known before anything is typed.
    pub async fn connect(client: Client, model: Option<String>, options: &RunOptions) -> Result<Self> {
        let probe = json!({"model": model, "messages": [{"role": "user", "content": "Hi"}]});
        let response = client.send("/tokenize", Some(&probe)).await?;
        let (status, reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let error = &reply["error"];
        ensure!(status != StatusCode::UNAUTHORIZED, "the server needs its API key; give it with --api-key");
        if error["code"] == "model_not_found" || error["param"] == "model" {
            return Err(in_flags(options, error));
        }
        // The refusal of a chat points there. Any other may only mean that a router lacks this route.
        let has_chat_template = !error["message"].as_str().is_some_and(|text| text.contains(COMPLETIONS));
        Ok(Self { client, model, has_chat_template })
    }

    pub async fn answer(&self, options: &RunOptions, question: Question<'_>) -> Result<Answer> {
        let (path, mut body) = request(options, question);
        body["model"] = json!(self.model);
        let is_streamed = options.report.is_none() && body["use_beam_search"] != true;
        if is_streamed {
            (body["stream"], body["stream_options"]) = (true.into(), json!({"include_usage": true}));
        }
        body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let response = accepted(self.client.send(path, Some(&body)).await?, options).await?;
        let mut reading = Reading {
            options,
            printer: Printer::default(),
            text: String::new(),
            tokens: 0,
            seed: None,
            finishes: Vec::new(),
        };
        response
            .headers()
            .get(IGNORED)
            .and_then(|names| names.to_str().ok())
            .inspect(|names| reading.warn(names));
        match is_streamed {
            true => reading.stream(Lines::new(response)).await?,
            false => reading.whole(&response.text().await?)?,
        }
        reading.finish()
    }
}

/// The route and the body that mean what the flags mean to a model in this process.
fn request(options: &RunOptions, question: Question) -> (&'static str, Value) {
    let (mut body, request) = (Value::Object(options.controls.clone()), &options.request);
    body["finish_in_budget"] = json!(request.finish_in_budget.then_some(true));
    body["structured_outputs"] = match &request.constraint {
        Some(Constraint::JsonSchema(schema)) => json!({"json": schema}),
        Some(Constraint::Regex(regex)) => json!({"regex": regex}),
        Some(Constraint::Choice(choices)) => json!({"choice": choices}),
        Some(Constraint::Grammar(grammar)) => json!({"grammar": grammar}),
        None => Value::Null,
    };
    match question {
        Question::Text(text) => {
            let usual = request.output.min_tokens.unwrap_or(0).saturating_add(DEFAULT_TEXT_TOKENS as i64);
            body["max_tokens"] = request.output.max_tokens.unwrap_or(usual).into();
            (body["prompt"], body["logprobs"]) = (text.into(), json!(request.logprobs));
            (COMPLETIONS, body)
        }
        Question::Chat(turns) => {
            body["messages"] = turns.into_iter().map(message).collect();
            (body["logprobs"], body["top_logprobs"]) =
                (json!(request.logprobs.map(|_| true)), json!(request.logprobs));
            ("/v1/chat/completions", body)
        }
    }
}

fn message(said: Said) -> Value {
    let image = |file: &Vec<u8>| {
        let kind =
            image::guess_format(file).map_or("application/octet-stream", |format| format.to_mime_type());
        json!({"type": "image_url", "image_url": {"url": format!("data:{kind};base64,{}", BASE64_STANDARD.encode(file))}})
    };
    let (role, content) = match said {
        Said::System(text) => ("system", text.into()),
        Said::User(text, []) => ("user", text.into()),
        Said::User(text, images) => (
            "user",
            Value::from_iter(images.iter().map(image).chain([json!({"type": "text", "text": text})])),
        ),
        Said::Assistant(text) => ("assistant", text.into()),
    };
    json!({"role": role, "content": content})
}

async fn accepted(response: Response, options: &RunOptions) -> Result<Response> {
    let (url, status) = (response.url().clone(), response.status());
    if status.is_success() {
        return Ok(response);
    }
    let reply = response.json::<Value>().await.unwrap_or_default();
    ensure!(reply["error"]["message"].is_string(), "{url} answered {status}; check --url");
    Err(in_flags(options, &reply["error"]))
}

/// A refusal starts with its field in backquotes.
fn in_flags(options: &RunOptions, error: &Value) -> anyhow::Error {
    let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
    let message = message.replace(char::is_control, " ");
    match message.strip_prefix('`').and_then(|rest| rest.split_once("`: ")) {
        Some((field, problem)) => anyhow!("{}: {problem}", options.flag(field)),
        None => anyhow!(message),
    }
}

/// A reply so far.
struct Reading<'a> {
    options: &'a RunOptions,
    printer: Printer,
    /// Of the first choice.
    text: String,
    tokens: usize,
    seed: Option<i64>,
    finishes: Vec<String>,
}

impl Reading<'_> {
    async fn stream(&mut self, mut lines: Lines) -> Result<()> {
        while let Some(line) = lines.next().await? {
            if line.strip_prefix("data:").map(str::trim) == Some("[DONE]") {
                return Ok(());
            }
            // A stream that began early names them in a comment.
            line.strip_prefix(&format!(": {IGNORED}:")).inspect(|names| self.warn(names));
            chunk_of(&line).map(|chunk| self.add(&chunk)).transpose()?;
        }
        bail!("the server's reply broke off")
    }

    fn whole(&mut self, text: &str) -> Result<()> {
        let reply = text.parse::<Value>().ok().filter(|reply| reply["choices"].is_array());
        self.add(&reply.context("the server's reply is not that of OpenAI's API; check --url")?)?;
        if self.options.report.is_some() {
            show(io::stdout(), text)?;
        }
        Ok(())
    }

    /// Takes a chunk or a whole reply, of a chat or a completion.
    fn add(&mut self, reply: &Value) -> Result<()> {
        if !reply["error"].is_null() {
            return Err(in_flags(self.options, &reply["error"]));
        }
        for choice in reply["choices"].as_array().into_iter().flatten() {
            let turn = choice.get("delta").unwrap_or(&choice["message"]);
            let text = turn["content"].as_str().or(choice["text"].as_str()).unwrap_or_default();
            let reasoning = turn["reasoning"].as_str().or(turn["reasoning_content"].as_str());
            let index = choice["index"].as_u64().unwrap_or(0) as usize;
            if self.options.report.is_none() {
                self.printer.add(index, reasoning.unwrap_or_default(), text)?;
            }
            if index == 0 {
                self.text.push_str(text);
            }
            self.finishes.extend(choice["finish_reason"].as_str().map(str::to_owned));
        }
        self.seed = reply["seed"].as_i64();
        self.tokens =
            reply["usage"]["completion_tokens"].as_u64().map_or(self.tokens, |count| count as usize);
        Ok(())
    }

    fn warn(&self, names: &str) {
        names.split(',').for_each(|field| self.options.warn_of_ignored(field.trim()));
    }

    fn finish(self) -> Result<Answer> {
        self.printer.finish()?;
        let is_cut_short = self.finishes.iter().any(|reason| reason == "length");
        Ok(Answer { text: self.text, tokens: self.tokens, seed: self.seed, is_cut_short })
    }
}
