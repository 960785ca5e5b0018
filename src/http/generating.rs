//! Answers a generating request: starts it, and sends its reply whole or as a stream.

use axum::extract::MatchedPath;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::oneshot;

use super::app::App;
use super::error::{Refusal, Result};
use super::preparing::{Early, Reader, blocking, read_and_run};
use super::streaming::{self, Started};
use super::upload::Upload;
use crate::dialects::{ApiError, Ready, Translation};

/// The request is checked in full before any of the reply is sent, unless that would keep a stream silent
/// for too long. Dropping the future or the response, as happens when the client leaves, cancels it.
pub async fn generate(
    app: App,
    route: MatchedPath,
    upload: Upload,
    reader: Reader<Translation>,
) -> Result<Response> {
    let (id, (early, stand_in)) = (upload.ids.given.clone(), oneshot::channel());
    let addressee = upload.addressee.clone();
    let mut starting = start(app.clone(), upload, reader, Some(early)).boxed();
    let overdue = tokio::time::sleep(app.keep_alive).then(|()| stand_in);
    tokio::select! {
        biased;
        started = &mut starting => {
            let started = started?;
            let ignored = started.ignored.clone();
            Ok(ignored.add_to(match started.is_streamed {
                true => streaming::respond(started, app.keep_alive),
                false => json_response(whole(started).await?),
            }))
        }
        Ok((stand_in, ignored)) = overdue => {
            let starting = starting.inspect_err(move |error| {
                if let Some(refusal) = Refusal::of(error) {
                    refusal.note(&app.server, &addressee, id.as_deref(), Some(route.as_str()));
                }
            });
            Ok(ignored.add_to(streaming::respond_early(stand_in, starting.boxed(), app.keep_alive)))
        }
    }
}

async fn start(app: App, upload: Upload, reader: Reader<Translation>, early: Early) -> Result<Started> {
    let (Ready { prepared, is_streamed, names, writer }, mut ignored) =
        read_and_run(&app, upload, reader, early).await?;
    let (header, generation) = prepared.start().map_err(|error| ApiError::from_core(error, &names))?;
    ignored.0.extend(header.ignored.iter().map(|field| names.path(field)));
    Ok(Started { header, generation, writer, names, ignored, is_streamed })
}

async fn whole(Started { header, mut generation, writer, names, .. }: Started) -> Result<String> {
    let mut writer = writer(header);
    while let Some(events) = generation.next().await {
        writer.push(events.map_err(|error| ApiError::from_core(error, &names))?);
    }
    // It may be large, so it is written off the threads that serve connections, and is still counted.
    blocking(move || {
        let _counted = generation;
        Ok(writer.whole())
    })
    .await
}

pub fn json_response(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
