//! What requests and keepers share, under one lock. No model and no [`Hold`] may be dropped while it is held.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{SetOnce, oneshot};

use super::facts::Facts;
use super::keep_alive::KeepAlive;
use super::options::{Offered, Opener, Reach, SetOptions};
use super::room::{Resident, victims};
use super::served::Served;
use super::tally::Tally;
use crate::generate::error::{Error, ErrorKind, Result};
use crate::generate::loaded::{Abilities, SamplingDefaults};
use crate::model::Workers;

pub struct Shared {
    pub workers: Arc<Workers>,
    /// Set as the server starts.
    pub setup: OnceLock<(SetOptions, Opener)>,
    state: Mutex<State>,
    /// Keepers wait on it.
    changed: Condvar,
    /// Set if the engine of a lone model dies.
    pub died: SetOnce<()>,
}

#[derive(Default)]
pub struct State {
    /// The named models come first. No slot is ever removed.
    pub slots: Vec<Slot>,
    /// The slots that wait for room, in order of arrival, with the bytes that each needs.
    pub line: VecDeque<(usize, u64)>,
    pub has_started: bool,
    /// Every request fails from now on.
    pub is_halted: bool,
    /// Nobody can reach the set any more.
    pub is_dropped: bool,
}

pub struct Slot {
    pub offered: Offered,
    pub reach: Reach,
    /// Absent until its files have been opened, and if that failed.
    pub facts: Option<Facts>,
    pub defaults: SamplingDefaults,
    /// For a model of the hub's cache: how new its files were when they were last looked at.
    pub examined: Option<SystemTime>,
    /// As they were last read from its files, with how new those were.
    pub abilities: Option<(SystemTime, Abilities)>,
    /// In Unix seconds.
    pub created: i64,
    /// As of its latest load.
    pub fingerprint: String,
    pub context_len: Option<usize>,
    pub model: Option<Served>,
    /// Whether it is on its way out, and so takes no more requests.
    pub is_leaving: bool,
    /// Its part of the budget, from before it loads until its memory has returned.
    pub bytes: u64,
    pub has_keeper: bool,
    pub waiters: Vec<Waiter>,
    pub users: usize,
    /// When it fell idle, or else when it last took a request.
    pub last_use: Instant,
    /// As its latest request asked.
    pub keep_alive: KeepAlive,
    pub tally: Tally,
}

pub struct Waiter {
    pub keep_alive: Option<KeepAlive>,
    pub outcome: oneshot::Sender<Result<Hold>>,
}

/// Keeps a model loaded until it is dropped.
pub struct Hold {
    model: Served,
    shared: Arc<Shared>,
    slot: usize,
}

impl Shared {
    pub fn new(workers: Arc<Workers>) -> Self {
        let (state, changed) = Default::default();
        Self { workers, setup: OnceLock::new(), state, changed, died: SetOnce::new() }
    }

    pub fn setup(&self) -> Result<&(SetOptions, Opener)> {
        self.setup.get().ok_or_else(loading)
    }

    pub fn is_lone(&self) -> bool {
        self.setup.get().is_some_and(|(options, _)| options.is_lone())
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`Shared::lock`], for a change that keepers may be waiting for.
    pub fn change(&self) -> MutexGuard<'_, State> {
        let state = self.lock();
        self.announce();
        state
    }

    /// Call it with the lock held.
    pub fn announce(&self) {
        self.changed.notify_all();
    }

    /// Waits for a change, or until the deadline.
    pub fn wait<'a>(&self, state: MutexGuard<'a, State>, deadline: Option<Instant>) -> MutexGuard<'a, State> {
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(time) => self.changed.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0,
            None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
        }
    }

    /// Absent unless the model is loaded and takes requests.
    pub fn admit(
        self: &Arc<Self>,
        state: &mut State,
        slot: usize,
        keep_alive: Option<KeepAlive>,
    ) -> Option<Hold> {
        let hold = self.hold(state, slot)?;
        let own = &mut state.slots[slot];
        (own.last_use, own.keep_alive) = (Instant::now(), keep_alive.unwrap_or(own.offered.keep_alive));
        Some(hold)
    }

    /// As [`Shared::admit`], for what is no request to the model.
    pub fn hold(self: &Arc<Self>, state: &mut State, slot: usize) -> Option<Hold> {
        let own = &mut state.slots[slot];
        let model = own.model.as_ref().filter(|model| !own.is_leaving && model.is_alive())?.clone();
        own.users += 1;
        Some(Hold { model, shared: Arc::clone(self), slot })
    }

    /// Whether the model takes requests, and need not make room for another.
    pub fn is_open(&self, state: &State, slot: usize) -> bool {
        state.slots[slot].takes_requests() && !self.must_leave(state, slot)
    }

    /// Whether the model is to leave for the one that is first in line, once it is idle.
    pub fn must_leave(&self, state: &State, slot: usize) -> bool {
        let Some(&(_, needed)) = state.line.front() else { return false };
        let leaving = state.slots.iter().filter(|slot| slot.is_leaving).map(|slot| slot.bytes).sum();
        let residents =
            state.slots.iter().enumerate().filter(|(_, own)| own.is_loaded()).map(|(slot, own)| Resident {
                slot,
                bytes: own.bytes,
                is_busy: own.users > 0,
                last_use: own.last_use,
            });
        victims(residents.collect(), self.shortfall(state, needed).saturating_sub(leaving)).contains(&slot)
    }

    /// How far so many more bytes would go beyond the budget.
    pub fn shortfall(&self, state: &State, needed: u64) -> u64 {
        let budget = self.setup.get().and_then(|(options, _)| options.budget).unwrap_or(u64::MAX);
        state.slots.iter().map(|slot| slot.bytes).fold(needed, u64::saturating_add).saturating_sub(budget)
    }
}

impl Slot {
    pub fn new(offered: Offered, reach: Reach) -> Self {
        Self {
            reach,
            facts: None,
            defaults: SamplingDefaults::default(),
            examined: None,
            abilities: None,
            created: chrono::Utc::now().timestamp(),
            fingerprint: String::new(),
            context_len: None,
            model: None,
            is_leaving: false,
            bytes: 0,
            has_keeper: false,
            waiters: Vec::new(),
            users: 0,
            last_use: Instant::now(),
            keep_alive: offered.keep_alive,
            tally: Tally::new(offered.options.name()),
            offered,
        }
    }

    pub fn name(&self) -> &str {
        self.offered.options.name()
    }

    pub fn is_loaded(&self) -> bool {
        self.model.is_some() && !self.is_leaving
    }

    /// A model that has expired is gone for its clients at once, though its keeper has yet to wake and unload it.
    pub fn takes_requests(&self) -> bool {
        self.is_loaded() && !self.has_expired()
    }

    /// How long it stays loaded if no further request comes. Absent for no limit.
    pub fn time_left(&self) -> Option<Duration> {
        match self.keep_alive {
            KeepAlive::For(time) if self.users > 0 => Some(time),
            KeepAlive::For(time) => Some(time.saturating_sub(self.last_use.elapsed())),
            KeepAlive::Forever => None,
        }
    }

    pub fn has_expired(&self) -> bool {
        self.users == 0 && self.time_left() == Some(Duration::ZERO)
    }

    /// Forgets the requests whose clients have left.
    pub fn has_waiters(&mut self) -> bool {
        self.waiters.retain(|waiter| !waiter.outcome.is_closed());
        !self.waiters.is_empty()
    }

    pub fn refuse_waiters(&mut self, error: &Error) {
        self.waiters.drain(..).for_each(|waiter| _ = waiter.outcome.send(Err(error.clone())));
    }
}

impl Hold {
    pub fn model(&self) -> &Served {
        &self.model
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let slot = &mut state.slots[self.slot];
        slot.users -= 1;
        if slot.users == 0 {
            slot.last_use = Instant::now();
            self.shared.announce();
        }
    }
}

pub fn loading() -> Error {
    Error::new(ErrorKind::Unavailable, "the model is loading")
}

pub fn no_model(problem: String) -> Error {
    Error { kind: ErrorKind::NoModel, ..Error::invalid("model", problem) }
}

pub fn halted() -> Error {
    Error::new(ErrorKind::Unavailable, "the server is shutting down")
}
