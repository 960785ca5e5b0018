//! Remembers the few results that were used last.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Result;

pub struct Cache<K, V> {
    capacity: usize,
    /// The most recently used comes first.
    entries: Mutex<VecDeque<(K, V)>>,
}

impl<K: Clone + PartialEq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    /// `make` runs without the lock, so a slow one holds up no other caller.
    pub fn get_or_make(&self, key: &K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let known = self.lock().iter().find(|(known, _)| known == key).map(|(_, value)| value.clone());
        let value = known.map_or_else(make, Ok)?;
        let mut entries = self.lock();
        entries.retain(|(known, _)| known != key);
        entries.push_front((key.clone(), value.clone()));
        entries.truncate(self.capacity);
        Ok(value)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(K, V)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_unused_for_longest_goes_first() {
        let cache = Cache::new(2);
        let values: Vec<_> = ["a", "b", "a", "c", "a", "b"]
            .iter()
            .zip(0..)
            .map(|(key, new)| cache.get_or_make(key, || Ok(new)).unwrap())
            .collect();
        assert_eq!(values, [0, 1, 0, 3, 0, 5]);
    }

    #[test]
    fn the_lock_is_free_while_a_value_is_made() {
        let cache = Cache::new(2);
        assert_eq!(cache.get_or_make(&"slow", || Ok(cache.entries.try_lock().is_ok())), Ok(true));
    }
}
