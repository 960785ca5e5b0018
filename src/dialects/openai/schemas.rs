//! The JSON Schemas of requests and replies. They come from the types that read and write them.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use super::chat::{ChatFields, ChatOutput, ToolFields};
use super::completions::{CompletionFields, CompletionOutput, PromptFields};
use super::delivery::{ReportFields, StreamFields};
use super::embeddings::EmbeddingFields;
use super::envelope::Envelope;
use super::fields::FormatField;
use super::messages::MessageFields;
use super::rerank::RerankFields;
use super::responses::{self, ResponseFields};
use super::tokens::{DetokenizeFields, TokenizeFields};
use crate::dialects::conversation::TemplateFields;
use crate::dialects::retrieving::RetrievalFields;
use crate::dialects::schemas::{GENERATING, Group, MODEL, fields, merged, request};
use crate::generate::{OutputControls, SamplingControls};

pub type ChatReply = Envelope<ChatOutput>;
pub type CompletionReply = Envelope<CompletionOutput>;

/// What completions and chats have, and responses do not.
const CHOICES: &[Group] = &[fields::<ReportFields>, fields::<FormatField>, fields::<StreamFields>];
const RETRIEVING: &[Group] = &[fields::<RetrievalFields>];
const MESSAGES: &[Group] = &[fields::<MessageFields>, fields::<TemplateFields>];

/// The schema of each decoding control, complete in itself.
pub fn controls() -> Map<String, Value> {
    let mut generator =
        SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    merged(&mut generator, &[&[fields::<SamplingControls>, fields::<OutputControls>, fields::<ReportFields>]])
}

/// The schema of each route's body, by name.
pub fn requests(generator: &mut SchemaGenerator) -> Map<String, Value> {
    let completion =
        merged(generator, &[GENERATING, CHOICES, &[fields::<PromptFields>, fields::<CompletionFields>]]);
    let chat =
        merged(generator, &[GENERATING, CHOICES, MESSAGES, &[fields::<ToolFields>, fields::<ChatFields>]]);
    let mut response =
        merged(generator, &[GENERATING, &[fields::<TemplateFields>, fields::<ResponseFields>]]);
    response.retain(|name, _| responses::REFUSED.iter().all(|(refused, ..)| name != refused));
    let requests = [
        ("CompletionRequest", completion, &[][..]),
        ("ChatRequest", chat, &["messages"]),
        ("ResponseRequest", response, &["input"]),
        (
            "EmbeddingRequest",
            merged(generator, &[MODEL, &[fields::<EmbeddingFields>], RETRIEVING]),
            &["input"],
        ),
        (
            "RerankRequest",
            merged(generator, &[MODEL, &[fields::<RerankFields>], RETRIEVING]),
            &["query", "documents"],
        ),
        ("TokenizeRequest", merged(generator, &[MODEL, MESSAGES, &[fields::<TokenizeFields>]]), &[]),
        ("DetokenizeRequest", merged(generator, &[MODEL, &[fields::<DetokenizeFields>]]), &["tokens"]),
    ];
    requests.into_iter().map(|(name, properties, required)| request(name, properties, required)).collect()
}
