//! The fields that `/api/chat` and `/api/generate` share.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::lines::LineWriter;
use super::output::Said;
use super::{options, residence};
use crate::dialects::body::Body;
use crate::dialects::constraints::Format;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::fields::{self, Route};
use crate::dialects::route::Translation;
use crate::generate::{FieldNames, Input, KeepAlive};

const LEVELS: [&str; 4] = ["low", "medium", "high", "max"];
const ONE_REPLY: &str = "use /v1/chat/completions or /v1/completions";

/// Fields that these routes cannot honour, each with the value, if any, at which it asks for nothing.
pub const REFUSED: [(&str, &str, &str); 4] = [
    ("n", "1", ONE_REPLY),
    ("use_beam_search", "false", ONE_REPLY),
    ("response_format", "", "use `format`"),
    ("_debug_render_only", "false", "use /tokenize to see a conversation's prompt"),
];

#[derive(Deserialize, JsonSchema)]
pub struct SharedFields {
    /// Sends the reply as lines of JSON; true by default.
    stream: Option<bool>,
    /// "json" for any JSON object, or a JSON Schema that the output fits.
    #[schemars(extend("type" = ["string", "object", "null"]))]
    format: Option<Value>,
    /// Whether the model thinks before it answers, or how hard: low, medium, high or max.
    #[schemars(extend("type" = ["boolean", "string", "null"]))]
    think: Option<Value>,
    /// Reports each token's logprob.
    logprobs: Option<bool>,
    /// With logprobs, reports this many of the likeliest tokens at each position.
    top_logprobs: Option<i64>,
    /// True is named as ignored: a prompt that is too long is always refused.
    truncate: Option<bool>,
    /// True is named as ignored: a reply always ends when the context is full.
    shift: Option<bool>,
}

pub struct Settings {
    /// As `think` asks for it.
    pub effort: Option<String>,
    format: Option<Format>,
    logprobs: Option<i64>,
    is_streamed: bool,
    keep_alive: Option<KeepAlive>,
}

/// A route reads its own fields before this, so that `options` cannot stand in for them.
pub fn read(body: &mut Body) -> Result<Settings> {
    let SharedFields { stream, format, think, logprobs, top_logprobs, truncate, shift } = body.read()?;
    let (has_logprobs, alternatives) = (logprobs == Some(true), top_logprobs.unwrap_or(0));
    require!(has_logprobs || alternatives == 0, "top_logprobs", "needs `logprobs`");
    for (name, _) in [("truncate", truncate), ("shift", shift)].iter().filter(|(_, on)| *on == Some(true)) {
        body.ignore(*name);
    }
    let keep_alive = residence::keep_alive(body)?;
    options::lift(body)?;
    body.refuse(&REFUSED)?;
    Ok(Settings {
        effort: think.map(effort).transpose()?,
        format: format.filter(|format| format != "").map(constraint).transpose()?,
        logprobs: has_logprobs.then_some(alternatives),
        is_streamed: stream != Some(false),
        keep_alive,
    })
}

impl Settings {
    /// `S` is where the route's replies have their text.
    pub fn translate<S: Said>(
        self,
        body: &mut Body,
        input: Input,
        mut names: FieldNames,
    ) -> Result<Translation> {
        let Self { effort: _, format, logprobs, is_streamed, keep_alive } = self;
        names.logprobs = "top_logprobs";
        names.exceptions.push(("reasoning_effort".into(), "think".to_owned()));
        let route = Route { id_prefix: "ollama-", input, names, max_tokens: None, format };
        let (mut request, mut names) = fields::read(body, route)?;
        body.name_lifted(&mut names);
        (request.logprobs, request.is_streamed, request.may_only_read) = (logprobs, is_streamed, true);
        request.keep_alive = keep_alive;
        let writer = Box::new(move |header| LineWriter::<S>::boxed(header, is_streamed));
        Ok(Translation { request, names, writer })
    }
}

fn effort(think: Value) -> Result<String> {
    match think {
        Value::Bool(thinks) => Ok(if thinks { "medium" } else { "none" }.to_owned()),
        Value::String(level) if LEVELS.contains(&level.as_str()) => Ok(level),
        _ => Err(ApiError::invalid("think", format!("must be true, false, or one of {}", LEVELS.join(", ")))),
    }
}

fn constraint(format: Value) -> Result<Format> {
    require!(format.is_object() || format == "json", "format", "must be \"json\" or a JSON Schema");
    let kind = if format.is_object() { "json_schema" } else { "json_object" };
    let members = Map::from_iter([("type".to_owned(), kind.into()), ("schema".to_owned(), format)]);
    Ok(Format { field: "format", members, schema_path: &["schema"] })
}
