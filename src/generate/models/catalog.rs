//! Finds models by name, among the named ones and in the hub's cache, and lists them. All of it may read files.

use std::time::SystemTime;

use super::facts::Facts;
use super::keep_alive::KeepAlive;
use super::keeper::{contained, failure, open};
use super::options::Reach;
use super::room;
use super::set::{Models, untagged};
use super::state::{Hold, Slot, no_model};
use crate::generate::error::{Error, ErrorKind, Result};
use crate::generate::loaded::{Abilities, SamplingDefaults};
use crate::generate::task::ModelTask;
use crate::model::{self, CachedModel};

/// In the refusal of an unknown name.
const MOST_NAMED: usize = 5;

/// What a request wants of its model.
#[derive(Clone, Copy, Default)]
pub struct Need {
    /// A model for another task is refused before it is loaded.
    pub task: Option<ModelTask>,
    /// In place of the model's own, until its next request.
    pub keep_alive: Option<KeepAlive>,
}

/// A model that is offered, and may not be loaded.
pub struct Found {
    slot: usize,
    facts: Facts,
    pub foreseen: Foreseen,
}

/// What a reply can say of its model before that has loaded.
pub struct Foreseen {
    pub name: String,
    /// Empty until it has been loaded once.
    pub fingerprint: String,
    pub(in crate::generate) defaults: SamplingDefaults,
}

pub struct Listed {
    /// Requests may use any of them. Replies give the first.
    pub names: Vec<String>,
    /// The folder, file or hub id that the model comes from.
    pub source: String,
    /// When it was first offered, in Unix seconds.
    pub created: i64,
    pub facts: Facts,
    pub loaded: Option<Loaded>,
}

pub struct Loaded {
    /// With its whole cache.
    pub bytes: u64,
    /// If no further request comes. Absent for never.
    pub expires: Option<SystemTime>,
    pub fingerprint: String,
}

impl Models {
    /// The model of this name, or else the default one.
    pub fn find(&self, name: Option<&str>) -> Result<Found> {
        let slot = self.slot_named(name)?;
        let known = self.0.lock().slots[slot].facts.clone();
        let facts = known.map_or_else(|| open(&self.0, slot, None).map(|opened| opened.facts), Ok)?;
        let own = &self.0.lock().slots[slot];
        let foreseen = Foreseen {
            name: own.name().to_owned(),
            fingerprint: own.fingerprint.clone(),
            defaults: own.defaults,
        };
        Ok(Found { slot, facts, foreseen })
    }

    /// Holds the model if it is ready, and refuses one that never will be. Otherwise [`Models::hold`] waits for it.
    pub fn try_hold(&self, found: &Found, need: Need) -> Result<Option<Hold>> {
        if let Some(asked) = need.task.filter(|&task| task != found.facts.task) {
            return Err(found.facts.task.refusal(&found.foreseen.name, asked));
        }
        let mut state = self.0.lock();
        if !state.slots[found.slot].is_loaded() {
            room::size(&self.0.setup()?.0, &state.slots[found.slot].offered.options, &found.facts)?;
        }
        Ok(self.try_slot(&mut state, found.slot, need.keep_alive))
    }

    /// Waits for room, and for the model to load.
    pub async fn hold(&self, found: &Found, need: Need) -> Result<Hold> {
        self.wait_for_slot(found.slot, need.keep_alive, None).await
    }

    /// Has a model unloaded as soon as it is idle, unless another request comes first.
    pub fn unload(&self, name: Option<&str>) -> Result<()> {
        self.slot_named(name).map(|slot| self.expire(slot))
    }

    /// The models that can be used: the named ones in their order, and then those of the hub's cache.
    pub fn list(&self) -> Result<Vec<Listed>> {
        self.check_started()?;
        let (options, _) = self.0.setup()?;
        let cached = if options.cached.is_some() { model::cached_models() } else { Vec::new() };
        let mut slots = Vec::from_iter(0..options.named.len());
        for &slot in &slots {
            if self.0.lock().slots[slot].facts.is_none() {
                let _ = open(&self.0, slot, None);
            }
        }
        for model in &cached {
            let slot = self.adopt(model)?;
            if !slots.contains(&slot) {
                self.examine(slot, model);
                slots.push(slot);
            }
        }
        let state = self.0.lock();
        // Its files may have been removed since it was loaded.
        let gone =
            (0..state.slots.len()).filter(|slot| state.slots[*slot].is_loaded() && !slots.contains(slot));
        Ok(slots.iter().copied().chain(gone).filter_map(|slot| listed(&state.slots[slot])).collect())
    }

    pub fn describe(&self, name: Option<&str>) -> Result<Listed> {
        let Found { slot, facts, .. } = self.find(name)?;
        Ok(listed_with(&self.0.lock().slots[slot], facts))
    }

    /// Of a model that generates, whether it is loaded or not.
    pub fn abilities(&self, name: Option<&str>) -> Result<Abilities> {
        if let Some(model) = self.peek(name) {
            return Ok(Abilities::of(model.generating()?));
        }
        let Found { slot, facts, .. } = self.find(name)?;
        let (known, options) = {
            let own = &self.0.lock().slots[slot];
            (own.abilities.clone(), own.offered.options.clone())
        };
        if let Some((_, abilities)) = known.filter(|(modified, _)| *modified == facts.modified) {
            return Ok(abilities);
        }
        let folder = open(&self.0, slot, None)?.folder;
        let abilities = contained(|| Abilities::read(&folder, &options));
        let abilities = abilities.map_err(|error| failure(&self.0, options.name(), &error))?;
        self.0.lock().slots[slot].abilities = Some((facts.modified, abilities.clone()));
        Ok(abilities)
    }

    fn slot_named(&self, name: Option<&str>) -> Result<usize> {
        let known = self.slot_of(&self.0.lock(), name);
        match (known, name) {
            (Err(error), Some(name)) if error.kind == ErrorKind::NoModel && !self.0.is_lone() => {
                let offers_cache = self.0.setup()?.0.cached.is_some();
                match offers_cache.then(|| model::find_cached(untagged(name))) {
                    Some(Ok(model)) => self.adopt(&model),
                    _ => Err(self.suggest(name).unwrap_or(error)),
                }
            }
            (known, _) => known,
        }
    }

    /// The refusal of a name, with those that may have been meant. Absent if there are many, and none is like it.
    fn suggest(&self, name: &str) -> Option<Error> {
        let offered = Vec::from_iter(self.list().ok()?.into_iter().flat_map(|model| model.names));
        let alike = model::names_alike(name, offered.clone());
        let advice = match alike.is_empty() {
            false => format!("did you mean {}?", alike.join(" or ")),
            true if (1..=MOST_NAMED).contains(&offered.len()) => format!("it has {}", offered.join(", ")),
            true => return None,
        };
        Some(no_model(format!("this server has no model {name:?}; {advice}")))
    }

    /// The slot of a cached model. One that the operator has named keeps its own, with its settings.
    fn adopt(&self, model: &CachedModel) -> Result<usize> {
        let (template, mut state) = (&self.0.setup()?.0.cached, self.0.lock());
        let of_source = |slot: &Slot| slot.offered.options.source.eq_ignore_ascii_case(&model.name);
        let known = self.slot_of(&state, Some(&model.name));
        let known = known.or_else(|error| state.slots.iter().position(of_source).ok_or(error));
        known.or_else(|error| {
            let mut offered = template.clone().ok_or(error)?;
            offered.options.source.clone_from(&model.name);
            state.slots.push(Slot::new(offered, Reach::Cache));
            Ok(state.slots.len() - 1)
        })
    }

    /// Opening a GGUF file is slow, so it is done again only when the files have changed.
    fn examine(&self, slot: usize, model: &CachedModel) {
        if self.0.lock().slots[slot].examined != Some(model.modified) {
            let _ = open(&self.0, slot, None);
            self.0.lock().slots[slot].examined = Some(model.modified);
        }
    }
}

fn listed(slot: &Slot) -> Option<Listed> {
    Some(listed_with(slot, slot.facts.clone()?))
}

fn listed_with(slot: &Slot, facts: Facts) -> Listed {
    let options = &slot.offered.options;
    Listed {
        names: options.all_names().to_vec(),
        source: options.source.clone(),
        created: slot.created,
        facts: Facts { context_len: slot.context_len.unwrap_or(facts.context_len), ..facts },
        loaded: slot.takes_requests().then(|| Loaded {
            bytes: slot.bytes,
            expires: slot.time_left().map(|time| SystemTime::now() + time),
            fingerprint: slot.fingerprint.clone(),
        }),
    }
}
