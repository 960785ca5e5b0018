//! A request on its way through the engine, read whole or chunk by chunk.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::body::{Admission, Body, Ignored, RawBody};
use super::envelope::Envelope;
use super::error::Result;
use super::job::Job;
use super::reply::{Delivery, Dialect, Reply};
use super::service::{Measure, Ready, Service, blocking};
use crate::engine::Request;

pub type Prepared<D> = (Request, Delivery, D);

/// Answers a generating request, which `prepare` checks in full before any of the reply is sent.
pub async fn generate<D: Dialect>(
    ready: Ready,
    body: RawBody,
    measure: Measure,
    prepare: impl FnOnce(&Service, &mut Body) -> Result<Prepared<D>> + Send + 'static,
) -> Result<Response> {
    let (generation, ignored) = Generation::of(&ready, body, measure, prepare).await?;
    if !generation.reply.is_streamed() {
        return Ok(ignored.add_to(generation.whole(|reply| Json(reply).into_response()).await?));
    }
    let chunks =
        generation.chunks().map(|chunk| chunk.map_or_else(|error| data(&error.body()), |chunk| data(&chunk)));
    let events =
        chunks.chain(stream::iter(["[DONE]".to_owned()])).map(|data| sse::Event::default().data(data));
    Ok(ignored.add_to(event_stream(&ready.0, events)))
}

pub fn data(event: &impl Serialize) -> String {
    serde_json::to_string(event).expect("every key in a reply is a string")
}

pub fn event_stream(service: &Service, events: impl Stream<Item = sse::Event> + Send + 'static) -> Response {
    let keep_alive = KeepAlive::new().interval(service.keep_alive);
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(keep_alive).into_response()
}

/// Dropping it cancels the request.
pub struct Generation<D: Dialect> {
    pub reply: Reply<D>,
    job: Job,
}

impl<D: Dialect> Generation<D> {
    pub async fn of(
        ready: &Ready,
        body: RawBody,
        measure: Measure,
        prepare: impl FnOnce(&Service, &mut Body) -> Result<Prepared<D>> + Send + 'static,
    ) -> Result<(Self, Ignored)> {
        let admission = Arc::clone(&body.admission);
        let (prepared, ignored) = ready.prepare(body, measure, prepare).await?;
        Ok((Self::start(&ready.0, admission, prepared, D::ID_PREFIX)?, ignored))
    }

    pub fn start(
        service: &Arc<Service>,
        admission: Arc<Admission>,
        (request, mut delivery, dialect): Prepared<D>,
        id_prefix: &str,
    ) -> Result<Self> {
        let transfer = std::mem::take(&mut delivery.transfer);
        let reply = Reply::new(id_prefix, service.names[0].clone(), delivery, dialect);
        Ok(Self { job: Job::start(service, request, admission, transfer, &reply.id)?, reply })
    }

    /// Runs `write` on the whole reply, off the threads that serve connections, since it may be large.
    async fn whole<T: Send + 'static>(self, write: fn(Envelope<D::Fields>) -> T) -> Result<T> {
        let Self { mut reply, mut job } = self;
        while let Some(event) = job.next().await {
            job.keep(&event)?;
            reply.absorb(event)?;
        }
        blocking(move || Ok(write(Envelope { kv_transfer_params: job.offer(), ..reply.whole() }))).await
    }

    /// An error is the last item.
    pub fn chunks(self) -> BoxStream<'static, Result<Envelope<D::Fields>>> {
        let batches = stream::unfold(Some(self), |state| async {
            let mut generation = state?;
            Some(match generation.job.next().await.map(|event| generation.reply.absorb(event)) {
                Some(Ok(mut chunks)) => {
                    if let Some(chunk) = chunks.last_mut() {
                        chunk.kv_transfer_params = generation.job.offer();
                    }
                    (chunks.into_iter().map(Ok).collect(), Some(generation))
                }
                Some(Err(error)) => (vec![Err(error)], None),
                None => (Vec::from_iter(generation.reply.usage_chunk().map(Ok)), None),
            })
        });
        batches.flat_map(stream::iter).boxed()
    }

    /// The chunks of a stream, or else the whole reply as the only one.
    pub fn parts(self) -> BoxStream<'static, Result<Value>> {
        if self.reply.is_streamed() {
            self.chunks().map_ok(|chunk| json!(chunk)).boxed()
        } else {
            stream::once(self.whole(|reply| json!(reply))).boxed()
        }
    }
}
