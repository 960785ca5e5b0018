//! Reads a request for a response.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::events::ResponseWriter;
use super::input::{self, Messages};
use super::output::Settings;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::openai::constraints::Format;
use crate::dialects::openai::conversation;
use crate::dialects::openai::fields::{self, Route};
use crate::dialects::openai::tool_choice::{self, Members};
use crate::dialects::route::Translation;
use crate::generate::{Chat, FieldNames, Function, Input};

#[derive(Deserialize, JsonSchema)]
pub struct ResponseFields {
    /// A user's message, or a list of messages, function_call, function_call_output and reasoning items.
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
    /// Functions that the model may call, each `{"type": "function", "name", "description", "parameters"}`.
    tools: Option<Vec<Map<String, Value>>>,
    /// `none`, `auto`, `required`, `{"type": "function", "name"}` or `{"type": "allowed_tools", "mode", "tools"}`.
    tool_choice: Option<Value>,
    /// Whether a reply may hold several calls. True by default.
    parallel_tool_calls: Option<bool>,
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

const STATELESS: &str = "this server stores nothing; send the whole conversation in `input`";
const CHAT_ONLY: &str = "use /v1/chat/completions";

/// Fields that this route cannot honour, each with the value, if any, at which it asks for nothing.
pub const REFUSED: [(&str, &str, &str); 12] = [
    ("previous_response_id", "", STATELESS),
    ("conversation", "", STATELESS),
    ("prompt", "", STATELESS),
    ("background", "false", STATELESS),
    ("truncation", r#""disabled""#, "use `truncate_prompt_tokens`"),
    ("n", "1", CHAT_ONLY),
    ("use_beam_search", "false", CHAT_ONLY),
    ("logprobs", "false", CHAT_ONLY),
    ("top_logprobs", "0", CHAT_ONLY),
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

    let Messages { messages, places, images, .. } = input::read(instructions.as_deref(), input, body.limits)?;
    let functions = tools.iter().enumerate().map(|(index, tool)| {
        function(tool).map_err(|problem| ApiError::invalid(&format!("tools[{index}]"), problem))
    });
    let parallel_tool_calls = parallel_tool_calls.unwrap_or(true);
    let mut chat = Chat {
        functions: functions.collect::<Result<_>>()?,
        parallel_calls: parallel_tool_calls,
        ..conversation::chat(body, messages, images, reasoning.effort)?
    };
    tool_choice::read(&tool_choice, Members::BesideType, &mut chat)?;
    let route = Route {
        id_prefix: "resp_",
        input: Input::Chat(chat),
        names: FieldNames { places, ..FieldNames::new("input") },
        max_tokens: max_output_tokens.map(|count| ("max_output_tokens", count)),
        format: text.format.map(|members| Format { field: "text", members, schema_path: &["schema"] }),
    };
    let (mut request, names) = fields::read(body, route)?;
    let is_streamed = stream == Some(true);
    request.is_streamed = is_streamed;
    let metadata = metadata.unwrap_or_default();
    let settings =
        Settings { instructions, max_output_tokens, tools, tool_choice, parallel_tool_calls, metadata };
    let writer = Box::new(move |header| ResponseWriter::boxed(header, settings.clone(), is_streamed));
    Ok(Translation { request, names, writer })
}

fn refuse_unsupported(body: &mut Body) -> Result<()> {
    for (name, harmless, remedy) in REFUSED {
        let is_harmless =
            |value: Value| serde_json::from_str::<Value>(harmless).is_ok_and(|known| known == value);
        require!(body.take(name).is_none_or(is_harmless), name, "is not supported on this route: {remedy}");
    }
    for (in_chat, here) in RENAMED {
        require!(!body.has(in_chat), in_chat, "belongs to /v1/chat/completions; here it is in `{here}`");
    }
    if body.take("stream_options").is_some() {
        body.ignore("stream_options");
    }
    Ok(())
}

fn function(tool: &Map<String, Value>) -> Result<Function, String> {
    let kind = tool.get("type").unwrap_or(&Value::Null);
    if kind != "function" {
        return Err(format!("the type {kind} is not supported; only \"function\" is"));
    } else if !tool.contains_key("name") {
        return Err("on this route a tool has its `name` beside its `type`".to_owned());
    }
    let members = tool.clone().into_iter().filter(|(key, value)| key != "type" && !value.is_null());
    Function::new(members.collect()).map_err(|error| error.to_string())
}
