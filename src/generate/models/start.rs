//! Loads the named models as the server starts.

use anyhow::{anyhow, bail, ensure};

use super::keeper::open;
use super::options::{Opener, Reach, SetOptions};
use super::room;
use super::set::{Models, untagged};
use super::state::{Hold, Slot};
use crate::generate::blocking::block_on;
use crate::generate::error::Result;

impl Models {
    /// Finds or downloads each named model, and loads those that fit, in order. It fails only if it leaves
    /// nothing to offer. This blocks, possibly for minutes.
    pub fn start(&self, options: SetOptions, opener: Opener) -> anyhow::Result<Vec<Hold>> {
        options.check_names()?;
        let slots = options.named.iter().map(|offered| Slot::new(offered.clone(), Reach::Disk));
        self.0.lock().slots.extend(slots);
        let (count, has_others) = (options.named.len(), options.cached.is_some());
        self.0.setup.set((options, opener)).map_err(|_| anyhow!("a server starts once"))?;
        let (mut holds, mut failures) = (Vec::new(), 0);
        for slot in 0..count {
            match self.preload(slot) {
                Ok(hold) => holds.extend(hold),
                Err(error) if self.0.is_lone() => bail!(error.problem),
                Err(error) => {
                    tracing::error!("{error}");
                    failures += 1;
                }
            }
        }
        ensure!(failures < count || has_others, "none of the models could be loaded");
        self.0.lock().has_started = true;
        Ok(holds)
    }

    /// Absent if the model has to wait for its first request, since those before it have taken the room.
    fn preload(&self, slot: usize) -> Result<Option<Hold>> {
        let opened = open(&self.0, slot, Some(Reach::Hub))?;
        let state = self.0.lock();
        let (_, bytes) = room::size(&self.0.setup()?.0, &state.slots[slot].offered.options, &opened.facts)?;
        if self.0.shortfall(&state, bytes) > 0 {
            tracing::info!(
                "{} does not fit beside the others, and loads on first use",
                state.slots[slot].name()
            );
            return Ok(None);
        }
        drop(state);
        block_on(self.wait_for_slot(slot, None, Some(opened))).map(Some)
    }
}

impl SetOptions {
    fn check_names(&self) -> anyhow::Result<()> {
        for (index, offered) in self.named.iter().enumerate() {
            let earlier = || self.named[..index].iter().flat_map(|other| other.options.all_names());
            for name in offered.options.all_names() {
                ensure!(
                    earlier().all(|other| untagged(other) != untagged(name)),
                    "two models are called {name}; leave one out, or give each an alias in a --config file"
                );
            }
        }
        Ok(())
    }
}
