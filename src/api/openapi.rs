//! `GET /openapi.json`. Its schemas come from the types that read requests and write replies.

use std::sync::LazyLock;

use axum::Json;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::chat::{ChatFields, ChatOutput};
use super::completions::{CompletionFields, CompletionOutput, PromptFields};
use super::constraints::ConstraintFields;
use super::envelope::Envelope;
use super::error::ErrorBody;
use super::fields::{DeliveryFields, GenerationFields, ModelField, SamplingFields};
use super::messages::ConversationFields;
use super::responses::{self, ResponseFields};
use super::tools::ToolFields;
use super::transfer::TransferFields;
use super::utility::{DetokenizeFields, Model, ModelList, Text, TokenizeFields, Tokens, Version};

/// Gives the schema of each field in one struct.
type Group = fn(&mut SchemaGenerator) -> Map<String, Value>;

const GENERATING: [Group; 6] = [
    fields::<ModelField>,
    fields::<SamplingFields>,
    fields::<GenerationFields>,
    fields::<ConstraintFields>,
    fields::<DeliveryFields>,
    fields::<TransferFields>,
];

const ABOUT: &str = "An OpenAI-compatible inference server. In a request, null means absent. \
    Unknown fields are named in the reply's x-sconce-ignored header.";

pub async fn document() -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(generate);
    Json(&DOCUMENT)
}

/// The schema of each control of decoding, complete in itself.
pub fn controls() -> Map<String, Value> {
    let mut generator =
        SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    merged(&mut generator, [fields::<SamplingFields>, fields::<GenerationFields>])
}

fn generate() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    // An optional field may be left out of a request, but in a reply it is there and null.
    let (mut reading, mut writing) =
        (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let (mut schemas, paths) = (requests(&mut reading), paths(&mut writing));
    let error =
        json!({"description": "A refusal or a failure", "content": content::<ErrorBody>(&mut writing)});
    for (name, schema) in [reading, writing].into_iter().flat_map(|mut side| side.take_definitions(true)) {
        assert!(schemas.insert(name, schema).is_none(), "a request's type and a reply's have one name");
    }
    let key = json!({"type": "http", "scheme": "bearer", "description": "Needed if the server was started with --api-key"});
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Sconce", "description": ABOUT, "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "security": [{}, {"key": []}],
        "paths": paths,
        "components": {"securitySchemes": {"key": key}, "responses": {"Error": error}, "schemas": schemas},
    })
}

#[rustfmt::skip]
fn paths(types: &mut SchemaGenerator) -> Value {
    let chat = streamable::<Envelope<ChatOutput>, Envelope<ChatOutput>>(types);
    let completion = streamable::<Envelope<CompletionOutput>, Envelope<CompletionOutput>>(types);
    let response = streamable::<responses::Response, responses::Event>(types);
    let mut model = get("getModel", "Describe the served model", content::<Model>(types));
    model["get"]["parameters"] = json!([{"name": "model", "in": "path", "required": true, "schema": {"type": "string"}}]);
    json!({
        "/v1/chat/completions": post("chat", "Answer a conversation", "ChatRequest", chat),
        "/v1/completions": post("complete", "Continue a text", "CompletionRequest", completion.clone()),
        "/completions": post("completeWithLogprobs", "Continue a text, with logprobs by default", "CompletionRequest", completion),
        "/v1/responses": post("respond", "Answer a conversation, in the shape of the Responses API", "ResponseRequest", response),
        "/v1/models": get("listModels", "List the served model under each of its names", content::<ModelList>(types)),
        "/v1/models/{model}": model,
        "/tokenize": post("tokenize", "Turn a text or a conversation into token ids", "TokenizeRequest", content::<Tokens>(types)),
        "/detokenize": post("detokenize", "Turn token ids into text", "DetokenizeRequest", content::<Text>(types)),
        "/health": keyless(get("health", "200 while the server can take requests", json!({}))),
        "/version": keyless(get("version", "The server's version", content::<Version>(types))),
        "/metrics": keyless(get("metrics", "Prometheus metrics", json!({"text/plain": {"schema": {"type": "string"}}}))),
    })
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

fn requests(generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut describe = |own: &[Group], shared: &[Group]| merged(generator, [shared, own].concat());
    let chat: [Group; 3] = [fields::<ConversationFields>, fields::<ToolFields>, fields::<ChatFields>];
    let mut response = describe(&[fields::<ConversationFields>, fields::<ResponseFields>], &GENERATING);
    let refused = responses::REFUSED.map(|(name, ..)| name);
    let replaced = responses::RENAMED.map(|(name, _)| name);
    for name in [&refused[..], &replaced, &["stream_options"]].concat() {
        response.shift_remove(name);
    }
    let requests = [
        (
            "CompletionRequest",
            describe(&[fields::<PromptFields>, fields::<CompletionFields>], &GENERATING),
            &[][..],
        ),
        ("ChatRequest", describe(&chat, &GENERATING), &["messages"]),
        ("ResponseRequest", response, &["input"]),
        (
            "TokenizeRequest",
            describe(&[fields::<ConversationFields>, fields::<TokenizeFields>], &GENERATING[..1]),
            &[],
        ),
        ("DetokenizeRequest", describe(&[fields::<DetokenizeFields>], &GENERATING[..1]), &["tokens"]),
    ];
    let requests = requests.map(|(name, properties, required)| {
        (name.to_owned(), json!({"type": "object", "required": required, "properties": properties}))
    });
    requests.into_iter().collect()
}

fn merged(generator: &mut SchemaGenerator, groups: impl IntoIterator<Item = Group>) -> Map<String, Value> {
    groups.into_iter().flat_map(|group| group(generator)).collect()
}

fn fields<T: JsonSchema>(generator: &mut SchemaGenerator) -> Map<String, Value> {
    match T::json_schema(generator).remove("properties") {
        Some(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}
