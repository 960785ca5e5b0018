//! The content blocks of a request.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::dialects::error::{ApiError, Result};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "a content block")]
pub enum Block {
    Text {
        text: String,
    },
    Image {
        source: ImageOrigin,
        /// Our own, as in a chat.
        #[serde(default)]
        detail: Value,
    },
    Document(Document),
    SearchResult(SearchResult),
    Thinking {
        thinking: String,
        signature: Option<String>,
    },
    RedactedThinking {},
    ToolUse {
        id: String,
        name: String,
        input: Map<String, Value>,
    },
    ToolResult(ToolResult),
    ToolReference {
        tool_name: String,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an image's source")]
pub enum ImageOrigin {
    Base64 { data: String },
    Url { url: String },
}

#[derive(Deserialize)]
pub struct Document {
    source: Value,
    title: Option<String>,
    context: Option<String>,
    #[serde(default)]
    pub citations: Value,
}

#[derive(Deserialize)]
pub struct SearchResult {
    title: String,
    source: String,
    content: Value,
    #[serde(default)]
    pub citations: Value,
}

#[derive(Deserialize)]
pub struct ToolResult {
    pub tool_use_id: String,
    #[serde(default)]
    pub content: Value,
    is_error: Option<bool>,
    status: Option<String>,
}

/// The blocks of the content at `path`, each with its own path. A string is one block of text.
pub fn list(path: &str, content: Value) -> Result<Vec<(String, Block)>> {
    let blocks = match content {
        Value::Null => Vec::new(),
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        Value::Array(blocks) => blocks,
        _ => return Err(ApiError::invalid(path, "must be a string or a list of blocks")),
    };
    let read = |(index, block)| {
        let path = format!("{path}[{index}]");
        let block = serde_json::from_value(block).map_err(|error| ApiError::invalid(&path, error))?;
        Ok((path, block))
    };
    blocks.into_iter().enumerate().map(read).collect()
}

/// For content that may hold nothing else.
pub fn texts(path: &str, content: Value) -> Result<Vec<String>> {
    let text = |(path, block): (String, _)| match block {
        Block::Text { text } => Ok(text),
        _ => Err(ApiError::invalid(&path, "only a text block can go here")),
    };
    list(path, content)?.into_iter().map(text).collect()
}

impl ImageOrigin {
    pub fn url(self) -> String {
        match self {
            // The file tells its own media type.
            Self::Base64 { data } => format!("data:;base64,{data}"),
            Self::Url { url } => url,
        }
    }
}

impl Document {
    /// Its title, context and text, as lines.
    pub fn text(mut self, path: &str) -> Result<String> {
        let key = match self.source["type"].as_str() {
            Some("text") => "data",
            Some("content") => "content",
            _ => {
                return Err(ApiError::invalid(
                    path,
                    "this server reads no PDFs or files; send the document's text",
                ));
            }
        };
        let body = texts(&format!("{path}.source.{key}"), self.source[key].take())?;
        Ok(Vec::from_iter(self.title.into_iter().chain(self.context).chain(body)).join("\n"))
    }
}

impl SearchResult {
    /// Its title, source and text, as lines.
    pub fn text(self, path: &str) -> Result<String> {
        Ok([vec![self.title, self.source], texts(&format!("{path}.content"), self.content)?]
            .concat()
            .join("\n"))
    }
}

impl ToolResult {
    pub fn has_failed(&self) -> bool {
        self.is_error == Some(true) || self.status.as_deref() == Some("failed")
    }
}
