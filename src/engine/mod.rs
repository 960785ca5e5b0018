//! Continuous batching: one thread owns every sequence, and others reach it through channels.

mod beam;
mod blocks;
mod channel;
mod pages;
mod request;
mod scheduler;
mod sequence;
mod speculation;
mod stepper;
mod task;

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

pub use self::beam::most_beam_tokens;
pub use self::channel::{Events, Outlet, channel};
pub use self::request::{Event, Failure, Finish, Output, Prompt, PromptInput, Request, Search};
pub use self::scheduler::{Limits, Stats};
pub use self::speculation::Speculation;
pub use self::stepper::Stepper;
use crate::model::ModelInfo;

enum Command {
    Submit(Box<Request>, Outlet),
    /// A reader has caught up or gone, so there may be work to do.
    Wake,
}

/// The handle to the engine's thread, which ends when the handle and all requests are dropped.
pub struct Engine {
    commands: mpsc::Sender<Command>,
    thread: JoinHandle<()>,
    stats: Arc<Mutex<Stats>>,
    info: ModelInfo,
}

impl Engine {
    pub fn start(mut stepper: Stepper) -> std::io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (stats, info) = (Arc::new(Mutex::new(stepper.stats())), stepper.info().clone());
        let published = Arc::clone(&stats);
        let thread = thread::Builder::new().name("engine".to_owned()).spawn(move || {
            while let Ok(first) = inbox.recv() {
                let mut first = Some(first);
                let mut is_busy = true;
                while is_busy {
                    for command in first.take().into_iter().chain(inbox.try_iter()) {
                        if let Command::Submit(request, outlet) = command {
                            stepper.submit(*request, outlet);
                        }
                    }
                    is_busy = stepper.step();
                    *published.lock().unwrap_or_else(PoisonError::into_inner) = stepper.stats();
                }
            }
        })?;
        Ok(Self { commands, thread, stats, info })
    }

    /// Dropping the events cancels the request.
    pub fn submit(&self, request: Request) -> Events {
        let commands = self.commands.clone();
        let (outlet, events) = channel(move || _ = commands.send(Command::Wake));
        if let Err(mpsc::SendError(Command::Submit(_, outlet))) =
            self.commands.send(Command::Submit(Box::new(request), outlet))
        {
            outlet.fail(Failure::EngineStopped);
        }
        events
    }

    pub fn is_alive(&self) -> bool {
        !self.thread.is_finished()
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// As of the latest step.
    pub fn stats(&self) -> Stats {
        *self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
