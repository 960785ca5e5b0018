//! `POST /v1/embeddings`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dialects::body::Body;
use crate::dialects::error::Result;
use crate::dialects::retrieving::{self, Overlong, Retrieval};
use crate::dialects::route::to_json;
use crate::generate::{Embed, FieldNames, Job, Passage, Purpose, Retrieved};
use crate::json::OneOrMany;

/// Other servers' fields that would change the numbers' meaning.
const REFUSED: [(&str, &str, &str); 3] = [
    ("output_dtype", r#""float""#, "vectors are 32-bit floats"),
    ("embed_dtype", r#""float32""#, "vectors are 32-bit floats"),
    ("late_chunking", "false", "each input is read alone"),
];

#[derive(Deserialize, JsonSchema)]
pub struct EmbeddingFields {
    /// A text or token ids, or a list of either. Ids get no prompt and no special tokens.
    #[schemars(with = "Option<Value>", extend("type" = ["string", "array", "null"]))]
    input: Option<InputField>,
    /// Lists of numbers, the default, or base64 of little-endian 32-bit floats.
    encoding_format: Option<EncodingFormat>,
    /// Keeps this many leading numbers of each vector, before it is normalised.
    dimensions: Option<i64>,
    /// Whether each vector gets a length of 1. By default the model's files say.
    normalize: Option<bool>,
    /// One of the model's prompts, to put before each text.
    prompt_name: Option<String>,
    /// Uses the model's prompt for a query or for a document, if it has one.
    input_type: Option<InputType>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, a list of strings, a list of token ids or a list of such lists"
)]
enum InputField {
    Texts(OneOrMany<String>),
    Tokens(OneOrMany<Vec<i64>>),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum EncodingFormat {
    Float,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum InputType {
    Query,
    SearchQuery,
    Document,
    SearchDocument,
    Passage,
}

#[derive(Serialize, JsonSchema)]
pub struct EmbeddingList {
    id: String,
    #[schemars(extend("const" = "list"))]
    object: &'static str,
    model: String,
    data: Vec<Embedding>,
    usage: InputUsage,
    system_fingerprint: String,
}

#[derive(Serialize, JsonSchema)]
struct Embedding {
    #[schemars(extend("const" = "embedding"))]
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Vector {
    Numbers(Vec<f32>),
    Base64(String),
}

#[derive(Serialize, JsonSchema)]
pub struct InputUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl InputUsage {
    pub(super) fn of(tokens: usize) -> Self {
        Self { prompt_tokens: tokens, total_tokens: tokens }
    }
}

pub fn read(body: &mut Body) -> Result<Retrieval> {
    let EmbeddingFields { input, encoding_format, dimensions, normalize, prompt_name, input_type } =
        body.read()?;
    body.refuse(&REFUSED)?;
    let inputs = match input {
        None => Vec::new(),
        Some(InputField::Texts(texts)) => {
            OneOrMany::list(Some(texts)).into_iter().map(Passage::Text).collect()
        }
        Some(InputField::Tokens(ids)) => {
            OneOrMany::list(Some(ids)).into_iter().map(Passage::Tokens).collect()
        }
    };
    let purpose = input_type.map(|kind| match kind {
        InputType::Query | InputType::SearchQuery => Purpose::Query,
        InputType::Document | InputType::SearchDocument | InputType::Passage => Purpose::Document,
    });
    let job = Job::Embed(Embed { inputs, prompt_name, purpose, dimensions, normalize });
    let request = retrieving::request(body, "embd-", job, Overlong::Refused)?;
    let (id, format) = (request.id.clone(), encoding_format.unwrap_or(EncodingFormat::Float));
    let reply = Box::new(move |retrieved| to_json(&reply(id, format, retrieved)));
    Ok(Retrieval { request, names: FieldNames::new("input"), keep_alive: None, reply })
}

fn reply(id: String, format: EncodingFormat, retrieved: Retrieved) -> EmbeddingList {
    let Retrieved { model, fingerprint, outputs, tokens, .. } = retrieved;
    let spell = |numbers: Vec<f32>| match format {
        EncodingFormat::Float => Vector::Numbers(numbers),
        EncodingFormat::Base64 => Vector::Base64(
            BASE64_STANDARD.encode(Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes))),
        ),
    };
    let data = outputs.into_iter().map(spell).enumerate();
    let data = data.map(|(index, embedding)| Embedding { object: "embedding", index, embedding }).collect();
    EmbeddingList {
        id,
        object: "list",
        model,
        data,
        usage: InputUsage::of(tokens),
        system_fingerprint: fingerprint,
    }
}
