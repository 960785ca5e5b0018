//! `POST /api/embed`, and the older `POST /api/embeddings`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::options;
use super::output::nanoseconds;
use super::residence::{self, Blank, Residence};
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result};
use crate::dialects::retrieving::{self, MakeReply, Overlong, Retrieval};
use crate::dialects::route::to_json;
use crate::generate::{Embed, Field, FieldNames, Job, Passage, Retrieved};
use crate::json::OneOrMany;

/// Each route also counts the other's field, so that mixing them up is an error and not an empty reply.
const INPUTS: &[&str] = &["input", "prompt"];

pub static BLANK: Blank = Blank {
    inputs: INPUTS,
    reply: |model, _| to_json(&Vectors { model: model.to_owned(), ..Vectors::default() }),
    read: |body| Residence::read(body, &BLANK),
};

pub static BLANK_PROMPT: Blank = Blank {
    inputs: INPUTS,
    reply: |_, _| to_json(&Vector::default()),
    read: |body| Residence::read(body, &BLANK_PROMPT),
};

#[derive(Deserialize, JsonSchema)]
pub struct InputField {
    /// A text, or a list of texts.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "array", "null"]))]
    input: Option<OneOrMany<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct PromptField {
    /// The text to embed.
    prompt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct VectorFields {
    /// Keeps this many leading numbers of each vector; 0, the default, is all.
    dimensions: Option<i64>,
    /// Whether each vector gets a length of 1. By default it does on /api/embed, and not on /api/embeddings.
    normalize: Option<bool>,
    /// One of the model's prompts, to put before each text.
    prompt_name: Option<String>,
}

/// Durations are in nanoseconds.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "OllamaEmbedReply")]
pub struct Vectors {
    model: String,
    embeddings: Vec<Vec<f32>>,
    /// From the request's arrival.
    total_duration: u64,
    /// The wait for the model to load.
    load_duration: u64,
    /// The tokens that the model read.
    prompt_eval_count: usize,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "OllamaEmbeddingsReply")]
pub struct Vector {
    embedding: Vec<f32>,
}

/// What the two routes do differently.
struct Route {
    names: FieldNames,
    normalizes: bool,
    overlong: Overlong,
    reply: MakeReply,
}

pub fn read(body: &mut Body) -> Result<Retrieval> {
    let texts = OneOrMany::list(body.read::<InputField>()?.input);
    let reply = Box::new(|Retrieved { model, outputs, tokens, timing, .. }| {
        to_json(&Vectors {
            model,
            embeddings: outputs,
            total_duration: nanoseconds(timing.arrived.elapsed()),
            load_duration: nanoseconds(timing.loading),
            prompt_eval_count: tokens,
        })
    });
    retrieval(
        body,
        texts,
        Route { names: FieldNames::new("input"), normalizes: true, overlong: Overlong::Cut, reply },
    )
}

pub fn read_prompt(body: &mut Body) -> Result<Retrieval> {
    let missing = || ApiError::invalid("prompt", "is required; send `input` to /api/embed");
    let text = body.read::<PromptField>()?.prompt.ok_or_else(missing)?;
    let names =
        FieldNames { exceptions: vec![(Field::Item(0), "prompt".to_owned())], ..FieldNames::new("prompt") };
    let reply = Box::new(|Retrieved { outputs, .. }| to_json(&Vector { embedding: outputs.concat() }));
    retrieval(body, vec![text], Route { names, normalizes: false, overlong: Overlong::Refused, reply })
}

fn retrieval(body: &mut Body, texts: Vec<String>, route: Route) -> Result<Retrieval> {
    let (Route { mut names, normalizes, overlong, reply }, keep_alive) =
        (route, residence::keep_alive(body)?);
    options::lift_unchanged(body)?;
    let VectorFields { dimensions, normalize, prompt_name } = body.read()?;
    let job = Job::Embed(Embed {
        inputs: texts.into_iter().map(Passage::Text).collect(),
        prompt_name,
        purpose: None,
        dimensions: dimensions.filter(|&count| count != 0),
        normalize: normalize.or(Some(normalizes)),
    });
    let request = retrieving::request(body, "ollama-", job, overlong)?;
    body.name_lifted(&mut names);
    Ok(Retrieval { request, names, keep_alive, reply })
}
