//! Receives a request's body, within the limits on its size and time.

use std::time::Instant;

use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;

use super::app::App;
use super::error::{Addressee, Result};
use crate::dialects::{ApiError, Body, BodyLimits, Ids};
use crate::generate::{Ticket, random_id};

/// When a request's headers came, and by when its body must.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub time: Instant,
    pub deadline: tokio::time::Instant,
}

/// A body that is not parsed yet, since that is too slow for the threads that serve connections.
pub struct Upload {
    pub bytes: Vec<u8>,
    pub ids: Ids,
    pub addressee: Addressee,
    /// It counts the body against the queue's memory.
    pub ticket: Ticket,
}

pub fn request_id(headers: &HeaderMap) -> Option<String> {
    headers.get("x-request-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned())
}

impl Upload {
    pub fn parse(&self, limits: BodyLimits) -> Result<Body> {
        Body::parse(&self.bytes, limits, self.ids.clone())
    }
}

impl FromRequest<App> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (head, body) = request.into_parts();
        let Arrival { time, deadline } = *head.extensions.get().expect("the outermost layer notes it");
        let announced =
            head.headers.get(header::CONTENT_LENGTH).and_then(|len| len.to_str().ok()?.parse().ok());
        app.limits.check_size(announced.unwrap_or(0))?;
        let (mut ticket, mut bytes, mut pieces) =
            (app.server.ticket(time), Vec::new(), body.into_data_stream());
        let too_slow = |_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time (--read-timeout)")
        };
        while let Some(piece) = tokio::time::timeout_at(deadline, pieces.next()).await.map_err(too_slow)? {
            let piece = piece.map_err(|error| {
                ApiError::new(StatusCode::BAD_REQUEST, format!("the body is cut off: {error}"))
            })?;
            app.limits.check_size(bytes.len() + piece.len())?;
            ticket.hold(piece.len())?;
            bytes.extend_from_slice(&piece);
        }
        let addressee = head.extensions.get().cloned().unwrap_or_default();
        Ok(Self {
            bytes,
            addressee,
            ids: Ids { given: request_id(&head.headers), random: random_id() },
            ticket,
        })
    }
}
