//! Has a dialect read a body and do the request's slow work: with its model loaded, in its turn, and on a
//! thread that may block.

use std::fmt::Write;
use std::time::Instant;

use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use tokio::sync::oneshot;

use super::app::App;
use super::error::Result;
use super::upload::Upload;
use crate::dialects::{ApiError, Body, ModelField, StandIn, Work};
use crate::generate::{Found, Hold, MAX_IGNORED_NAMES, Need};

const MAX_IGNORED_NAME_BYTES: usize = 64;

/// A dialect's reader of one route's body.
pub type Reader<W> = fn(&mut Body) -> Result<W>;

/// The fields that had no effect, for the reply's `x-sconce-ignored` header.
#[derive(Clone)]
pub struct Ignored(pub Vec<String>);

/// Takes what a stream can begin with, as soon as its body has been read.
pub type Early = Option<oneshot::Sender<(StandIn, Ignored)>>;

pub async fn read_and_run<W: Work>(
    app: &App,
    mut upload: Upload,
    reader: Reader<W>,
    mut early: Early,
) -> Result<(W::Output, Ignored)> {
    // This future is dropped when the client leaves, but the threads that it starts are not.
    let _interest = upload.ticket.interest();
    upload.ticket.enter(1)?;
    if upload.ticket.may_wait_long() {
        // A request that is past a limit should not wait to be told so. It is parsed again in its turn,
        // since the parsed form is too large to wait in.
        upload.ticket.wait_to_check().await;
        let (app, early) = (app.clone(), early.take());
        upload = blocking(move || read(&app, &upload, reader, early)?.1.check(&app.server).map(|()| upload))
            .await?;
    }
    let mut hold = None;
    loop {
        upload.ticket.wait_to_prepare().await;
        let (own, early, held) = (app.clone(), early.take(), hold.take());
        let (found, need);
        (upload, found, need) = match blocking(move || attempt(&own, upload, reader, early, held)).await? {
            Attempt::Done(output, ignored) => return Ok((output, ignored)),
            Attempt::NotLoaded(waiting) => *waiting,
        };
        // The wait may be long, so it too is without a turn, and without the parsed form.
        upload.ticket.end_turn();
        let start = Instant::now();
        hold = Some(app.server.models.hold(&found, need).await?);
        upload.ticket.loading_time = start.elapsed();
    }
}

enum Attempt<T> {
    Done(T, Ignored),
    NotLoaded(Box<(Upload, Found, Need)>),
}

/// Does the work if the request's model is held already, or can be at once.
fn attempt<W: Work>(
    app: &App,
    upload: Upload,
    reader: Reader<W>,
    early: Early,
    hold: Option<Hold>,
) -> Result<Attempt<W::Output>> {
    let (found, work, ignored) = read(app, &upload, reader, early)?;
    let hold = hold.map_or_else(|| app.server.models.try_hold(&found, work.need()), |hold| Ok(Some(hold)))?;
    let Some(hold) = hold else {
        work.check(&app.server)?;
        return Ok(Attempt::NotLoaded(Box::new((upload, found, work.need()))));
    };
    let (Upload { bytes, mut ticket, .. }, model) = (upload, hold.model().clone());
    drop(bytes);
    ticket.keep(hold);
    Ok(Attempt::Done(work.run(&app.server, &model, ticket)?, ignored))
}

fn read<W: Work>(app: &App, upload: &Upload, reader: Reader<W>, early: Early) -> Result<(Found, W, Ignored)> {
    let mut body = upload.parse(app.limits)?;
    let found = app.server.models.find(body.read::<ModelField>()?.model.as_deref())?;
    upload.addressee.set(&found.foreseen.name);
    let work = reader(&mut body)?;
    let ignored = Ignored::left_in(body);
    if let Some(early) = early
        && let Some(stand_in) = work.stand_in(&found.foreseen)
    {
        let _ = early.send((stand_in, ignored.clone()));
    }
    Ok((found, work, ignored))
}

/// Runs slow work off the threads that serve connections. A panic in it is that request's 500.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

impl Ignored {
    pub const HEADER: &str = "x-sconce-ignored";

    pub fn left_in(body: Body) -> Self {
        Self(body.into_ignored().take(MAX_IGNORED_NAMES).collect())
    }

    /// The header's value.
    pub fn list(&self) -> Option<String> {
        let names = Vec::from_iter(self.0.iter().take(MAX_IGNORED_NAMES).map(|name| percent_encoded(name)));
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub fn add_to(self, mut response: Response) -> Response {
        if let Some(Ok(value)) = self.list().map(HeaderValue::try_from) {
            response.headers_mut().insert(Self::HEADER, value);
        }
        response
    }
}

fn percent_encoded(name: &str) -> String {
    name.bytes().take(MAX_IGNORED_NAME_BYTES).fold(String::new(), |mut text, byte| {
        let is_plain = byte.is_ascii_alphanumeric() || b"_-.$[]".contains(&byte);
        let _ = if is_plain { text.write_char(byte.into()) } else { write!(text, "%{byte:02X}") };
        text
    })
}
