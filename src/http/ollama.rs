//! Ollama's routes, which can also load, unload and pull a model.

use axum::extract::MatchedPath;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::answering::answer;
use super::app::{App, Serving};
use super::awaiting::await_reply;
use super::error::Result;
use super::framing::{self, Piece};
use super::generating::{generate, json_response};
use super::preparing::{Ignored, Reader, blocking};
use super::upload::Upload;
use crate::dialects::ollama::unserved::{UNSERVED, refusal};
use crate::dialects::ollama::{self, Blank, ErrorBody};
use crate::dialects::{Body, Frame, Framing, ModelField, Promise, Translation, Work};
use crate::generate::Server;

/// A larger body is taken to have an input. One of this size is parsed in well under a millisecond.
const MAX_BLANK_BYTES: usize = 16 << 10;

pub fn routes() -> Router<App> {
    let served = Router::new()
        .route("/api/chat", generating(ollama::chat::read, &ollama::chat::BLANK))
        .route("/api/generate", generating(ollama::generate::read, &ollama::generate::BLANK))
        .route("/api/embed", embedding(ollama::embed::read, &ollama::embed::BLANK))
        .route("/api/embeddings", embedding(ollama::embed::read_prompt, &ollama::embed::BLANK_PROMPT))
        .route("/api/tags", get(list_offered))
        .route("/api/ps", get(list_running))
        .route("/api/show", post(show))
        .route("/api/pull", post(pull));
    UNSERVED
        .into_iter()
        .fold(served, |router, (path, remedy)| router.route(path, any(async move || refusal(path, remedy))))
}

fn generating(reader: Reader<Translation>, blank: &'static Blank) -> MethodRouter<App> {
    post(async move |Serving(app): Serving, route: MatchedPath, upload: Upload| {
        match is_blank(&app, &upload, blank) {
            true => load_or_unload(app, route, upload, blank).await,
            false => generate(app, route, upload, reader).await,
        }
    })
}

fn embedding<W: Work<Output = Promise>>(reader: Reader<W>, blank: &'static Blank) -> MethodRouter<App> {
    post(async move |Serving(app): Serving, route: MatchedPath, upload: Upload| {
        match is_blank(&app, &upload, blank) {
            true => load_or_unload(app, route, upload, blank).await,
            false => await_reply(app, upload, reader).await,
        }
    })
}

fn is_blank(app: &App, upload: &Upload, blank: &Blank) -> bool {
    upload.bytes.len() <= MAX_BLANK_BYTES && upload.parse(app.limits).is_ok_and(|body| blank.fits(&body))
}

/// Answers a request that has no input.
async fn load_or_unload(app: App, route: MatchedPath, upload: Upload, blank: &Blank) -> Result<Response> {
    let mut body = upload.parse(app.limits)?;
    let (ModelField { model }, residence) = (body.read()?, (blank.read)(&mut body)?);
    if !residence.unloads() {
        return answer(app, route, upload, blank.read).await;
    }
    let reply = blocking(move || residence.unload(&app.server, model.as_deref())).await?;
    Ok(Ignored::left_in(body).add_to(json_response(reply)))
}

async fn list_offered(Serving(app): Serving) -> Result<impl IntoResponse> {
    blocking(move || Ok(Json(ollama::models::offered(&app.server.models.list()?)))).await
}

async fn list_running(Serving(app): Serving) -> Result<impl IntoResponse> {
    blocking(move || Ok(Json(ollama::models::running(&app.server.models.list()?)))).await
}

async fn show(Serving(app): Serving, upload: Upload) -> Result<Response> {
    let (shown, ignored) = read_unloaded(app, upload, ollama::show::answer).await?;
    Ok(ignored.add_to(Json(shown).into_response()))
}

async fn pull(Serving(app): Serving, upload: Upload) -> Result<Response> {
    let keep_alive = app.keep_alive;
    let (mut pull, ignored) = read_unloaded(app, upload, ollama::pull::start).await?;
    if !pull.is_streamed {
        while !pull.is_over() {
            pull.advance().await?;
        }
        return Ok(ignored.add_to(Json(pull.status).into_response()));
    }
    let first = Frame::new(&pull.status);
    // After a long silence, the latest status is sent again.
    let rest = stream::unfold(pull, move |mut pull| async move {
        if pull.is_over() {
            return None;
        }
        let frame = match timeout(keep_alive, pull.advance()).await {
            Ok(Err(error)) => Frame::new(&ErrorBody::from(&error)),
            _ => Frame::new(&pull.status),
        };
        Some((frame, pull))
    });
    Ok(ignored.add_to(framing::respond(Framing::Lines, stream::iter([first]).chain(rest).map(Piece::Frame))))
}

/// Has a dialect read a body in its turn, for a route that loads no model.
async fn read_unloaded<T: Send + 'static>(
    app: App,
    mut upload: Upload,
    reader: fn(&Server, &mut Body) -> Result<T>,
) -> Result<(T, Ignored)> {
    upload.ticket.enter(1)?;
    upload.ticket.wait_to_prepare().await;
    blocking(move || {
        let mut body = upload.parse(app.limits)?;
        Ok((reader(&app.server, &mut body)?, Ignored::left_in(body)))
    })
    .await
}
