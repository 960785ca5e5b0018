//! The arithmetic of the memory budget: what a model takes, and which models must leave for it.

use std::time::Instant;

use indicatif::HumanBytes;

use super::facts::Facts;
use super::options::SetOptions;
use crate::generate::error::{Error, Result};
use crate::generate::loaded::{ModelOptions, Speculate};
use crate::generate::task::ModelTask;
use crate::model::DEFAULT_CACHE_BYTES;

/// Beside other models, a cache gets this part of the budget by default.
const CACHES_IN_BUDGET: u64 = 8;
/// A default cache is not cut to less than this to make its model fit.
const LEAST_CACHE_BYTES: u64 = 64 << 20;

/// The options with the cache's size settled, and the memory that the model will then take. That never
/// depends on what else is loaded, since the context's length follows from it.
pub fn size(set: &SetOptions, options: &ModelOptions, facts: &Facts) -> Result<(ModelOptions, u64)> {
    let (mut options, weights) = (options.clone(), facts.weight_bytes);
    let Some(budget) = set.budget else { return Ok((options, weights)) };
    // A draft model's cache has as many blocks, which are smaller.
    let caches = if matches!(options.speculate, Speculate::DraftModel(_)) { 2 } else { 1 };
    let usual = DEFAULT_CACHE_BYTES.min(if set.is_lone() { budget } else { budget / CACHES_IN_BUDGET });
    let left = (budget.saturating_sub(weights) / caches).max(LEAST_CACHE_BYTES);
    let cache = match facts.task {
        ModelTask::Generate => {
            options.weights.cache_bytes.get_or_insert(usual.min(left)).saturating_mul(caches)
        }
        _ => 0,
    };
    let bytes = weights.saturating_add(cache);
    if bytes > budget {
        let [bytes, cache, budget] = [bytes, cache, budget].map(HumanBytes);
        let problem = format!(
            "{} needs {bytes} of memory, of which {cache} is its KV cache, and --memory-budget is {budget}; \
             raise that, or make the model smaller with --quantize or --kv-cache-size",
            options.name(),
        );
        return Err(Error::invalid("model", problem));
    }
    Ok((options, bytes))
}

/// A loaded model.
pub struct Resident {
    pub slot: usize,
    pub bytes: u64,
    pub is_busy: bool,
    /// When it fell idle, or else when it last took a request. A busy model that has been chosen takes none,
    /// so it stays chosen until it is idle.
    pub last_use: Instant,
}

/// The slots to unload to free `shortfall` bytes: idle models before busy ones, and the least recently used
/// first. Empty if all of them would not be enough.
pub fn victims(mut residents: Vec<Resident>, shortfall: u64) -> Vec<usize> {
    let total = residents.iter().map(|resident| resident.bytes).fold(0, u64::saturating_add);
    let Some(mut spare) = total.checked_sub(shortfall) else { return Vec::new() };
    residents.sort_by_key(|resident| (resident.is_busy, resident.last_use));
    // From the most wanted down, each stays if the others are enough.
    let mut must_leave =
        |resident: &Resident| spare.checked_sub(resident.bytes).map(|rest| spare = rest).is_none();
    residents
        .into_iter()
        .rev()
        .filter(|resident| must_leave(resident))
        .map(|resident| resident.slot)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each is a size and whether it is busy, from the least recently used on.
    fn chosen(residents: &[(u64, bool)], shortfall: u64) -> Vec<usize> {
        let start = Instant::now();
        let resident = |(slot, &(bytes, is_busy))| Resident {
            slot,
            bytes,
            is_busy,
            last_use: start + Duration::from_secs(slot as u64),
        };
        let mut slots = victims(residents.iter().enumerate().map(resident).collect(), shortfall);
        slots.sort_unstable();
        slots
    }

    #[test]
    fn the_least_recently_used_leave_and_no_more_than_must() {
        let idle = [(10, false); 3];
        assert!(chosen(&idle, 0).is_empty() && chosen(&idle, 31).is_empty());
        assert_eq!([1, 10, 11].map(|shortfall| chosen(&idle, shortfall)), [vec![0], vec![0], vec![0, 1]]);
        assert_eq!(chosen(&[(1, false), (10, false)], 10), [1]);
    }

    #[test]
    fn a_busy_model_is_chosen_only_if_the_idle_ones_are_not_enough() {
        let residents = [(10, true), (10, true), (4, false), (4, false)];
        assert_eq!(
            [8, 10, 12].map(|shortfall| chosen(&residents, shortfall)),
            [vec![2, 3], vec![0], vec![0, 2]]
        );
    }
}
