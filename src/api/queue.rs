//! Bounds what all requests together may hold. The engine keeps the order; this only counts.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::{ApiError, Result};

/// A request below this is never refused for memory, so large uploads cannot lock ordinary ones out.
const SMALL_BYTES: usize = 64 << 10;
/// Requests that are parsed, tokenized and compiled at once, which takes many times their size.
const PREPARING_SMALL: usize = 8;
const PREPARING_LARGE: usize = 2;

pub struct Queue {
    max_prompts: usize,
    max_bytes: usize,
    load: Mutex<Load>,
    is_closed: AtomicBool,
    small: Turns,
    large: Turns,
}

struct Turns {
    measuring: Arc<Semaphore>,
    preparing: Arc<Semaphore>,
}

impl Turns {
    fn new(at_once: usize) -> Self {
        Self { measuring: Arc::new(Semaphore::new(at_once)), preparing: Arc::new(Semaphore::new(at_once)) }
    }
}

#[derive(Clone, Copy, Default)]
struct Load {
    /// Those that wait for their first token.
    prompts: usize,
    bytes: usize,
}

impl Queue {
    pub fn new(max_prompts: usize, max_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            max_prompts,
            max_bytes,
            load: Mutex::default(),
            is_closed: AtomicBool::new(false),
            small: Turns::new(PREPARING_SMALL),
            large: Turns::new(PREPARING_LARGE),
        })
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub(super) fn ticket(self: &Arc<Self>) -> Ticket {
        Ticket { queue: Arc::clone(self), own: Mutex::default() }
    }
}

/// One request's share, which it gives back when dropped. A request that is alone always fits.
pub struct Ticket {
    queue: Arc<Queue>,
    own: Mutex<Load>,
}

impl Ticket {
    /// Takes places for this many prompts in all, unless the other requests have filled the queue.
    pub fn enter(&self, prompts: usize) -> Result<()> {
        let ([mut all, mut own], limit) = (self.loads(), self.queue.max_prompts);
        let others = all.prompts - own.prompts;
        if others >= limit && prompts > own.prompts {
            return Err(full(format!(
                "the queue is full: {others} prompts are waiting (--max-queue is {limit})"
            )));
        }
        (all.prompts, own.prompts) = (others + prompts, prompts);
        Ok(())
    }

    /// Gives back the place of a prompt that has been read.
    pub fn advance(&self) {
        let [mut all, mut own] = self.loads();
        all.prompts -= own.prompts.min(1);
        own.prompts -= own.prompts.min(1);
    }

    /// Counts memory that the request holds until it ends.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        let ([mut all, mut own], limit) = (self.loads(), self.queue.max_bytes);
        if all.bytes + bytes > limit && own.bytes + bytes > SMALL_BYTES && all.bytes > own.bytes {
            return Err(full(format!("the queue is full: requests hold {limit} bytes (--max-queue-size)")));
        }
        all.bytes += bytes;
        own.bytes += bytes;
        Ok(())
    }

    /// As [`Ticket::hold`], for `more` of a reply's `total`. A small request can ask for any amount of
    /// that, so it is bounded even alone.
    pub fn hold_reply(&self, more: usize, total: usize) -> Result<()> {
        let limit = self.queue.max_bytes;
        if total > limit.max(SMALL_BYTES) {
            let problem =
                format!("the scores would take at least {total} bytes (--max-queue-size is {limit})");
            return Err(ApiError::invalid(
                "logprobs",
                format!("{problem}; ask for fewer alternatives, tokens, prompts or choices"),
            ));
        }
        self.hold(more)
    }

    /// Waits for a turn to be measured against the limits, if the request may wait long to be prepared.
    /// Such turns are short, so that a refusal does not wait for others to be tokenized or compiled.
    pub async fn measuring_turn(&self) -> Option<OwnedSemaphorePermit> {
        let turns = self.turns();
        if self.is_small() && turns.preparing.available_permits() > 0 {
            return None;
        }
        Arc::clone(&turns.measuring).acquire_owned().await.ok()
    }

    /// Waits for a turn to be prepared.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.turns().preparing).acquire_owned().await.ok()
    }

    fn is_small(&self) -> bool {
        self.loads()[1].bytes <= SMALL_BYTES
    }

    /// Large requests take turns among themselves.
    fn turns(&self) -> &Turns {
        if self.is_small() { &self.queue.small } else { &self.queue.large }
    }

    fn loads(&self) -> [MutexGuard<'_, Load>; 2] {
        [&self.queue.load, &self.own].map(|load| load.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let [mut all, own] = self.loads();
        all.prompts -= own.prompts;
        all.bytes -= own.bytes;
    }
}

pub(super) fn full(message: String) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message).code("queue_full")
}
