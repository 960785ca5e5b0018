//! What the requests to all models share: the queue, the limits, the worker threads and the set of models.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use anyhow::Context;

use super::error::{Error, ErrorKind, Result};
use super::images::{ImageOptions, ImageReader};
use super::models::Models;
use super::queue::{Queue, Ticket};
use crate::model::Workers;
use crate::sampling::Registry;
use crate::text::OnLoop;

#[derive(Default)]
pub struct ServerOptions {
    /// By default, one for each CPU that the process may use, or on a Mac each performance core.
    pub threads: Option<usize>,
    pub limits: Limits,
    pub images: ImageOptions,
    /// The processors that requests can ask for by name.
    pub registry: Registry,
    /// For requests that do not say.
    pub on_loop: OnLoop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Prompts that may wait for their first token.
    pub queue_prompts: usize,
    /// The memory that all unfinished requests may hold.
    pub queue_bytes: usize,
    /// The text of one prompt.
    pub prompt_bytes: usize,
    /// The prompts of one request times its `n`.
    pub choices: usize,
    /// The alternatives beside a token's logprob; absent for no limit.
    pub alternatives: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            queue_prompts: 1024,
            queue_bytes: 512 << 20,
            prompt_bytes: 4 << 20,
            choices: 2048,
            alternatives: Some(20),
        }
    }
}

pub struct Server {
    pub workers: Arc<Workers>,
    pub models: Models,
    pub(super) limits: Limits,
    pub(super) images: ImageReader,
    pub(super) registry: Registry,
    pub(super) on_loop: OnLoop,
    queue: Arc<Queue>,
    is_closed: AtomicBool,
}

impl Server {
    pub fn new(
        ServerOptions { threads, limits, images, registry, on_loop }: ServerOptions,
    ) -> anyhow::Result<Self> {
        let workers = start_workers(threads)?;
        Ok(Self {
            models: Models::new(Arc::clone(&workers)),
            workers,
            limits,
            images: ImageReader::new(images),
            registry,
            on_loop,
            queue: Queue::new(limits.queue_prompts, limits.queue_bytes),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Passes from when the first models have loaded until the server starts to shut down.
    pub fn check_ready(&self) -> Result<()> {
        self.models.check_ready()?;
        match self.is_closed.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Unavailable, "the server is shutting down")),
            false => Ok(()),
        }
    }

    pub fn ticket(&self, arrived: Instant) -> Ticket {
        self.queue.ticket(arrived)
    }

    /// Takes no more requests. Those that it has go on.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }
}

/// It follows the process's affinity and its container's CPU quota.
pub fn default_threads() -> usize {
    let available = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    // There candle counts the performance cores. A step would wait for the work on a slower one.
    if cfg!(target_os = "macos") { available.min(candle_core::utils::get_num_threads()) } else { available }
}

pub fn start_workers(threads: Option<usize>) -> anyhow::Result<Arc<Workers>> {
    let workers = Workers::new(threads.unwrap_or_else(default_threads));
    Ok(Arc::new(workers.context("cannot start the threads; lower --threads")?))
}
