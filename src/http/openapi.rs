//! `GET /openapi.json`. Its schemas come from the types that read requests and write replies.

use std::sync::LazyLock;

use axum::Json;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::framing::LINES_TYPE;
use crate::dialects::ollama::models::{List, Offered, Running};
use crate::dialects::openai::embeddings::EmbeddingList;
use crate::dialects::openai::models::{Model, ModelList};
use crate::dialects::openai::rerank::Ranking;
use crate::dialects::openai::schemas::{ChatReply, CompletionReply, requests};
use crate::dialects::openai::tokens::{Text, Tokens};
use crate::dialects::openai::{ErrorBody, responses};
use crate::dialects::{anthropic, ollama, systemone};

const ABOUT: &str = "An OpenAI-compatible inference server. In a request, null means absent. \
    Unknown fields are named in the reply's x-sconce-ignored header.";

pub async fn document() -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(generate);
    Json(&DOCUMENT)
}

/// The reply of `GET /version`.
#[derive(Serialize, JsonSchema)]
pub struct Version {
    version: &'static str,
}

impl Version {
    pub const CURRENT: Self = Self { version: env!("CARGO_PKG_VERSION") };
}

fn generate() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    // An optional field may be left out of a request, but in a reply it is there and null.
    let (mut reading, mut writing) =
        (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let (mut schemas, mut paths) = (requests(&mut reading), paths(&mut writing));
    ollama_paths(&mut writing).into_iter().for_each(|(path, operations)| paths[path] = of_ollama(operations));
    schemas.extend(anthropic::requests(&mut reading));
    schemas.extend(ollama::requests(&mut reading));
    schemas.extend(systemone::requests(&mut reading));
    let error = |content| json!({"description": "A refusal or a failure", "content": content});
    let errors = json!({
        "Error": error(content::<ErrorBody>(&mut writing)),
        "AnthropicError": error(content::<anthropic::ErrorBody>(&mut writing)),
        "OllamaError": error(content::<ollama::ErrorBody>(&mut writing)),
    });
    for (name, schema) in [reading, writing].into_iter().flat_map(|mut side| side.take_definitions(true)) {
        assert!(schemas.insert(name, schema).is_none(), "a request's type and a reply's have one name");
    }
    let key = json!({"type": "http", "scheme": "bearer", "description": "Needed if the server was started with --api-key"});
    let key_header =
        json!({"type": "apiKey", "in": "header", "name": "x-api-key", "description": "The same key"});
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Sconce", "description": ABOUT, "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "security": [{}, {"key": []}, {"keyHeader": []}],
        "paths": paths,
        "components": {"securitySchemes": {"key": key, "keyHeader": key_header}, "responses": errors, "schemas": schemas},
    })
}

#[rustfmt::skip]
fn paths(types: &mut SchemaGenerator) -> Value {
    let chat = streamable::<ChatReply, ChatReply>(types);
    let completion = streamable::<CompletionReply, CompletionReply>(types);
    let response = streamable::<responses::Response, responses::Event>(types);
    let message = streamable::<anthropic::Message, anthropic::Event>(types);
    let count = content::<anthropic::TokenCount>(types);
    let mut model = get("getModel", "Describe the served model", content::<Model>(types));
    model["get"]["parameters"] = json!([{"name": "model", "in": "path", "required": true, "schema": {"type": "string"}}]);
    json!({
        "/v1/chat/completions": post("chat", "Answer a conversation", "ChatRequest", chat),
        "/v1/completions": post("complete", "Continue a text", "CompletionRequest", completion.clone()),
        "/completions": post("completeWithLogprobs", "Continue a text, with logprobs by default", "CompletionRequest", completion),
        "/v1/responses": post("respond", "Answer a conversation, in the shape of the Responses API", "ResponseRequest", response),
        "/v1/messages": of_anthropic(post("message", "Answer a conversation, in the shape of Anthropic's Messages API", "MessagesRequest", message)),
        "/v1/messages/count_tokens": of_anthropic(post("countTokens", "Count the tokens of such a conversation's prompt", "CountTokensRequest", count)),
        "/v1/embeddings": post("embed", "Turn texts into vectors", "EmbeddingRequest", content::<EmbeddingList>(types)),
        "/v1/rerank": post("rerank", "Order documents by their relevance to a query", "RerankRequest", content::<Ranking>(types)),
        "/v2/rerank": post("rerankAsCohere", "The same, where Cohere's clients ask", "RerankRequest", content::<Ranking>(types)),
        "/rerank": post("rerankAtRoot", "The same, without a version", "RerankRequest", content::<Ranking>(types)),
        "/v1/systemone": post("decide", "Answer closed questions about a state, with probabilities", "DecisionRequest", content::<systemone::Decisions>(types)),
        "/v1/models": get("listModels", "List the served model under each of its names", content::<ModelList>(types)),
        "/v1/models/{model}": model,
        "/tokenize": post("tokenize", "Turn a text or a conversation into token ids", "TokenizeRequest", content::<Tokens>(types)),
        "/detokenize": post("detokenize", "Turn token ids into text", "DetokenizeRequest", content::<Text>(types)),
        "/health": keyless(get("health", "200 while the server can take requests", json!({}))),
        "/version": keyless(get("version", "The server's version", content::<Version>(types))),
        "/metrics": keyless(get("metrics", "Prometheus metrics", json!({"text/plain": {"schema": {"type": "string"}}}))),
    })
}

#[rustfmt::skip]
fn ollama_paths(types: &mut SchemaGenerator) -> Vec<(&'static str, Value)> {
    vec![
        ("/api/chat", post("ollamaChat", "Answer a conversation, in Ollama's shape", "OllamaChatRequest", lines::<ollama::chat::Reply>(types))),
        ("/api/generate", post("ollamaGenerate", "Answer or continue a prompt, in Ollama's shape", "OllamaGenerateRequest", lines::<ollama::generate::Reply>(types))),
        ("/api/embed", post("ollamaEmbed", "Turn texts into vectors, in Ollama's shape", "OllamaEmbedRequest", content::<ollama::embed::Vectors>(types))),
        ("/api/embeddings", post("ollamaEmbeddings", "Turn one text into a vector, in Ollama's older shape", "OllamaEmbeddingsRequest", content::<ollama::embed::Vector>(types))),
        ("/api/tags", get("ollamaTags", "List every model under each of its names", content::<List<Offered>>(types))),
        ("/api/ps", get("ollamaPs", "List the models that are loaded", content::<List<Running>>(types))),
        ("/api/show", post("ollamaShow", "Describe a model, without loading it", "OllamaShowRequest", content::<ollama::show::Shown>(types))),
        ("/api/pull", post("ollamaPull", "Download a model, if the server has --allow-pull", "OllamaPullRequest", lines::<ollama::pull::Status>(types))),
        ("/api/version", keyless(get("ollamaVersion", "The release of Ollama whose API is served", content::<ollama::models::Version>(types)))),
    ]
}

fn get(id: &str, summary: &str, reply: Value) -> Value {
    json!({"get": operation(id, summary, reply)})
}

fn post(id: &str, summary: &str, request: &str, reply: Value) -> Value {
    let (mut operation, schema) =
        (operation(id, summary, reply), Schema::new_ref(format!("#/components/schemas/{request}")));
    operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
    json!({"post": operation})
}

fn of_anthropic(mut path: Value) -> Value {
    path["post"]["responses"]["default"]["$ref"] = "#/components/responses/AnthropicError".into();
    path
}

fn of_ollama(mut path: Value) -> Value {
    let method = if path["get"].is_null() { "post" } else { "get" };
    path[method]["responses"]["default"]["$ref"] = "#/components/responses/OllamaError".into();
    path
}

fn keyless(mut path: Value) -> Value {
    path["get"]["security"] = json!([]);
    path
}

fn operation(id: &str, summary: &str, reply: Value) -> Value {
    let (reply, error) = (
        json!({"description": "The reply", "content": reply}),
        json!({"$ref": "#/components/responses/Error"}),
    );
    json!({"operationId": id, "summary": summary, "responses": {"200": reply, "default": error}})
}

fn content<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": types.subschema_for::<T>()}})
}

fn streamable<Whole: JsonSchema, Event: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    let mut content = content::<Whole>(types);
    content["text/event-stream"] = json!({"schema": types.subschema_for::<Event>()});
    content
}

/// One object, or a stream of them.
fn lines<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    let mut content = content::<T>(types);
    content[LINES_TYPE] = content["application/json"].clone();
    content
}
