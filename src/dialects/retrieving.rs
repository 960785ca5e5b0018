//! The work of a route that embeds or reranks, and the fields that such routes share.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::body::Body;
use super::error::{ApiError, Result, require};
use super::fields;
use super::route::{Promise, Work};
use crate::generate::{
    self, FieldNames, Job, KeepAlive, Need, RetrievalRequest, Retrieved, Served, Server, Ticket, Truncation,
};

/// What such a route makes of a body.
pub struct Retrieval {
    pub request: RetrievalRequest,
    pub names: FieldNames,
    pub keep_alive: Option<KeepAlive>,
    pub reply: MakeReply,
}

/// Makes the reply's JSON.
pub type MakeReply = Box<dyn FnOnce(Retrieved) -> String + Send>;

impl Work for Retrieval {
    type Output = Promise;

    fn check(&self, server: &Server) -> Result<()> {
        generate::check_retrieval_limits(server, &self.request.job)
            .map_err(|error| ApiError::from_core(error, &self.names))
    }

    fn need(&self) -> Need {
        Need { task: Some(self.request.job.task()), keep_alive: self.keep_alive }
    }

    fn run(self, server: &Server, model: &Served, ticket: Ticket) -> Result<Promise> {
        let Self { request, names, reply, keep_alive: _ } = self;
        let pending = generate::retrieve(server, model, ticket, request);
        let mut pending = pending.map_err(|error| ApiError::from_core(error, &names))?;
        let ignored = pending.ignored.iter().map(|field| names.path(field)).collect();
        Ok(Promise::new(ignored, async move {
            let retrieved = pending.results().await.map_err(|error| ApiError::from_core(error, &names))?;
            Ok(move || {
                // The reply's memory is counted until it is written.
                let _counted = pending;
                reply(retrieved)
            })
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct RetrievalFields {
    /// For an input that is too long: true or "END" cuts its end, "START" its start, and false refuses it, which is the default except on /api/embed.
    #[schemars(extend("type" = ["boolean", "string", "null"]))]
    truncate: Option<Value>,
    /// Another name of truncate.
    #[schemars(extend("type" = ["boolean", "string", "null"]))]
    truncation: Option<Value>,
    /// Cuts each input to this many tokens; -1 is the model's limit.
    truncate_prompt_tokens: Option<i64>,
    /// The side that is cut off: "right", the default, or "left".
    truncation_side: Option<String>,
    /// Another name of truncation_side.
    truncation_direction: Option<String>,
    /// Lower goes first; 0 by default.
    priority: Option<i64>,
    /// Becomes the reply's id. The header X-Request-Id wins.
    request_id: Option<String>,
    /// Has no effect.
    #[serde(rename = "user")]
    _user: Option<String>,
}

/// What becomes of an input that is too long, if the request does not say.
#[derive(PartialEq)]
pub enum Overlong {
    Refused,
    Cut,
}

/// Reads the shared fields.
pub(super) fn request(
    body: &mut Body,
    id_prefix: &str,
    job: Job,
    overlong: Overlong,
) -> Result<RetrievalRequest> {
    let RetrievalFields {
        truncate,
        truncation,
        truncate_prompt_tokens,
        truncation_side,
        truncation_direction,
        priority,
        request_id,
        _user,
    } = body.read()?;
    let mut wishes = Wishes::default();
    for (name, value) in [("truncate", truncate), ("truncation", truncation)] {
        let Some(value) = value else { continue };
        let word = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        let expected = r#"must be true, false, "START", "END" or "NONE""#;
        require!(["true", "false", "start", "end", "none"].contains(&&*word), name, "{expected}");
        agree(&mut wishes.cuts, name, !["false", "none"].contains(&&*word))?;
        if ["start", "end"].contains(&&*word) {
            agree(&mut wishes.keeps_end, name, word == "start")?;
        }
    }
    if let Some(count) = truncate_prompt_tokens {
        require!(count == -1 || count > 0, "truncate_prompt_tokens", "must be at least 1, or -1");
        agree(&mut wishes.cuts, "truncate_prompt_tokens", true)?;
    }
    let cuts = wishes.cuts.map_or(overlong == Overlong::Cut, |(_, cuts)| cuts);
    for (name, side) in [("truncation_side", truncation_side), ("truncation_direction", truncation_direction)]
    {
        let Some(side) = side.map(|side| side.to_lowercase()) else { continue };
        require!(side == "left" || side == "right", name, r#"must be "left" or "right""#);
        agree(&mut wishes.keeps_end, name, side == "left")?;
        if !cuts {
            body.ignore(name);
        }
    }
    let truncation = cuts.then(|| Truncation {
        tokens: truncate_prompt_tokens.and_then(|count| count.try_into().ok()),
        keeps_end: wishes.keeps_end.is_some_and(|(_, keeps_end)| keeps_end),
    });
    let id = format!("{id_prefix}{}", fields::id(body, request_id)?);
    Ok(RetrievalRequest { id, job, truncation, priority: priority.unwrap_or(0) })
}

/// What a request has said about truncation, each with the field that said it first.
#[derive(Default)]
struct Wishes {
    cuts: Option<(&'static str, bool)>,
    keeps_end: Option<(&'static str, bool)>,
}

fn agree(wish: &mut Option<(&'static str, bool)>, name: &'static str, value: bool) -> Result<()> {
    let &mut (first, known) = wish.get_or_insert((name, value));
    require!(known == value, name, "contradicts `{first}`");
    Ok(())
}
