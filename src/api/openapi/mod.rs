//! `GET /openapi.json`. Requests are described by the structs that read them, and the rest by `outline.json`.

use std::sync::LazyLock;

use axum::Json;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::chat::ChatFields;
use super::completions::{CompletionFields, PromptFields};
use super::constraints::ConstraintFields;
use super::fields::{DeliveryFields, GenerationFields, ModelField, SamplingFields};
use super::messages::ConversationFields;
use super::responses::{self, ResponseFields};
use super::tools::ToolFields;
use super::transfer::TransferFields;
use super::utility::{DetokenizeFields, TokenizeFields};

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
    let mut generator = settings.into_generator();
    let mut describe = |own: &[Group], shared: &[Group]| merged(&mut generator, [shared, own].concat());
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

    let mut document: Value = serde_json::from_str(include_str!("outline.json")).expect("a test reads it");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let requests = requests.map(|(name, properties, required)| {
        (name.to_owned(), json!({"type": "object", "required": required, "properties": properties}))
    });
    for (name, schema) in requests.into_iter().chain(generator.take_definitions(true)) {
        document["components"]["schemas"][name] = schema;
    }
    document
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
