//! Reads a request for a response.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::events::ResponseWriter;
use super::input::{self, Messages};
use super::output::Settings;
use super::tools::Tools;
use crate::dialects::body::Body;
use crate::dialects::constraints::Format;
use crate::dialects::conversation;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::fields::Route;
use crate::dialects::openai::fields;
use crate::dialects::route::Translation;
use crate::dialects::tool_choice::{self, Members};
use crate::generate::{Chat, FieldNames, Input};

#[derive(Deserialize, JsonSchema)]
pub struct ResponseFields {
    /// A user's message, or a list of items: messages, reasoning, calls, their outputs and further tools.
    #[schemars(extend("type" = ["string", "array"]))]
    input: Option<Value>,
    /// A system message, which goes first.
    instructions: Option<String>,
    /// The most tokens to write, reasoning included.
    max_output_tokens: Option<i64>,
    /// The form of the text.
    text: Option<TextOptions>,
    /// How the model reasons.
    reasoning: Option<ReasoningOptions>,
    /// What the model may call: `{"type": "function", "name", "description", "parameters"}`, or the types `custom`,
    /// `namespace` and `tool_search`. Built-in tools are set aside.
    tools: Option<Vec<Map<String, Value>>>,
    /// `none`, `auto`, `required`, `{"type": "function" or "custom", "name"}` or `{"type": "allowed_tools", "mode", "tools"}`.
    tool_choice: Option<Value>,
    /// Whether a reply may hold several calls. True by default.
    parallel_tool_calls: Option<bool>,
    /// With `message.output_text.logprobs` in it, reports the logprob of each token of the text.
    include: Option<Vec<String>>,
    /// Reports those logprobs, with this many of the likeliest tokens at each position.
    top_logprobs: Option<i64>,
    /// Sends the reply as server-sent events.
    stream: Option<bool>,
    /// Returned as it is.
    metadata: Option<Map<String, Value>>,
    /// Nothing is stored, whatever this says.
    store: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct TextOptions {
    /// `{"type": "text"}`, `{"type": "json_object"}` or `{"type": "json_schema", "schema"}`.
    format: Option<Map<String, Value>>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct ReasoningOptions {
    /// How hard the model should think, where its chat template has a way to say so; `none` for not at all.
    effort: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Fields of a chat request, each with the field that takes its place here.
const RENAMED: [(&str, &str); 4] = [
    ("messages", "input"),
    ("max_completion_tokens", "max_output_tokens"),
    ("response_format", "text"),
    ("reasoning_effort", "reasoning"),
];

const LOGPROBS: &str = "message.output_text.logprobs";
const STATELESS: &str = "this server stores nothing; send the whole conversation in `input`";
const CHAT_ONLY: &str = "use /v1/chat/completions";

/// Fields that this route cannot honour, each with the value, if any, at which it asks for nothing.
pub const REFUSED: [(&str, &str, &str); 11] = [
    ("previous_response_id", "", STATELESS),
    ("conversation", "", STATELESS),
    ("prompt", "", STATELESS),
    ("background", "false", STATELESS),
    ("truncation", r#""disabled""#, "use `truncate_prompt_tokens`"),
    ("n", "1", CHAT_ONLY),
    ("use_beam_search", "false", CHAT_ONLY),
    ("logprobs", "false", "put \"message.output_text.logprobs\" in `include`"),
    ("prompt_logprobs", "", CHAT_ONLY),
    ("return_token_ids", "false", CHAT_ONLY),
    ("return_tokens_as_token_ids", "false", CHAT_ONLY),
];

pub fn read(body: &mut Body) -> Result<Translation> {
    let ResponseFields {
        input,
        instructions,
        max_output_tokens,
        text,
        reasoning,
        tools,
        tool_choice,
        parallel_tool_calls,
        include,
        top_logprobs,
        stream,
        metadata,
        store,
    } = body.read()?;
    refuse_unsupported(body)?;
    let (text, reasoning) = (text.unwrap_or_default(), reasoning.unwrap_or_default());
    body.ignore_within("text", &text.unknown);
    body.ignore_within("reasoning", &reasoning.unknown);
    if store == Some(true) {
        body.ignore("store");
    }
    let (tools, tool_choice) = (tools.unwrap_or_default(), tool_choice.unwrap_or("auto".into()));
    let (asks_logprobs, other_parts): (Vec<_>, Vec<_>) =
        include.into_iter().flatten().partition(|part| part == LOGPROBS);
    if !other_parts.is_empty() {
        body.ignore("include");
    }

    let Messages { messages, places, images, tools: later_tools, reasoning_effort, ignored, .. } =
        input::read(instructions.as_deref(), input, body.limits)?;
    let mut offered = Tools::default();
    for (index, tool) in tools.iter().enumerate() {
        offered
            .add(tool.clone())
            .map_err(|problem| ApiError::invalid(&format!("tools[{index}]"), problem))?;
    }
    offered.update(later_tools);
    let flat_choice =
        offered.flat_choice(&tool_choice).map_err(|problem| ApiError::invalid("tool_choice", problem))?;
    BTreeSet::from_iter(offered.ignored.iter().chain(&ignored))
        .into_iter()
        .for_each(|name| body.ignore(name));
    let (functions, callees) = offered.into_parts();
    let parallel_tool_calls = parallel_tool_calls.unwrap_or(true);
    let mut chat = Chat {
        functions,
        parallel_calls: parallel_tool_calls,
        ..conversation::chat(body, messages, images, reasoning_effort.or(reasoning.effort))?
    };
    tool_choice::read(&flat_choice, Members::BesideType, &mut chat)?;
    let route = Route {
        id_prefix: "resp_",
        input: Input::Chat(chat),
        names: FieldNames { places, logprobs: "top_logprobs", ..FieldNames::new("input") },
        max_tokens: max_output_tokens.map(|count| ("max_output_tokens", count)),
        format: text.format.map(|members| Format { field: "text", members, schema_path: &["schema"] }),
    };
    let (mut request, mut names) = fields::read(body, route)?;
    let alternatives = top_logprobs.filter(|&count| count != 0);
    request.logprobs = alternatives.or((!asks_logprobs.is_empty()).then_some(0));
    let asked_by = if alternatives.is_some() { "top_logprobs" } else { "include" };
    names.exceptions.push(("logprobs".into(), asked_by.to_owned()));
    let is_streamed = stream == Some(true);
    (request.is_streamed, request.repeats_scores) = (is_streamed, true);
    let metadata = metadata.unwrap_or_default();
    let settings =
        Settings { instructions, max_output_tokens, tools, tool_choice, parallel_tool_calls, metadata };
    let writer =
        Box::new(move |header| ResponseWriter::boxed(header, settings.clone(), callees.clone(), is_streamed));
    Ok(Translation { request, names, writer })
}

fn refuse_unsupported(body: &mut Body) -> Result<()> {
    body.refuse(&REFUSED)?;
    for (in_chat, here) in RENAMED {
        require!(!body.has(in_chat), in_chat, "belongs to /v1/chat/completions; here it is in `{here}`");
    }
    if body.take("stream_options").is_some() {
        body.ignore("stream_options");
    }
    Ok(())
}
