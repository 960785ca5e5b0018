//! A message and its events, as they are sent. Their comments go into `/openapi.json`.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::error::ErrorDetails;
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::Offer;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AnthropicMessage")]
pub struct Message {
    pub id: String,
    #[schemars(extend("const" = "message"))]
    pub r#type: &'static str,
    #[schemars(extend("const" = "assistant"))]
    pub role: &'static str,
    pub model: String,
    pub content: Vec<Block>,
    #[serde(flatten)]
    pub ending: Ending,
    pub usage: Usage,
    /// Changes with the version, the weights, their quantization and the kernels, as seeded replies may.
    pub system_fingerprint: String,
    /// The request's, or the one that the server chose. Send it back to get this reply again.
    pub seed: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_transfer_params: Option<Offer>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "AnthropicBlock")]
pub enum Block {
    Thinking {
        thinking: String,
        signature: String,
    },
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        /// As the model wrote it, or empty if it was cut short.
        #[schemars(with = "Map<String, Value>")]
        input: Box<RawValue>,
    },
}

#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Ending {
    pub stop_reason: Option<StopReason>,
    /// The request's stop sequence that ended the message, or "loop".
    pub stop_sequence: Option<String>,
    /// With return_withdrawn, if any text was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<Withdrawn>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AnthropicStopReason")]
pub enum StopReason {
    EndTurn,
    StopSequence,
    ToolUse,
    MaxTokens,
    ModelContextWindowExceeded,
}

/// The three counts of input add up to the prompt.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
#[schemars(rename = "AnthropicUsage")]
pub struct Usage {
    pub input_tokens: usize,
    pub cache_creation_input_tokens: usize,
    pub cache_read_input_tokens: usize,
    pub output_tokens: usize,
    pub output_tokens_details: OutputDetails,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct OutputDetails {
    pub thinking_tokens: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "AnthropicEvent")]
pub enum Event<'a> {
    MessageStart { message: &'a Message },
    ContentBlockStart { index: usize, content_block: Block },
    ContentBlockDelta { index: usize, delta: News<'a> },
    ContentBlockStop { index: usize },
    MessageDelta { delta: Ending, usage: Usage },
    MessageStop,
    Ping,
    Error { error: ErrorDetails },
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type")]
#[schemars(rename = "AnthropicBlockDelta")]
pub enum News<'a> {
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: &'a str },
    #[serde(rename = "signature_delta")]
    Signature { signature: &'a str },
    #[serde(rename = "text_delta")]
    Text { text: &'a str },
    #[serde(rename = "input_json_delta")]
    Input { partial_json: &'a str },
}

impl Event<'_> {
    /// The same as its `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::MessageStart { .. } => "message_start",
            Self::ContentBlockStart { .. } => "content_block_start",
            Self::ContentBlockDelta { .. } => "content_block_delta",
            Self::ContentBlockStop { .. } => "content_block_stop",
            Self::MessageDelta { .. } => "message_delta",
            Self::MessageStop => "message_stop",
            Self::Ping => "ping",
            Self::Error { .. } => "error",
        }
    }
}
