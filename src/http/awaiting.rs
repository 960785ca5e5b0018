//! Answers a request whose one reply a model must compute.

use axum::response::Response;

use super::app::App;
use super::error::Result;
use super::generating::json_response;
use super::preparing::{Reader, blocking, read_and_run};
use super::upload::Upload;
use crate::dialects::{Promise, Work};

/// Dropping the future, as happens when the client leaves, cancels the request.
pub async fn await_reply<W: Work<Output = Promise>>(
    app: App,
    upload: Upload,
    reader: Reader<W>,
) -> Result<Response> {
    let (Promise { writer, ignored: unused }, mut ignored) = read_and_run(&app, upload, reader, None).await?;
    ignored.0.extend(unused);
    let write = writer.await?;
    // It may be large, so it is written off the threads that serve connections.
    Ok(ignored.add_to(json_response(blocking(move || Ok(write())).await?)))
}
