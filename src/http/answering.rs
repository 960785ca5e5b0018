//! Answers a request for which no model computes anything.

use axum::extract::MatchedPath;
use axum::response::Response;

use super::app::App;
use super::error::Result;
use super::generating::json_response;
use super::preparing::{Reader, read_and_run};
use super::upload::Upload;
use crate::dialects::{Answer, Work};
use crate::generate::loggable;

pub async fn answer<W: Work<Output = Answer>>(
    app: App,
    route: MatchedPath,
    upload: Upload,
    reader: Reader<W>,
) -> Result<Response> {
    let (arrived, id) = (upload.ticket.arrived, upload.ids.given.clone());
    let (Answer { json, tokens, ignored: unused }, mut ignored) =
        read_and_run(&app, upload, reader, None).await?;
    ignored.0.extend(unused);
    let (id, total_ms) = (id.as_deref().map(loggable), arrived.elapsed().as_millis() as u64);
    tracing::info!(id, route = route.as_str(), outcome = "done", tokens, total_ms, "request");
    Ok(ignored.add_to(json_response(json)))
}
