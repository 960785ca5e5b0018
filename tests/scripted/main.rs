//! The server and the engine on scripted models, whose logits the tests choose.

mod beams;
mod chat;
mod constraints;
mod embeddings;
mod engine;
mod errors;
mod fields;
mod model;
mod processors;
mod scheduling;
mod scoring;
mod server;
mod speculation;
mod stops;
#[path = "../support/mod.rs"]
mod support;
mod templates;
mod tools;
