//! The engine's thread, and the handle through which other threads reach it.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::channel::{Events, Outlet, channel};
use super::disk::DiskStats;
use super::failure::{Failure, contained};
use super::request::Request;
use super::scheduler::Stats;
use super::stepper::Stepper;
use crate::model::ModelInfo;

/// How often an idle engine looks whether the disk can take more, or is overdue.
const DISK_POLL: Duration = Duration::from_millis(20);

enum Command {
    Submit(Box<Request>, Outlet),
    /// A reader has caught up or gone, or a mask is ready, so there may be work to do.
    Wake,
    Halt,
    Call(Box<dyn FnOnce(&mut Stepper) + Send>),
}

/// The handle to the engine's thread, which ends when the handle and all requests are dropped.
pub struct Engine {
    commands: mpsc::Sender<Command>,
    /// Its sender lives as long as the thread.
    life: watch::Receiver<()>,
    stats: Arc<Mutex<Stats>>,
    disk_stats: Option<Arc<DiskStats>>,
    info: ModelInfo,
}

impl Engine {
    pub fn start(mut stepper: Stepper) -> std::io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let (stats, info) = (Arc::new(Mutex::new(stepper.stats())), stepper.info().clone());
        let (published, disk_stats) = (Arc::clone(&stats), stepper.disk_stats());
        let (alive, life) = watch::channel(());
        thread::Builder::new().name("engine".to_owned()).spawn(move || {
            let _alive = alive;
            run(&mut stepper, &inbox, &published);
        })?;
        Ok(Self { commands, life, stats, disk_stats, info })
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

    /// Runs `work` on the engine's thread, between two steps.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Stepper) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, outcome) = oneshot::channel();
        let call = |stepper: &mut Stepper| _ = sender.send(contained(|| Ok(work(stepper)?)));
        let _ = self.commands.send(Command::Call(Box::new(call)));
        outcome.await.unwrap_or(Err(Failure::EngineStopped))
    }

    pub fn is_alive(&self) -> bool {
        self.life.has_changed().is_ok()
    }

    /// Resolves if the thread dies, which takes a bug outside any one request's work.
    pub async fn stopped(&self) {
        let _ = self.life.clone().changed().await;
    }

    /// Fails every request, now and later.
    pub fn halt(&self) {
        let _ = self.commands.send(Command::Halt);
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Absent without a disk cache.
    pub fn disk_stats(&self) -> Option<&DiskStats> {
        self.disk_stats.as_deref()
    }

    /// For a process that is about to end: gives the disk cache a while to save what is left.
    pub async fn flush_disk(&self) {
        let flush = |stepper: &mut Stepper| {
            stepper.flush_disk();
            Ok(())
        };
        if self.disk_stats.is_some() {
            let _ = self.call(flush).await;
        }
    }

    /// As of the latest step.
    pub fn stats(&self) -> Stats {
        *self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sleeps on the inbox whenever there is nothing to compute.
fn run(stepper: &mut Stepper, inbox: &mpsc::Receiver<Command>, stats: &Mutex<Stats>) {
    let (mut is_busy, mut is_halted) = (false, false);
    loop {
        let first = if is_busy {
            None
        } else if stepper.awaits_disk() {
            match inbox.recv_timeout(DISK_POLL) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                outcome => outcome.ok(),
            }
        } else {
            let Ok(command) = inbox.recv() else { return };
            Some(command)
        };
        for command in first.into_iter().chain(inbox.try_iter()) {
            match command {
                Command::Submit(request, outlet) => stepper.submit(*request, outlet),
                Command::Wake => {}
                Command::Call(call) => call(stepper),
                Command::Halt => is_halted = true,
            }
        }
        if is_halted {
            stepper.fail_all(&Failure::EngineStopped);
        }
        is_busy = stepper.step();
        *stats.lock().unwrap_or_else(PoisonError::into_inner) = stepper.stats();
    }
}
