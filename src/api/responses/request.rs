//! Rewrites a request for a response as the chat request that means the same.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::input;
use super::output::Settings;
use crate::api::body::Body;
use crate::api::error::{ApiError, Result, require};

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
    /// `none`, `auto`, `required` or `{"type": "function", "name"}`.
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
    /// Handed to the chat template as `reasoning_effort`.
    effort: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Each field of a chat request that is filled here, and the field that it is filled from.
pub const RENAMED: [(&str, &str); 4] = [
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

pub struct Asked {
    pub is_streamed: bool,
    pub settings: Settings,
}

pub fn rewrite(body: &mut Body) -> Result<Asked> {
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
    let input = input.ok_or_else(|| ApiError::invalid("input", "is required"))?;

    body.set("messages", input::messages(instructions.as_deref(), input)?);
    body.set("max_completion_tokens", max_output_tokens);
    body.set("response_format", text.format.map(response_format).transpose()?);
    body.set("reasoning_effort", reasoning.effort);
    body.set("tools", tools.iter().map(chat_tool).collect::<Result<Value>>()?);
    body.set("tool_choice", chat_tool_choice(&tool_choice)?);
    body.set("parallel_tool_calls", parallel_tool_calls);
    // A whole response is its events collected. The running usage tells how long the reasoning was.
    body.set("stream", true);
    body.set("stream_options", json!({"include_usage": true, "continuous_usage_stats": true}));
    let settings = Settings {
        instructions,
        max_output_tokens,
        tools,
        tool_choice,
        parallel_tool_calls: parallel_tool_calls.unwrap_or(true),
        metadata: metadata.unwrap_or_default(),
    };
    Ok(Asked { is_streamed: stream == Some(true), settings })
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

fn response_format(format: Map<String, Value>) -> Result<Value> {
    if format.get("type").is_none_or(|kind| kind != "json_schema") {
        return Ok(format.into());
    }
    let has_schema = format.get("schema").is_some_and(|schema| !schema.is_null());
    require!(has_schema, "text", "a `format` of type json_schema needs `schema`");
    Ok(json!({"type": "json_schema", "json_schema": format}))
}

fn chat_tool(tool: &Map<String, Value>) -> Result<Value> {
    let kind = tool.get("type").unwrap_or(&Value::Null);
    require!(kind == "function", "tools", "the type {kind} is not supported; only \"function\" is");
    require!(tool.contains_key("name"), "tools", "on this route a tool has its `name` beside its `type`");
    let function = tool.clone().into_iter().filter(|(key, value)| key != "type" && !value.is_null());
    Ok(json!({"type": "function", "function": function.collect::<Value>()}))
}

fn chat_tool_choice(choice: &Value) -> Result<Value> {
    match (choice.as_str(), choice["name"].as_str()) {
        (Some("none" | "auto" | "required"), _) => Ok(choice.clone()),
        (_, Some(name)) if choice["type"] == "function" => {
            Ok(json!({"type": "function", "function": {"name": name}}))
        }
        _ => Err(ApiError::invalid(
            "tool_choice",
            r#"must be none, auto, required or {"type": "function", "name": …}"#,
        )),
    }
}
