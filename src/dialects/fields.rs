//! The fields that every generating route takes, in any dialect.
//!
//! Here and in the other field structs, a comment is the field's description in `/openapi.json`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::body::Body;
use super::constraints::{self, Format};
use super::error::{Result, require};
use super::withdrawn::WithdrawnField;
use crate::generate::{FieldNames, Input, Offer, OutputControls, Request, Transfer};

/// Every chunk of a stream repeats the id.
const MAX_ID_BYTES: usize = 2048;

#[derive(Deserialize, JsonSchema)]
pub struct ModelField {
    /// A name from /v1/models, of which the first is the default. Another name is a 404.
    pub model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AliasFields {
    /// Another name of max_tokens.
    max_new_tokens: Option<i64>,
    /// Another name of min_tokens.
    min_new_tokens: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct QueueFields {
    /// Lower is admitted first and preempted last; 0 by default.
    priority: Option<i64>,
    /// Becomes the reply's id. The header X-Request-Id wins.
    request_id: Option<String>,
    /// Cached prefixes are shared only between requests with equal salts.
    cache_salt: Option<String>,
    /// Set by a router that splits prefill from decode.
    kv_transfer_params: Option<Map<String, Value>>,
}

/// A count, with the name that it was given under.
type Count = Option<(&'static str, i64)>;

/// What a route has made of its own fields.
pub struct Route {
    pub id_prefix: &'static str,
    pub input: Input,
    pub names: FieldNames,
    /// The route's own limit, which overrides `max_tokens`.
    pub max_tokens: Count,
    pub format: Option<Format>,
}

pub fn read(body: &mut Body, route: Route) -> Result<(Request, FieldNames)> {
    // No `..` in these: a field that is declared and not used must not compile quietly.
    let Route { id_prefix, input, mut names, max_tokens: own_limit, format } = route;
    let (mut output, aliases): (OutputControls, AliasFields) = (body.read()?, body.read()?);
    let QueueFields { priority, request_id, cache_salt, kv_transfer_params } = body.read()?;
    let (sampling, WithdrawnField { return_withdrawn }) = (body.read()?, body.read()?);
    let id = id(body, request_id)?;
    require!(
        !body.has("chat_template"),
        "chat_template",
        "is not supported: clients may not send templates; start the server with --chat-template"
    );

    let transfer = kv_transfer_params.map(transfer);
    let [most, least] = lengths(&output, aliases, transfer.as_ref().is_some_and(|part| part.is_prefill))?;
    if let Some((name, count)) = own_limit.or(most) {
        (names.max_tokens, output.max_tokens) = (name, Some(count));
    }
    if let Some((name, count)) = least {
        (names.min_tokens, output.min_tokens) = (name, Some(count));
    }
    let constraints = constraints::read(body, format)?;
    let (constraint_name, constraint) = constraints.constraint.unzip();
    names.constraint = constraint_name.unwrap_or(names.constraint);
    let request = Request {
        sampling,
        output,
        constraint,
        finish_in_budget: constraints.finish_in_budget,
        reports_withdrawn: return_withdrawn == Some(true),
        priority: priority.unwrap_or(0),
        cache_salt,
        transfer,
        ..Request::new(format!("{id_prefix}{id}"), input)
    };
    Ok((request, names))
}

/// From the header, or else from the request's own field, or else at random.
pub fn id(body: &mut Body, request_id: Option<String>) -> Result<String> {
    let id = body.ids.given.take().or(request_id).unwrap_or_else(|| body.ids.random.clone());
    let len = id.len();
    require!(len <= MAX_ID_BYTES, "request_id", "has {len} bytes, and the limit is {MAX_ID_BYTES}");
    Ok(id)
}

/// Any object is accepted: a request must not fail because its transfer cannot happen.
fn transfer(params: Map<String, Value>) -> Transfer {
    let [is_prefill, is_decode] =
        ["do_remote_decode", "do_remote_prefill"].map(|name| params.get(name) == Some(&Value::Bool(true)));
    Transfer { is_prefill, is_decode, offer: Offer::deserialize(&params).ok() }
}

/// The most and the least tokens to write.
fn lengths(output: &OutputControls, aliases: AliasFields, is_prefill: bool) -> Result<[Count; 2]> {
    let AliasFields { mut max_new_tokens, mut min_new_tokens } = aliases;
    let (max_tokens, mut min_tokens) = (output.max_tokens, output.min_tokens);
    if is_prefill {
        // A router sets `max_tokens` to 1, and leaves the fields that it does not know.
        max_new_tokens = max_new_tokens.filter(|_| max_tokens.is_none());
        min_new_tokens = min_new_tokens.filter(|_| min_tokens.is_none()).map(|least| least.min(1));
        min_tokens = min_tokens.map(|least| least.min(1));
    }
    Ok([
        either(("max_tokens", max_tokens), ("max_new_tokens", max_new_tokens))?,
        either(("min_tokens", min_tokens), ("min_new_tokens", min_new_tokens))?,
    ])
}

/// A field with two names, under the one that was used.
fn either(field: (&'static str, Option<i64>), alias: (&'static str, Option<i64>)) -> Result<Count> {
    let agrees = field.1.zip(alias.1).is_none_or(|(a, b)| a == b);
    require!(agrees, alias.0, "differs from `{}`, of which it is another name", field.0);
    Ok([field, alias].into_iter().find_map(|(name, value)| Some((name, value?))))
}
