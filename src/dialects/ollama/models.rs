//! `/api/tags`, `/api/ps` and `/api/version`: what the server has.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;

use super::output::timestamp;
use crate::generate::{Facts, Listed};

/// Ollama's own way to say that a model never expires is a date about this far off.
const FOR_EVER: Duration = Duration::from_nanos(i64::MAX as u64);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaVersion")]
pub struct Version {
    /// The release of Ollama whose API this follows. Clients compare it with the least that they need.
    version: &'static str,
    /// The server's own version.
    sconce: &'static str,
}

impl Version {
    pub const CURRENT: Self = Self { version: "0.32.0", sconce: env!("CARGO_PKG_VERSION") };
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Ollama{T}Models")]
pub struct List<T> {
    models: Vec<Entry<T>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Entry<T> {
    name: String,
    model: String,
    /// In bytes: of its files, or once loaded of its memory.
    size: u64,
    /// It changes when the model's files do. It is no checksum of them.
    digest: String,
    details: Details,
    #[serde(flatten)]
    more: T,
}

#[derive(Serialize, JsonSchema)]
pub struct Offered {
    modified_at: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Running {
    expires_at: String,
    size_vram: u64,
    context_length: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OllamaDetails")]
pub struct Details {
    parent_model: &'static str,
    format: String,
    pub(super) family: String,
    families: [String; 1],
    parameter_size: String,
    quantization_level: String,
    context_length: usize,
    embedding_length: usize,
}

/// Each model under each of its names.
pub fn offered(models: &[Listed]) -> List<Offered> {
    let named = models.iter().flat_map(|model| model.names.iter().map(move |name| (model, name)));
    let entries = named.map(|(model, name)| {
        Entry::new(
            model,
            name,
            model.facts.file_bytes,
            Offered { modified_at: timestamp(model.facts.modified) },
        )
    });
    List { models: entries.collect() }
}

pub fn running(models: &[Listed]) -> List<Running> {
    let entries = models.iter().filter_map(|model| {
        let loaded = model.loaded.as_ref()?;
        let expires_at = timestamp(loaded.expires.unwrap_or_else(|| SystemTime::now() + FOR_EVER));
        let more = Running { expires_at, size_vram: 0, context_length: model.facts.context_len };
        Some(Entry::new(model, &model.names[0], loaded.bytes, more))
    });
    List { models: entries.collect() }
}

impl<T> Entry<T> {
    fn new(Listed { source, facts, .. }: &Listed, name: &str, size: u64, more: T) -> Self {
        // Clients look for a name with its tag.
        let name = if name.contains(':') { name.to_owned() } else { format!("{name}:latest") };
        let identity = format!("{source} {} {}", facts.file_bytes, timestamp(facts.modified));
        let digest = blake3::hash(identity.as_bytes()).to_string();
        Self { model: name.clone(), name, size, digest, details: Details::new(facts), more }
    }
}

impl Details {
    pub(super) fn new(facts: &Facts) -> Self {
        // `LlamaForCausalLM` is of the family `llama`.
        let family = ["For", "LMHead", "Model"].iter().fold(facts.architecture.as_str(), |name, ending| {
            name.split_once(ending).map_or(name, |(start, _)| start)
        });
        Self {
            parent_model: "",
            format: facts.format.to_lowercase(),
            family: family.to_lowercase(),
            families: [family.to_lowercase()],
            parameter_size: match facts.parameters as f64 {
                count @ 1e9.. => format!("{:.1}B", count / 1e9),
                count @ 1e6.. => format!("{:.0}M", count / 1e6),
                count => format!("{:.0}K", count / 1e3),
            },
            quantization_level: facts.weight_type.clone(),
            context_length: facts.context_len,
            embedding_length: facts.hidden_size,
        }
    }
}
