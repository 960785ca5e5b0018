//! An entry's contents: the model's block or state, and then the draft model's.

use anyhow::{Context, Result};

use super::entry::{EntryFormat, VERSION};
use crate::engine::hashing::Scope;
use crate::engine::probe::read_probe;
use crate::engine::scheduler::PoolName;
use crate::model::{BlockId, Capacity, Model, Store};

const STORES: [Store; 3] = [Store::Full, Store::Window, Store::States];

/// The model and any draft model, which use the same block numbers.
pub struct Models<'a>(pub &'a mut Box<dyn Model>, pub Option<&'a mut Box<dyn Model>>);

pub struct Contents {
    pub format: EntryFormat,
    /// Where the draft model's bytes start, by pool.
    splits: [usize; 3],
}

impl Contents {
    /// The fingerprint narrows the model's `scope` by what the models make of a fixed prompt. So it also
    /// tells apart two builds of one version that round or lay out their caches differently.
    pub fn probe(Models(model, draft): Models, cache: &Capacity, scope: Scope) -> Result<Self> {
        let mut scope = scope.narrowed(&VERSION.to_le_bytes());
        let (mut sizes, mut splits) = ([0; 3], None);
        for model in [Some(model), draft].into_iter().flatten() {
            read_probe(model.as_mut())?;
            scope = scope.narrowed(&model.digest());
            for (pool, store) in [cache.full, cache.window, cache.states].into_iter().enumerate() {
                let bytes = if store.count > 0 { model.export_block(STORES[pool], 0)? } else { Vec::new() };
                scope = scope.narrowed(&bytes);
                sizes[pool] += bytes.len();
            }
            splits.get_or_insert(sizes);
        }
        Ok(Self { format: EntryFormat { fingerprint: scope.0, sizes }, splits: splits.unwrap_or(sizes) })
    }

    pub fn export(&self, Models(model, draft): &Models, pool: PoolName, block: BlockId) -> Result<Vec<u8>> {
        let mut bytes = model.export_block(STORES[pool as usize], block)?;
        if let Some(draft) = draft {
            let more = draft.export_block(STORES[pool as usize], block)?;
            bytes.reserve_exact(more.len());
            bytes.extend(more);
        }
        Ok(bytes)
    }

    pub fn import(&self, models: &mut Models, pool: PoolName, block: BlockId, bytes: &[u8]) -> Result<()> {
        let (Models(model, draft), store) = (models, STORES[pool as usize]);
        let (own, rest) =
            bytes.split_at_checked(self.splits[pool as usize]).context("the entry is too short")?;
        model.import_block(store, block, own)?;
        draft.iter_mut().try_for_each(|draft| draft.import_block(store, block, rest))
    }
}
