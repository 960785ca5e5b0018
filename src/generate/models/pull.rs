//! Downloads a model into the hub's cache at a request's wish.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc};

use super::keeper::contained;
use super::options::Reach;
use super::set::{Models, untagged};
use super::state::no_model;
use crate::generate::error::{Error, ErrorKind, Result, require};
use crate::model;

/// Downloads go on when their clients leave, so something else must bound them.
static DOWNLOADS: Semaphore = Semaphore::const_new(4);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub struct PullProgress {
    pub file: String,
    pub completed: u64,
    pub total: Option<u64>,
}

pub struct Pulling(mpsc::UnboundedReceiver<Result<PullProgress>>);

impl Pulling {
    /// Absent after an error, and once the model is offered.
    pub async fn next(&mut self) -> Option<Result<PullProgress>> {
        self.0.recv().await
    }
}

impl Models {
    pub fn allows_pull(&self) -> bool {
        self.0.setup().is_ok_and(|(options, _)| options.allows_pull)
    }

    /// Starts to download a model of the hub.
    pub fn pull(&self, name: &str) -> Result<Pulling> {
        require!(
            self.allows_pull(),
            "model",
            "this server downloads nothing on request; run `sconce pull` where it runs, or start it with --allow-pull"
        );
        let (sender, receiver) = mpsc::unbounded_channel();
        let name = {
            let state = self.0.lock();
            match self.slot_of(&state, Some(name)).map(|slot| &state.slots[slot]) {
                // What the operator has named is not for a request to update.
                Ok(slot) if slot.reach != Reach::Cache && slot.facts.is_some() => {
                    return Ok(Pulling(receiver));
                }
                _ => untagged(name).to_owned(),
            }
        };
        let turn = DOWNLOADS.try_acquire();
        let turn =
            turn.map_err(|_| Error::new(ErrorKind::QueueFull, "too many models are being downloaded"))?;
        let (reports, latest) = (sender.clone(), Mutex::new(None::<Instant>));
        let watcher = move |file: &str, completed, total| {
            let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
            if total == Some(completed) || latest.is_none_or(|time| time.elapsed() >= REPORT_INTERVAL) {
                *latest = Some(Instant::now());
                let _ = reports.send(Ok(PullProgress { file: file.to_owned(), completed, total }));
            }
        };
        let download = move || {
            if let Err(error) = contained(|| model::pull_watched(&name, Some(Arc::new(watcher)))) {
                let _ = sender.send(Err(no_model(format!("{error:#}"))));
            }
            drop(turn);
        };
        let thread = std::thread::Builder::new().name("pull".to_owned()).spawn(download);
        thread
            .map_err(|error| Error::new(ErrorKind::Unavailable, format!("cannot start a thread: {error}")))?;
        Ok(Pulling(receiver))
    }
}
