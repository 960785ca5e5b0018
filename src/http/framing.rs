//! Puts a stream on the wire: as server-sent events, or as lines of JSON.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, future};

use crate::dialects::{Frame, Framing};

pub const LINES_TYPE: &str = "application/x-ndjson";

/// Lines have no comments, so they carry only the frames.
pub enum Piece {
    Frame(Frame),
    Comment(String),
    /// An empty comment.
    KeepAlive,
}

pub fn respond(framing: Framing, pieces: impl Stream<Item = Piece> + Send + 'static) -> Response {
    match framing {
        Framing::Events => Sse::new(pieces.map(Piece::event).map(Ok::<_, Infallible>)).into_response(),
        Framing::Lines => {
            let lines = pieces.filter_map(|piece| future::ready(piece.line())).map(Ok::<_, Infallible>);
            let headers = [(header::CONTENT_TYPE, LINES_TYPE), (header::CACHE_CONTROL, "no-cache")];
            (headers, Body::from_stream(lines)).into_response()
        }
    }
}

impl Piece {
    fn event(self) -> sse::Event {
        match self {
            Self::Frame(Frame { name, data }) => {
                name.into_iter().fold(sse::Event::default(), sse::Event::event).data(data)
            }
            Self::Comment(text) => sse::Event::default().comment(text),
            Self::KeepAlive => sse::Event::DEFAULT_KEEP_ALIVE,
        }
    }

    fn line(self) -> Option<String> {
        let Self::Frame(frame) = self else { return None };
        Some(frame.data + "\n")
    }
}
