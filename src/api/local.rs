//! Requests from inside the process, which take the same path as those over HTTP.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use serde_json::Value;

use super::body::RawBody;
use super::error::Result;
use super::generation::Generation;
use super::service::{Ready, Service};
use super::{chat, completions};

pub struct Answer {
    /// The chunks of a stream, or else the whole reply as the only one.
    pub parts: BoxStream<'static, Result<Value>>,
    /// The fields that had no effect.
    pub ignored: Vec<String>,
}

/// Answers a chat request, or a completion request if the body has no `messages`.
pub async fn ask(service: &Arc<Service>, body: &Value) -> Result<Answer> {
    let (ready, raw) = (Ready(Arc::clone(service)), RawBody::local(service, body));
    let (parts, ignored) = if body.get("messages").is_some() {
        let (generation, ignored) = Generation::of(&ready, raw, chat::measure, chat::prepare).await?;
        (generation.parts(), ignored)
    } else {
        let prepare = |service: &_, body: &mut _| completions::prepare(service, body, None);
        let (generation, ignored) = Generation::of(&ready, raw, completions::measure, prepare).await?;
        (generation.parts(), ignored)
    };
    Ok(Answer { parts, ignored: ignored.0 })
}
