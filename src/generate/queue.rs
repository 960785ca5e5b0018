//! Bounds what all requests together may hold. The engine keeps their order; this only counts.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::blocking::block_on;
use super::error::{Error, ErrorKind, Result, require};
use super::event::Timing;
use super::interest::{Abandonment, Interest};
use super::turns::{SMALL_BYTES, Turn, Turns};

pub struct Queue {
    max_prompts: usize,
    max_bytes: usize,
    load: Mutex<Load>,
    turns: Turns,
}

#[derive(Clone, Copy, Default)]
struct Load {
    /// Those that wait for their first token.
    prompts: usize,
    bytes: usize,
}

impl Queue {
    pub fn new(max_prompts: usize, max_bytes: usize) -> Arc<Self> {
        Arc::new(Self { max_prompts, max_bytes, load: Mutex::default(), turns: Turns::new() })
    }

    pub fn ticket(self: &Arc<Self>, arrived: Instant) -> Ticket {
        Ticket {
            arrived,
            loading_time: Duration::ZERO,
            queue: Arc::clone(self),
            own: Load::default(),
            reply_bytes: 0,
            turn: None,
            abandonment: Abandonment::default(),
            kept: None,
        }
    }

    fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One request's share of the queue, from its arrival to its end. Dropping it gives the share back.
/// A request that is alone always fits.
pub struct Ticket {
    pub arrived: Instant,
    /// How long it waited for its model to load.
    pub loading_time: Duration,
    queue: Arc<Queue>,
    own: Load,
    reply_bytes: usize,
    turn: Option<Turn>,
    pub(super) abandonment: Abandonment,
    kept: Option<Box<dyn Send + Sync>>,
}

impl Ticket {
    pub fn timing(&self) -> Timing {
        Timing { arrived: self.arrived, loading: self.loading_time }
    }

    /// Takes places for this many prompts in all, unless the other requests have filled the queue.
    pub fn enter(&mut self, prompts: usize) -> Result<()> {
        let (mut all, limit) = (self.queue.load(), self.queue.max_prompts);
        let others = all.prompts - self.own.prompts;
        if others >= limit && prompts > self.own.prompts {
            let problem = format!("the queue is full: {others} prompts are waiting (--max-queue is {limit})");
            return Err(Error::new(ErrorKind::QueueFull, problem));
        }
        (all.prompts, self.own.prompts) = (others + prompts, prompts);
        Ok(())
    }

    /// Gives back the place of a prompt that has been read.
    pub(super) fn advance(&mut self) {
        let places = self.own.prompts.min(1);
        self.queue.load().prompts -= places;
        self.own.prompts -= places;
    }

    /// Counts memory that the request holds until it ends.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        let (mut all, limit) = (self.queue.load(), self.queue.max_bytes);
        if all.bytes + bytes > limit && self.own.bytes + bytes > SMALL_BYTES && all.bytes > self.own.bytes {
            let problem = format!("the queue is full: requests hold {limit} bytes (--max-queue-size)");
            return Err(Error::new(ErrorKind::QueueFull, problem));
        }
        all.bytes += bytes;
        self.own.bytes += bytes;
        Ok(())
    }

    /// Gives back some of what was held.
    pub(super) fn release(&mut self, bytes: usize) {
        self.queue.load().bytes -= bytes;
        self.own.bytes -= bytes;
    }

    /// As [`Ticket::hold`], for the scores in a reply. A small request can ask for any amount of
    /// those, so they are bounded even for a request that is alone.
    pub(super) fn hold_reply(&mut self, bytes: usize) -> Result<()> {
        self.reply_bytes = self.reply_bytes.saturating_add(bytes);
        let (total, limit) = (self.reply_bytes, self.queue.max_bytes);
        require!(
            total <= limit.max(SMALL_BYTES),
            "logprobs",
            "the scores would take at least {total} bytes (--max-queue-size is {limit}); ask for fewer alternatives, tokens, prompts or choices"
        );
        self.hold(bytes)
    }

    /// Whether the request may have to wait long for its turn to be prepared.
    pub fn may_wait_long(&self) -> bool {
        self.own.bytes > SMALL_BYTES || self.queue.turns.preparing.is_full(self.own.bytes)
    }

    /// Waits for a turn to be checked against the limits. Such turns are short, so a refusal does not
    /// wait for other requests to be tokenized or compiled.
    pub async fn wait_to_check(&mut self) {
        self.end_turn();
        self.turn = Some(self.queue.turns.checking.wait(self.own.bytes).await);
    }

    /// Waits for a turn to be prepared.
    pub async fn wait_to_prepare(&mut self) {
        self.end_turn();
        self.turn = Some(self.queue.turns.preparing.wait(self.own.bytes).await);
    }

    /// Gives up the turn to be prepared, and blocks until it has one to compile a source of this size.
    pub(super) fn wait_to_compile(&mut self, bytes: usize) -> Result<()> {
        self.end_turn();
        self.turn = Some(block_on(self.abandonment.interrupts(self.queue.turns.compiling.wait(bytes)))?);
        Ok(())
    }

    /// Keeps the hold on the request's model until the request ends.
    pub fn keep(&mut self, hold: impl Send + Sync + 'static) {
        self.kept = Some(Box::new(hold));
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    pub fn interest(&self) -> Interest {
        Interest(self.abandonment.clone())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut all = self.queue.load();
        all.prompts -= self.own.prompts;
        all.bytes -= self.own.bytes;
    }
}
