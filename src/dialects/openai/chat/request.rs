//! Reads a chat request.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::reply::writer;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::fields::Route;
use crate::dialects::openai::fields::{self, response_format};
use crate::dialects::openai::{delivery, messages};
use crate::dialects::route::Translation;
use crate::dialects::tool_choice::{self, Members};
use crate::generate::{Chat, FieldNames, Function, Input};

pub const ID_PREFIX: &str = "chatcmpl-";

#[derive(Deserialize, JsonSchema)]
pub struct ChatFields {
    /// Overrides max_tokens. With neither, a reply may run to the end of the context.
    max_completion_tokens: Option<i64>,
    /// Reports each token's logprob.
    logprobs: Option<bool>,
    /// With logprobs, reports this many of the likeliest tokens at each position.
    top_logprobs: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ToolFields {
    /// Functions that the model may call: {"type": "function", "function": {"name", "description", "parameters"}}.
    tools: Option<Vec<Value>>,
    /// One of none, auto and required; the function to call: {"type": "function", "function": {"name"}}; or
    /// those that may be called: {"type": "allowed_tools", "allowed_tools": {"mode", "tools"}}.
    tool_choice: Option<Value>,
    /// Whether a reply may hold several calls; true by default.
    parallel_tool_calls: Option<bool>,
}

pub fn read(body: &mut Body) -> Result<Translation> {
    let ChatFields { max_completion_tokens, logprobs, top_logprobs } = body.read()?;
    let (has_logprobs, alternatives) = (logprobs == Some(true), top_logprobs.unwrap_or(0));
    require!(has_logprobs || alternatives == 0, "top_logprobs", "needs `logprobs`");
    let ToolFields { tools, tool_choice, parallel_tool_calls } = body.read()?;
    let functions = tools.into_iter().flatten().enumerate().map(|(index, tool)| {
        function(tool).map_err(|problem| ApiError::invalid(&format!("tools[{index}]"), problem))
    });
    let mut chat = Chat {
        functions: functions.collect::<Result<_>>()?,
        parallel_calls: parallel_tool_calls.unwrap_or(true),
        ..messages::read(body)?
    };
    tool_choice::read(&tool_choice.unwrap_or("auto".into()), Members::Nested, &mut chat)?;
    let route = Route {
        id_prefix: ID_PREFIX,
        input: Input::Chat(chat),
        names: FieldNames { logprobs: "top_logprobs", ..FieldNames::new("messages") },
        max_tokens: max_completion_tokens.map(|count| ("max_completion_tokens", count)),
        format: response_format(body)?,
    };
    let (mut request, names) = fields::read(body, route)?;
    request.logprobs = has_logprobs.then_some(alternatives);
    let delivery = delivery::read(body, &mut request)?;
    Ok(Translation { request, names, writer: Box::new(move |header| writer(header, delivery)) })
}

fn function(tool: Value) -> Result<Function, String> {
    const SHAPE: &str = r#"a tool must be {"type": "function", "function": {…}}"#;
    let Value::Object(mut tool) = tool else { return Err(SHAPE.to_owned()) };
    match (tool.shift_remove("type"), tool.shift_remove("function")) {
        (Some(kind), Some(Value::Object(members))) if kind == "function" => {
            Ok(Function::new(members).map_err(|error| error.to_string())?.beside(tool))
        }
        _ => Err(SHAPE.to_owned()),
    }
}
