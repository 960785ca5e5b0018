//! How requests and the server's life cycle reach the models. Nothing here blocks, but for `flush`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::exposition::Exposition;
use super::keep_alive::KeepAlive;
use super::keeper::{Keeper, died};
use super::options::{Opened, Reach};
use super::served::Served;
use super::state::{Hold, Shared, State, Waiter, halted, loading, no_model};
use crate::generate::error::{Error, Result};
use crate::model::Workers;

/// Ollama's clients add it to a name that has no tag.
const LATEST: &str = ":latest";
/// Ollama has one of them before the name of a model on the hub.
const HUB_HOSTS: [&str; 2] = ["hf.co/", "huggingface.co/"];

pub struct Models(pub(super) Arc<Shared>);

/// A request's wait for its model. Dropping it tells the keeper, which may then have no reason to load it.
struct Wait<'a>(&'a Shared, oneshot::Receiver<Result<Hold>>);

impl Models {
    pub fn new(workers: Arc<Workers>) -> Self {
        Self(Arc::new(Shared::new(workers)))
    }

    /// Absent if the request would have to wait.
    pub(super) fn try_slot(
        &self,
        state: &mut State,
        slot: usize,
        keep_alive: Option<KeepAlive>,
    ) -> Option<Hold> {
        let is_next = state.slots[slot].waiters.is_empty() && self.0.is_open(state, slot);
        let hold = is_next.then(|| self.0.admit(state, slot, keep_alive)).flatten();
        // Which models must leave depends on which are busy.
        if !state.line.is_empty() {
            self.0.announce();
        }
        hold
    }

    pub(super) async fn wait_for_slot(
        &self,
        slot: usize,
        keep_alive: Option<KeepAlive>,
        opened: Option<Opened>,
    ) -> Result<Hold> {
        let (outcome, receiver) = oneshot::channel();
        {
            let mut state = self.0.change();
            if state.is_halted {
                return Err(halted());
            }
            state.slots[slot].waiters.push(Waiter { keep_alive, outcome });
            Keeper::ensure(&self.0, &mut state, slot, opened);
        }
        let mut wait = Wait(&self.0, receiver);
        (&mut wait.1).await.unwrap_or_else(|_| Err(halted()))
    }

    /// The slot that is known by this name, or else the default one.
    pub(super) fn slot_of(&self, state: &State, name: Option<&str>) -> Result<usize> {
        if !state.has_started {
            return Err(loading());
        }
        let Some(name) = name else {
            let has_default = state.slots.first().is_some_and(|slot| slot.reach != Reach::Cache);
            return has_default.then_some(0).ok_or_else(|| {
                Error::invalid(
                    "model",
                    "is needed, since this server has no default; /v1/models lists the names",
                )
            });
        };
        let find = |spelling: fn(&str) -> &str| {
            let is_named = |own: &str| spelling(own) == spelling(name);
            state
                .slots
                .iter()
                .position(|slot| slot.offered.options.all_names().iter().any(|own| is_named(own)))
        };
        find(|name| name).or_else(|| find(untagged)).ok_or_else(|| match &state.slots[..] {
            [only] if self.0.is_lone() => {
                no_model(format!("this server has the model {:?}, not {name:?}", only.name()))
            }
            _ => no_model(format!("this server has no model {name:?}; /v1/models lists those that it has")),
        })
    }

    /// The model, if it is loaded. It is not kept so.
    pub fn peek(&self, name: Option<&str>) -> Option<Served> {
        let state = self.0.lock();
        state.slots[self.slot_of(&state, name).ok()?].model.clone()
    }

    /// Holds a loaded model that `suits`. It loads none.
    pub fn hold_any(&self, suits: impl Fn(&Served) -> bool) -> Option<Hold> {
        let mut state = self.0.change();
        let slot = state
            .slots
            .iter()
            .position(|slot| slot.takes_requests() && slot.model.as_ref().is_some_and(&suits))?;
        self.0.hold(&mut state, slot)
    }

    /// Whether other replicas may pull the KV blocks of its models.
    pub fn offers_blocks(&self) -> Result<bool> {
        self.check_started()?;
        let state = self.0.lock();
        let mut transfers = state.slots.iter().filter_map(|slot| slot.offered.options.transfer.as_ref());
        Ok(transfers.any(|transfer| transfer.address.is_some()))
    }

    /// Has a model unloaded as soon as it is idle, unless another request comes first.
    pub(super) fn expire(&self, slot: usize) {
        self.0.change().slots[slot].keep_alive = KeepAlive::For(Duration::ZERO);
    }

    pub(super) fn check_started(&self) -> Result<()> {
        if self.0.lock().has_started { Ok(()) } else { Err(loading()) }
    }

    /// Passes once the models that are loaded at the start have been.
    pub fn check_ready(&self) -> Result<()> {
        self.check_started()?;
        if self.has_died() { Err(died()) } else { Ok(()) }
    }

    /// Resolves if the engine of a lone model dies, which takes a bug outside any one request's work.
    pub async fn died(&self) {
        self.0.died.wait().await;
    }

    pub fn has_died(&self) -> bool {
        let is_dead = |model: &Served| !model.is_alive();
        self.0.is_lone() && self.0.lock().slots.iter().filter_map(|slot| slot.model.as_ref()).any(is_dead)
            || self.0.died.initialized()
    }

    /// Fails every request, now and later.
    pub fn halt(&self) {
        let mut state = self.0.change();
        state.is_halted = true;
        for slot in &mut state.slots {
            slot.refuse_waiters(&halted());
            slot.model.iter().for_each(Served::halt);
        }
    }

    /// For a process that is about to end: blocks while the disk cache saves what is left.
    pub fn flush(&self) {
        let models = Vec::from_iter(self.0.lock().slots.iter().filter_map(|slot| slot.model.clone()));
        std::thread::scope(|scope| models.iter().for_each(|model| _ = scope.spawn(|| model.flush())));
    }

    /// Counts a request that was refused with this HTTP status, under the first model if it named none that exists.
    pub fn count_refusal(&self, name: Option<&str>, status: u16) {
        let state = self.0.lock();
        let slot = self.slot_of(&state, name).unwrap_or(0);
        state.slots.get(slot).filter(|_| state.has_started).inspect(|slot| slot.tally.refused(status));
    }

    /// The metrics of all models as of now, in Prometheus's text format.
    pub fn report_metrics(&self) -> Result<String> {
        self.check_started()?;
        let texts = Vec::from_iter(self.0.lock().slots.iter_mut().map(|slot| {
            slot.has_waiters();
            slot.tally.waiting.set(slot.waiters.len() as u64);
            slot.tally.text(slot.model.as_ref().map(Served::report_metrics), slot.bytes)
        }));
        let mut all = Exposition::default();
        texts.iter().for_each(|text| all.add(text));
        Ok(all.to_string())
    }
}

pub fn untagged(name: &str) -> &str {
    let name = HUB_HOSTS.iter().find_map(|host| name.strip_prefix(host)).unwrap_or(name);
    name.strip_suffix(LATEST).unwrap_or(name)
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.1.close();
        drop(self.0.change());
    }
}

impl Drop for Models {
    fn drop(&mut self) {
        self.0.change().is_dropped = true;
    }
}
