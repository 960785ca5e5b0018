//! A bound on the memory of entries that are on their way to or from the disk.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// For each direction. One entry may always be on its way, however large.
const LIMIT: usize = 128 << 20;

#[derive(Default)]
pub struct Allowance {
    taken: Mutex<usize>,
    freed: Condvar,
}

/// Dropping it gives the bytes back.
pub struct Lease(Arc<Allowance>, usize);

impl Allowance {
    fn lock(&self) -> MutexGuard<'_, usize> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let taken = self.lock();
        fits(*taken, bytes).then(|| self.lease(taken, bytes))
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Lease {
        let taken = self.freed.wait_while(self.lock(), |taken| !fits(*taken, bytes));
        self.lease(taken.unwrap_or_else(PoisonError::into_inner), bytes)
    }

    fn lease(self: &Arc<Self>, mut taken: MutexGuard<usize>, bytes: usize) -> Lease {
        *taken += bytes;
        Lease(Arc::clone(self), bytes)
    }
}

fn fits(taken: usize, bytes: usize) -> bool {
    taken == 0 || taken + bytes <= LIMIT
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.lock() -= self.1;
        self.0.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_stay_within_the_limit_unless_one_is_alone() {
        let allowance = Arc::<Allowance>::default();
        let huge = allowance.try_take(2 * LIMIT).unwrap();
        assert!(allowance.try_take(1).is_none());
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| allowance.take(LIMIT - 1));
            drop(huge);
            let _most = waiting.join().unwrap();
            assert_eq!([2, 1].map(|bytes| allowance.try_take(bytes).is_some()), [false, true]);
        });
    }
}
