//! `POST /v1/responses`: a stateless layer over chat.

mod events;
mod input;
mod request;

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response, sse};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use self::events::Builder;
pub use self::request::{REFUSED, RENAMED, ResponseFields};
use super::body::{Body, RawBody};
use super::chat;
use super::error::{ApiError, Result};
use super::generation::{Generation, event_stream};
use super::service::{Ready, Service};
use crate::engine::Request;

pub async fn create(ready: Ready, body: RawBody) -> Result<Response> {
    let admission = Arc::clone(&body.admission);
    let preparing = ready.prepare(body, measure, |service, body| {
        let asked = request::rewrite(body)?;
        Ok((asked, chat::prepare(service, body).map_err(in_our_terms)?))
    });
    let ((asked, prepared), ignored) = preparing.await?;
    let (service, cacheable) = (&ready.0, cacheable_tokens(&ready.0, &prepared.0));
    let generation = Generation::start(service, admission, prepared, "resp_")?;
    let identity = json!({
        "id": generation.reply.id, "object": "response", "created_at": generation.reply.created, "model": service.names[0],
    });
    let mut builder = Builder::new(identity, asked.settings, cacheable);
    let mut chunks = generation.chunks();

    if !asked.is_streamed {
        let mut offer = None;
        while let Some(mut chunk) = chunks.next().await.transpose()? {
            builder.absorb(&chunk);
            builder.take_events();
            offer = offer.or(Some(chunk["kv_transfer_params"].take()).filter(Value::is_object));
        }
        let mut response = builder.response();
        if let Some(offer) = offer {
            response["kv_transfer_params"] = offer;
        }
        return Ok(ignored.add_to(Json(response).into_response()));
    }
    let opening = stream::iter(builder.take_events());
    let rest = chunks.flat_map(move |chunk| {
        match chunk {
            Ok(chunk) => builder.absorb(&chunk),
            Err(error) => builder.fail(&error),
        }
        stream::iter(builder.take_events())
    });
    Ok(ignored.add_to(event_stream(service, opening.chain(rest).map(named))))
}

fn measure(service: &Service, body: &mut Body) -> Result<()> {
    request::rewrite(body)?;
    chat::measure(service, body).map_err(in_our_terms)
}

fn named(event: Value) -> sse::Event {
    sse::Event::default().event(event["type"].as_str().unwrap_or_default()).data(event.to_string())
}

fn in_our_terms(error: ApiError) -> ApiError {
    RENAMED.into_iter().fold(error, |error, (in_chat, here)| error.renamed(in_chat, here))
}

fn cacheable_tokens(service: &Service, request: &Request) -> u64 {
    let (info, tokens) = (service.engine.info(), request.prompts[0].input.rows());
    if info.reuses_prefixes { (tokens - tokens % info.block_tokens) as u64 } else { 0 }
}
