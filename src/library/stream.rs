//! A reply that is read as it is written.

use std::collections::VecDeque;

use super::error::Error;
use super::event::Event;
use crate::generate::{self, FieldNames, Generation, Header, block_on};

/// The events of a reply, as the model writes them. Dropping it cancels the request.
///
/// As an [`Iterator`] it blocks for each event; in async code, use [`Stream::recv`]. An error is the
/// last item.
pub struct Stream {
    generation: Generation,
    names: FieldNames,
    ignored: Vec<String>,
    seed: i64,
    /// The rest of the latest token's events.
    pending: VecDeque<Event>,
}

impl Stream {
    pub(super) fn new(header: &Header, generation: Generation, names: FieldNames) -> Self {
        let ignored = header.ignored.iter().map(|field| names.path(field)).collect();
        Self { generation, names, ignored, seed: header.seed, pending: VecDeque::new() }
    }

    /// The parts of the request that have no effect.
    pub fn ignored(&self) -> &[String] {
        &self.ignored
    }

    /// The seed that gives this reply again, also if the request had none.
    pub fn seed(&self) -> i64 {
        self.seed
    }

    /// Waits for the next event, on any async runtime. No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<Result<Event, Error>> {
        while self.pending.is_empty() {
            match self.recv_core().await? {
                Ok(events) => self.pending.extend(events.iter().filter_map(Event::from_core)),
                Err(error) => return Some(Err(error)),
            }
        }
        self.pending.pop_front().map(Ok)
    }

    pub(crate) async fn recv_core(&mut self) -> Option<Result<Vec<generate::Event>, Error>> {
        Some(self.generation.next().await?.map_err(|error| Error::from_core(error, &self.names)))
    }
}

impl Iterator for Stream {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(self.recv())
    }
}
