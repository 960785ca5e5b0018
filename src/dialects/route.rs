//! What a dialect's route hands to the HTTP layer.

use futures_util::future::{BoxFuture, FutureExt};
use serde::Serialize;

use super::error::{ApiError, Result};
use crate::generate::{
    self, Event, FieldNames, Foreseen, Header, ModelTask, Need, Prepared, Request, Served, Server, Ticket,
};

/// A request that has been read from its body, and whose slow work is still to do.
pub trait Work: Send + 'static {
    type Output: Send + 'static;

    /// The limits that take no longer to check than the body took to parse. `run` checks them too.
    fn check(&self, server: &Server) -> Result<()>;

    fn need(&self) -> Need {
        Need::default()
    }

    /// For a stream, what writes it if it must begin before its model is loaded and the request is prepared.
    fn stand_in(&self, _: &Foreseen) -> Option<StandIn> {
        None
    }

    /// Blocks. The ticket has its turn to be prepared, and keeps the model loaded while it lives.
    fn run(self, server: &Server, model: &Served, ticket: Ticket) -> Result<Self::Output>;
}

/// What a generating route makes of a body.
pub struct Translation {
    pub request: Request,
    pub names: FieldNames,
    pub writer: MakeWriter,
}

pub type MakeWriter = Box<dyn Fn(Header) -> Box<dyn Writer> + Send>;

/// A writer that is given no events. It opens a stream and keeps it open, until the real one takes over.
pub struct StandIn {
    pub writer: Box<dyn Writer>,
    /// As in its header.
    pub created: i64,
}

/// A [`Translation`] that has passed every check.
pub struct Ready {
    pub prepared: Prepared,
    pub is_streamed: bool,
    pub names: FieldNames,
    pub writer: MakeWriter,
}

/// The reply of a route that generates nothing.
pub struct Answer {
    pub json: String,
    /// How many it read or wrote, for the log.
    pub tokens: usize,
    /// The fields that turned out to have no effect.
    pub ignored: Vec<String>,
}

/// One reply that a model is computing. Dropping it cancels that.
pub struct Promise {
    /// The fields that turned out to have no effect.
    pub ignored: Vec<String>,
    pub writer: BoxFuture<'static, Result<WriteJson>>,
}

/// It may take long.
pub type WriteJson = Box<dyn FnOnce() -> String + Send>;

impl Promise {
    pub fn new<W: FnOnce() -> String + Send + 'static>(
        ignored: Vec<String>,
        writer: impl Future<Output = Result<W>> + Send + 'static,
    ) -> Self {
        Self { ignored, writer: writer.map(|write| Ok(Box::new(write?) as WriteJson)).boxed() }
    }
}

/// Writes a generation's events as a dialect's reply.
pub trait Writer: Send {
    fn framing(&self) -> Framing {
        Framing::Events
    }

    /// What a stream sends before the first event.
    fn open(&mut self) -> Vec<Frame> {
        Vec::new()
    }

    /// In place of `open`, where a [`StandIn`] has sent this many frames.
    fn take_over(&mut self, _frames: usize) {}

    /// The ignored fields of a stream that began too early for its header to name them all.
    fn note_ignored(&mut self, _names: &[String]) {}

    /// What a stream sends when it has been silent for long: an event that adds nothing to the reply.
    fn keep_alive(&mut self) -> Vec<Frame>;

    /// Takes the events of one token. Returns what a stream sends of them.
    fn push(&mut self, events: Vec<Event>) -> Vec<Frame>;

    /// What a stream ends with, after its last event or a failure.
    fn close(&mut self, failure: Option<&ApiError>) -> Vec<Frame>;

    /// The JSON of a reply that is not streamed, once every event has been pushed.
    fn whole(self: Box<Self>) -> String;
}

/// How a stream parts its frames.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// Server-sent events.
    Events,
    /// A line of JSON for each.
    Lines,
}

/// One event or line of a stream.
pub struct Frame {
    pub name: Option<String>,
    pub data: String,
}

impl Frame {
    pub fn new(data: &impl Serialize) -> Self {
        Self { name: None, data: to_json(data) }
    }
}

pub fn to_json(reply: &impl Serialize) -> String {
    serde_json::to_string(reply).expect("every key in a reply is a string")
}

impl Work for Translation {
    type Output = Ready;

    fn check(&self, server: &Server) -> Result<()> {
        generate::check_limits(server, &self.request.input, self.request.output.n)
            .map_err(|error| ApiError::from_core(error, &self.names))
    }

    fn need(&self) -> Need {
        Need { task: Some(ModelTask::Generate), keep_alive: self.request.keep_alive }
    }

    fn stand_in(&self, model: &Foreseen) -> Option<StandIn> {
        let header = self.request.is_streamed.then(|| generate::foresee(model, &self.request))?;
        Some(StandIn { created: header.created, writer: (self.writer)(header) })
    }

    fn run(self, server: &Server, model: &Served, ticket: Ticket) -> Result<Ready> {
        let Self { request, names, writer } = self;
        let is_streamed = request.is_streamed;
        let prepared = generate::prepare(server, model.generating()?, ticket, request);
        let prepared = prepared.map_err(|error| ApiError::from_core(error, &names))?;
        Ok(Ready { prepared, is_streamed, names, writer })
    }
}
