//! `POST /v1/responses`: a stateless layer over chat.

mod events;
mod input;
mod output;
mod request;

use std::sync::Arc;

use axum::Json;
use axum::response::{self, IntoResponse, sse};
use futures_util::{StreamExt, stream};

use self::events::Builder;
use self::output::Status;
pub use self::output::{Event, Response};
pub use self::request::{REFUSED, RENAMED, ResponseFields};
use super::body::{Body, RawBody};
use super::chat;
use super::error::{ApiError, Result};
use super::generation::{Generation, data, event_stream};
use super::service::{Ready, Service};
use crate::engine::Request;

pub async fn create(ready: Ready, body: RawBody) -> Result<response::Response> {
    let admission = Arc::clone(&body.admission);
    let preparing = ready.prepare(body, measure, |service, body| {
        let asked = request::rewrite(body)?;
        Ok((asked, chat::prepare(service, body).map_err(in_our_terms)?))
    });
    let ((asked, prepared), ignored) = preparing.await?;
    let (service, cacheable) = (&ready.0, cacheable_tokens(&ready.0, &prepared.0));
    let generation = Generation::start(service, admission, prepared, "resp_")?;
    let response = Response {
        id: generation.reply.id.clone(),
        object: "response",
        created_at: generation.reply.created,
        model: service.names[0].clone(),
        status: Status::InProgress,
        error: None,
        incomplete_details: None,
        usage: None,
        settings: asked.settings,
        output: Vec::new(),
        kv_transfer_params: None,
    };
    let mut builder = Builder::new(response, cacheable);
    let mut chunks = generation.chunks();

    if !asked.is_streamed {
        let mut offer = None;
        while let Some(mut chunk) = chunks.next().await.transpose()? {
            offer = offer.or(chunk.kv_transfer_params.take());
            builder.absorb(chunk);
            builder.take_events();
        }
        let response = Response { kv_transfer_params: offer, ..builder.response };
        return Ok(ignored.add_to(Json(response).into_response()));
    }
    let opening = stream::iter(builder.take_events());
    let rest = chunks.flat_map(move |chunk| {
        match chunk {
            Ok(chunk) => builder.absorb(chunk),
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

fn named(event: Event) -> sse::Event {
    sse::Event::default().event(&event.r#type).data(data(&event))
}

fn in_our_terms(error: ApiError) -> ApiError {
    RENAMED.into_iter().fold(error, |error, (in_chat, here)| error.renamed(in_chat, here))
}

fn cacheable_tokens(service: &Service, request: &Request) -> usize {
    let (info, tokens) = (service.engine.info(), request.prompts[0].input.rows());
    if info.reuses_prefixes { tokens - tokens % info.block_tokens } else { 0 }
}
