//! Sends what a dialect's writer writes as a stream, and never lets that fall silent.

use std::time::Duration;

use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::error::Result;
use super::framing::{self, Piece};
use super::preparing::Ignored;
use crate::dialects::{ApiError, Frame, MakeWriter, StandIn, Writer};
use crate::generate::{Event, FieldNames, Generation, Header};

/// A request that the engine has taken.
pub struct Started {
    pub header: Header,
    pub generation: Generation,
    pub writer: MakeWriter,
    pub names: FieldNames,
    pub ignored: Ignored,
    pub is_streamed: bool,
}

struct Reply {
    writer: Box<dyn Writer>,
    stage: Stage,
    keep_alive: Duration,
    /// When the next keep-alive is due.
    deadline: Instant,
    frames_sent: usize,
}

/// The waits are kept here, so that a keep-alive does not cancel them.
enum Stage {
    /// The writer is a stand-in.
    Starting {
        starting: BoxFuture<'static, Result<Started>>,
        created: i64,
    },
    Running(BoxStream<'static, Result<Vec<Event>>>),
    Over,
}

pub fn respond(Started { header, generation, writer, names, .. }: Started, keep_alive: Duration) -> Response {
    response(writer(header), Stage::running(generation, names), keep_alive)
}

/// For a request that is still being prepared. If it is then refused, the stream fails.
pub fn respond_early(
    StandIn { writer, created }: StandIn,
    starting: BoxFuture<'static, Result<Started>>,
    keep_alive: Duration,
) -> Response {
    response(writer, Stage::Starting { starting, created }, keep_alive)
}

fn response(writer: Box<dyn Writer>, stage: Stage, keep_alive: Duration) -> Response {
    let mut reply =
        Reply { writer, stage, keep_alive, deadline: Instant::now() + keep_alive, frames_sent: 0 };
    let (framing, opening) = (reply.writer.framing(), reply.write(|writer| writer.open()));
    let rest = stream::unfold(reply, |mut reply| async { Some((reply.advance().await?, reply)) });
    framing::respond(framing, stream::iter([opening]).chain(rest).flat_map(stream::iter))
}

impl Stage {
    fn running(generation: Generation, names: FieldNames) -> Self {
        let events = stream::unfold(generation, |mut generation| async {
            Some((generation.next().await?, generation))
        });
        Self::Running(
            events.map(move |events| events.map_err(|error| ApiError::from_core(error, &names))).boxed(),
        )
    }
}

impl Reply {
    /// What is to be sent next, which may be nothing. Absent after the end.
    async fn advance(&mut self) -> Option<Vec<Piece>> {
        let sent = match &mut self.stage {
            Stage::Over => return None,
            // Tokens that the writer holds back may come so fast that no wait times out.
            _ if Instant::now() >= self.deadline => {
                self.deadline = Instant::now() + self.keep_alive;
                let frames = self.write(|writer| writer.keep_alive());
                [Piece::KeepAlive].into_iter().chain(frames).collect()
            }
            Stage::Starting { starting, created } => {
                match (*created, timeout_at(self.deadline, starting).await) {
                    (created, Ok(Ok(started))) => self.take_over(started, created),
                    (_, Ok(Err(refusal))) => self.close(Some(&refusal)),
                    (_, Err(_)) => Vec::new(),
                }
            }
            Stage::Running(events) => match timeout_at(self.deadline, events.next()).await {
                Ok(Some(Ok(events))) => self.write(|writer| writer.push(events)),
                Ok(ending) => self.close(ending.and_then(Result::err).as_ref()),
                Err(_) => Vec::new(),
            },
        };
        Some(sent)
    }

    /// It is too late for a header, so a comment or the writer names what is ignored.
    fn take_over(&mut self, started: Started, created: i64) -> Vec<Piece> {
        let Started { header, generation, writer, names, ignored, .. } = started;
        (self.writer, self.stage) = (writer(Header { created, ..header }), Stage::running(generation, names));
        self.writer.take_over(self.frames_sent);
        self.writer.note_ignored(&ignored.0);
        Vec::from_iter(ignored.list().map(|names| Piece::Comment(format!("{}: {names}", Ignored::HEADER))))
    }

    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Piece> {
        self.stage = Stage::Over;
        self.write(|writer| writer.close(failure))
    }

    fn write(&mut self, write: impl FnOnce(&mut dyn Writer) -> Vec<Frame>) -> Vec<Piece> {
        let frames = write(self.writer.as_mut());
        if !frames.is_empty() {
            (self.deadline, self.frames_sent) =
                (Instant::now() + self.keep_alive, self.frames_sent + frames.len());
        }
        frames.into_iter().map(Piece::Frame).collect()
    }
}
