//! A response and the events of its stream, as they are sent.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::dialects::openai::logprobs::ChatLogprob;
use crate::dialects::withdrawn::Withdrawn;
use crate::generate::Offer;

/// A whole reply, or in an event the reply so far.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Response {
    pub id: String,
    #[schemars(extend("const" = "response"))]
    pub object: &'static str,
    pub created_at: i64,
    pub model: String,
    pub status: Status,
    pub error: Option<ResponseError>,
    pub incomplete_details: Option<IncompleteDetails>,
    /// "loop", if on_loop ended the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<&'static str>,
    pub usage: Option<ResponseUsage>,
    #[serde(flatten)]
    pub settings: Settings,
    /// The request's, or else the model's default.
    pub temperature: f32,
    /// The request's, or else the model's default.
    pub top_p: f32,
    /// Changes with the version, the weights, their quantization and the kernels, as seeded replies may.
    pub system_fingerprint: String,
    /// The request's, or the one that the server chose. Send it back to get this reply again.
    pub seed: i64,
    pub output: Vec<Item>,
    /// With return_withdrawn, if any text was.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<Withdrawn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_transfer_params: Option<Offer>,
}

/// What a response repeats of its request.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Settings {
    pub instructions: Option<String>,
    pub max_output_tokens: Option<i64>,
    pub tools: Vec<Map<String, Value>>,
    #[schemars(extend("type" = ["string", "object"]))]
    pub tool_choice: Value,
    pub parallel_tool_calls: bool,
    pub metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ResponseStatus")]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ResponseError {
    pub code: &'static str,
    pub message: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct IncompleteDetails {
    pub reason: &'static str,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ResponseUsage {
    pub input_tokens: usize,
    pub input_tokens_details: InputDetails,
    pub output_tokens: usize,
    pub output_tokens_details: OutputDetails,
    pub total_tokens: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct InputDetails {
    pub cached_tokens: usize,
    pub cache_write_tokens: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct OutputDetails {
    pub reasoning_tokens: usize,
}

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "ResponseItem")]
pub struct Item {
    pub id: String,
    #[serde(flatten)]
    pub content: Content,
    pub status: Status,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Content {
    Reasoning {
        summary: [(); 0],
        content: Vec<Part>,
    },
    Message {
        role: &'static str,
        content: Vec<Part>,
    },
    FunctionCall {
        arguments: String,
        #[serde(flatten)]
        call: Call,
    },
    CustomToolCall {
        input: String,
        #[serde(flatten)]
        call: Call,
    },
    ToolSearchCall {
        arguments: Map<String, Value>,
        call_id: String,
        #[schemars(extend("const" = "client"))]
        execution: &'static str,
    },
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Call {
    pub call_id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "ResponsePart")]
pub enum Part {
    ReasoningText { text: String },
    OutputText { text: String, annotations: [(); 0], logprobs: Vec<ChatLogprob> },
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResponseEvent")]
pub struct Event {
    /// Such as response.created or response.output_text.delta.
    pub r#type: String,
    pub sequence_number: usize,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Change {
    Response { response: Box<Response> },
    Item { output_index: usize, item: Item },
    Within(Within),
    Nothing {},
}

/// A change within the item that is being written.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResponseItemChange")]
pub struct Within {
    #[serde(flatten)]
    pub news: News,
    pub item_id: String,
    pub output_index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Vec<ChatLogprob>>,
    /// The function's, once its arguments are done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Part(Part),
    Delta(String),
    Text(String),
    Arguments(String),
    Input(String),
}
