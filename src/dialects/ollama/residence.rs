//! `keep_alive`, and the request with no input that only loads or unloads its model.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::output::DoneReason;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result};
use crate::dialects::route::{Answer, Work};
use crate::generate::{KeepAlive, Need, Served, Server, Ticket};

#[derive(Deserialize, JsonSchema)]
pub struct KeepAliveField {
    /// How long the model stays loaded once it is idle, in seconds or such as "5m"; below 0, for ever.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    keep_alive: Option<Value>,
}

/// A route's request that has no input.
pub struct Blank {
    /// The fields that are the route's input.
    pub(super) inputs: &'static [&'static str],
    /// Makes the reply's JSON, from the model's name.
    pub(super) reply: fn(&str, DoneReason) -> String,
    /// [`Residence::read`] for this one, since a route's reader takes only a body.
    pub read: fn(&mut Body) -> Result<Residence>,
}

/// What such a request asks for. As [`Work`], it loads the model.
pub struct Residence {
    keep_alive: Option<KeepAlive>,
    blank: &'static Blank,
}

pub(super) fn keep_alive(body: &mut Body) -> Result<Option<KeepAlive>> {
    let Some(given) = body.read::<KeepAliveField>()?.keep_alive else { return Ok(None) };
    let parsed = match &given {
        Value::String(text) => text.parse().ok(),
        number => number.as_f64().map(KeepAlive::from_seconds),
    };
    let problem = r#"must be a number of seconds, or a duration such as "1h30m""#;
    parsed.map(Some).ok_or_else(|| ApiError::invalid("keep_alive", problem))
}

impl Blank {
    pub fn fits(&self, body: &Body) -> bool {
        self.inputs.iter().all(|name| body.is_blank(name))
    }

    /// The reply is one line, so it is a stream too.
    fn line(&self, model: &str, reason: DoneReason) -> String {
        (self.reply)(model, reason) + "\n"
    }
}

impl Residence {
    pub(super) fn read(body: &mut Body, blank: &'static Blank) -> Result<Self> {
        blank.inputs.iter().chain(&["stream"]).for_each(|name| drop(body.take(name)));
        Ok(Self { keep_alive: keep_alive(body)?, blank })
    }

    pub fn unloads(&self) -> bool {
        self.keep_alive == Some(KeepAlive::For(Duration::ZERO))
    }

    /// Gives the reply. Blocks.
    pub fn unload(&self, server: &Server, model: Option<&str>) -> Result<String> {
        let names = server.models.describe(model)?.names;
        server.models.unload(model)?;
        Ok(self.blank.line(&names[0], DoneReason::Unload))
    }
}

impl Work for Residence {
    type Output = Answer;

    fn check(&self, _: &Server) -> Result<()> {
        Ok(())
    }

    fn need(&self) -> Need {
        Need { task: None, keep_alive: self.keep_alive }
    }

    fn run(self, _: &Server, model: &Served, _: Ticket) -> Result<Answer> {
        let json = self.blank.line(model.name(), DoneReason::Load);
        Ok(Answer { json, tokens: 0, ignored: Vec::new() })
    }
}
