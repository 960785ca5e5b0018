//! The thread that sees one model through: it waits for room, loads the model, and unloads it again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use indicatif::HumanBytes;

use super::options::{Opened, Reach};
use super::room;
use super::served::Served;
use super::state::{Shared, State, no_model};
use crate::generate::error::{Error, ErrorKind, Result};
use crate::generate::loaded::SamplingDefaults;

/// For an unloaded model's threads to end. Only a bug takes this long, and it must not hold up the others.
const LONGEST_UNLOAD: Duration = Duration::from_secs(30);

pub struct Keeper {
    shared: Arc<Shared>,
    slot: usize,
}

impl Keeper {
    /// For a slot that has a waiter. Its files may have been `opened` already.
    pub fn ensure(shared: &Arc<Shared>, state: &mut State, slot: usize, opened: Option<Opened>) {
        let (own, keeper) = (&mut state.slots[slot], Self { shared: Arc::clone(shared), slot });
        if own.has_keeper {
            return;
        }
        match std::thread::Builder::new().name("keeper".to_owned()).spawn(move || keeper.run(opened)) {
            Ok(_) => own.has_keeper = true,
            Err(error) => {
                own.refuse_waiters(&Error::new(
                    ErrorKind::Unavailable,
                    format!("cannot start a thread: {error}"),
                ));
            }
        }
    }

    fn run(self, mut opened: Option<Opened>) {
        loop {
            let outcome = self.keep(opened.take());
            let mut state = self.shared.change();
            let (has_started, own) = (state.has_started, &mut state.slots[self.slot]);
            (own.bytes, own.is_leaving) = (0, false);
            if let Err(error) = outcome {
                if has_started {
                    tracing::error!("{error}");
                }
                own.tally.failures.inc();
                own.refuse_waiters(&error);
            }
            own.has_keeper = own.has_waiters();
            if !own.has_keeper {
                return;
            }
        }
    }

    /// Returns once the model's memory is free again.
    fn keep(&self, opened: Option<Opened>) -> Result<()> {
        let Opened { folder, facts, load } =
            opened.map_or_else(|| open(&self.shared, self.slot, None), Ok)?;
        let options = self.shared.lock().slots[self.slot].offered.options.clone();
        let (options, bytes) = room::size(&self.shared.setup()?.0, &options, &facts)?;
        if !self.wait_for_room(bytes) {
            return Ok(());
        }
        // Only the model's own threads keep its share of the workers.
        let (has_ended, start) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let (shared, flag) = (Arc::clone(&self.shared), Arc::clone(&has_ended));
        let workers = self.shared.workers.share(move || {
            flag.store(true, SeqCst);
            drop(shared.change());
        });
        let model = contained(|| load(&options, &folder, &workers));
        drop((workers, folder));
        let model = model.map_err(|error| failure(&self.shared, options.name(), &error))?;
        let bytes = bytes.max(model.bytes(facts.weight_bytes));
        if !self.shared.is_lone() || self.shared.lock().has_started {
            let (memory, load_ms) = (HumanBytes(bytes).to_string(), start.elapsed().as_millis() as u64);
            tracing::info!(model = options.name(), memory, load_ms, "loaded");
        }
        let reason = self.serve(&model, bytes, &has_ended);
        self.unload(model, &has_ended);
        if let Some(reason) = reason {
            tracing::info!(model = options.name(), reason, "unloaded");
        }
        Ok(())
    }

    /// Takes its part of the budget in its turn. False if no request wants the model any more.
    fn wait_for_room(&self, bytes: u64) -> bool {
        let (place, mut state) = ((self.slot, bytes), self.shared.change());
        state.line.push_back(place);
        let is_wanted = loop {
            let is_wanted = state.slots[self.slot].has_waiters();
            if !is_wanted || state.line.front() == Some(&place) && self.shared.shortfall(&state, bytes) == 0 {
                break is_wanted;
            }
            state = self.shared.wait(state, None);
        };
        state.line.retain(|&other| other != place);
        state.slots[self.slot].bytes = if is_wanted { bytes } else { 0 };
        self.shared.announce();
        is_wanted
    }

    /// Lets requests in until the model is to leave. Says why, unless the server itself has ended.
    fn serve(&self, model: &Served, bytes: u64, has_ended: &AtomicBool) -> Option<&'static str> {
        let (shared, mut state) = (&self.shared, self.shared.change());
        if state.is_halted {
            model.halt();
        }
        let own = &mut state.slots[self.slot];
        (own.model, own.bytes, own.last_use) = (Some(model.clone()), bytes, Instant::now());
        (own.fingerprint, own.context_len) = (model.fingerprint().to_owned(), Some(model.context_len()));
        own.keep_alive = own.offered.keep_alive;
        own.tally.loads.inc();
        // The requests that it was loaded for get in whoever waits for its room, or it might serve nobody.
        let mut is_new = true;
        loop {
            if has_ended.load(SeqCst) || !model.is_alive() {
                break self.mourn(state, is_new);
            }
            let is_open = std::mem::take(&mut is_new) || shared.is_open(&state, self.slot);
            if is_open && state.slots[self.slot].has_waiters() {
                let waiters = std::mem::take(&mut state.slots[self.slot].waiters);
                let holds =
                    waiters.iter().map(|waiter| shared.admit(&mut state, self.slot, waiter.keep_alive));
                let holds = Vec::from_iter(holds);
                drop(state);
                for (waiter, hold) in waiters.into_iter().zip(holds) {
                    let _ = waiter.outcome.send(hold.ok_or_else(died));
                }
                state = shared.change();
                continue;
            }
            let must_leave = shared.must_leave(&state, self.slot);
            let (is_dropped, own) = (state.is_dropped, &mut state.slots[self.slot]);
            if own.users == 0 && (must_leave || is_dropped || own.has_expired()) {
                own.is_leaving = true;
                shared.announce();
                break (!is_dropped).then_some(if must_leave { "room" } else { "keep-alive" });
            }
            let deadline = own.time_left().filter(|_| own.users == 0).map(|time| Instant::now() + time);
            state = shared.wait(state, deadline);
        }
    }

    /// For an engine that has died. A server with a lone model ends with it. Others load it anew on request.
    fn mourn(&self, mut state: MutexGuard<State>, is_new: bool) -> Option<&'static str> {
        let is_lone = self.shared.is_lone();
        state.is_halted |= is_lone;
        let own = &mut state.slots[self.slot];
        own.is_leaving = true;
        own.tally.failures.inc();
        if is_lone || is_new {
            own.refuse_waiters(&died());
        }
        if is_lone {
            let _ = self.shared.died.set(());
        } else {
            tracing::error!(model = own.name(), "the engine has died");
        }
        self.shared.announce();
        // Its requests are failing, and their counts are still to come.
        while state.slots[self.slot].users > 0 {
            state = self.shared.wait(state, None);
        }
        Some("died")
    }

    fn unload(&self, model: Served, has_ended: &AtomicBool) {
        model.flush();
        let mut state = self.shared.lock();
        let own = &mut state.slots[self.slot];
        own.tally.retire(&model.report_metrics());
        let published = own.model.take();
        drop(state);
        drop((published, model));
        let (deadline, mut state) = (Instant::now() + LONGEST_UNLOAD, self.shared.lock());
        while !has_ended.load(SeqCst) {
            if Instant::now() >= deadline {
                return tracing::warn!(model = state.slots[self.slot].name(), "its memory has not returned");
            }
            state = self.shared.wait(state, Some(deadline));
        }
    }
}

/// Opens a slot's files, within its own reach unless another is given, and notes what they say. This blocks.
pub fn open(shared: &Shared, slot: usize, reach: Option<Reach>) -> Result<Opened> {
    let (_, opener) = shared.setup()?;
    let (options, own_reach) = {
        let own = &shared.lock().slots[slot];
        (own.offered.options.clone(), own.reach)
    };
    let opened = contained(|| opener(&options, reach.unwrap_or(own_reach)));
    let opened = opened.map_err(|error| failure(shared, options.name(), &error));
    // If they are broken, loading says so.
    let defaults = opened.as_ref().ok().and_then(|opened| SamplingDefaults::read(&opened.folder).ok());
    let own = &mut shared.lock().slots[slot];
    if own.model.is_none() {
        own.facts = opened.as_ref().ok().map(|opened| opened.facts.clone());
        own.defaults = options.sampling.or(defaults.unwrap_or_default());
    }
    opened
}

pub fn contained<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("loading the model met a bug")))
}

pub fn failure(shared: &Shared, name: &str, error: &anyhow::Error) -> Error {
    no_model(if shared.is_lone() { format!("{error:#}") } else { format!("cannot load {name}: {error:#}") })
}

pub fn died() -> Error {
    Error::new(ErrorKind::Unavailable, "the engine has died")
}
