//! The threads that run the kernels.
//!
//! A forward pass is hundreds of jobs of a few microseconds, so workers spin between jobs and sleep
//! only when none has come for a while. Items come from a shared counter and a job ends when its
//! items are done: a worker that lost its core to an HTTP thread holds nobody up unless it has one.
//!
//! Each model has a [share](Workers::share) of the threads, and they take turns by the [`lease`].

mod lease;
mod read_ahead;

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use self::lease::{Lease, Rota, Tenant};
use self::read_ahead::ReadAhead;

const SPIN_TIME: Duration = Duration::from_millis(1);
const SPINS_PER_YIELD: u32 = 256;
/// Set in `Shared::unclaimed` when items are to be claimed singly.
const SINGLY: usize = 1 << (usize::BITS - 1);
/// Items for each thread in one lease of work that is not a step, such as loading, while others share the threads.
const ITEMS_PER_LEASE: usize = 8;

pub struct Workers {
    pool: Arc<Pool>,
    /// Absent for the one that started the threads, which takes no turns.
    tenant: Option<Tenant>,
    /// Its part of `Shared::resting`.
    resting: AtomicUsize,
}

struct Pool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    busy: AtomicBool,
    rota: Arc<Rota>,
}

#[derive(Default)]
struct Shared {
    threads: usize,
    /// Valid for whoever holds a claim on some of its items.
    job: AtomicPtr<Job<'static>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    sleepers: AtomicUsize,
    closing: AtomicBool,
    /// How many of the threads take no jobs for now.
    resting: AtomicUsize,
    /// See [`Workers::expect_to_read`].
    upcoming: AtomicPtr<u8>,
}

struct Job<'a> {
    items: usize,
    work: &'a (dyn Fn(Range<usize>) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Workers {
    /// `threads` counts the thread that submits jobs, which works on them too.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared { threads: threads.max(1), ..Shared::default() });
        let mut pool =
            Pool { shared, threads: Vec::new(), busy: AtomicBool::new(false), rota: Arc::default() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.threads.push(
                thread::Builder::new().name(format!("worker-{index}")).spawn(move || shared.serve(index))?,
            );
        }
        Ok(Self { pool: Arc::new(pool), tenant: None, resting: AtomicUsize::new(0) })
    }

    /// The same threads, for one model. One thread at a time may use a share. `on_drop` tells its owner
    /// that whatever ran on it is gone.
    pub fn share(&self, on_drop: impl FnOnce() + Send + Sync + 'static) -> Arc<Self> {
        let tenant = Some(Tenant::new(&self.pool.rota, Box::new(on_drop)));
        Arc::new(Self { pool: Arc::clone(&self.pool), tenant, resting: AtomicUsize::new(0) })
    }

    /// Waits for this share's turn, which lasts until the result is dropped. A job that is run without one
    /// takes its own.
    pub fn lease(&self) -> Option<Lease<'_>> {
        self.tenant.as_ref().filter(|tenant| !tenant.has_lease()).map(Tenant::lease)
    }

    pub fn threads(&self) -> usize {
        self.pool.shared.threads
    }

    /// How much of the work that is `left` a thread should take at once. Portions start large, so that memory
    /// is read in order, and shrink, so that the threads finish together.
    pub fn portion(&self, left: usize) -> usize {
        self.pool.shared.portion(left)
    }

    /// Rests this many threads until the next call, to leave their cores to other work. A thread that
    /// had to share its core would hold up every job in which it lost that core with an item in hand.
    pub fn leave_cores(&self, cores: usize) {
        let before = self.resting.swap(cores, SeqCst);
        self.pool.shared.resting.fetch_add(cores.wrapping_sub(before), SeqCst);
        if before > cores {
            self.pool.wake();
        }
    }

    /// Says where the first items of a later job are likely to be in memory. A wrong guess does no harm.
    pub(super) fn expect_to_read(&self, start: *const u8) {
        self.pool.shared.upcoming.store(start.cast_mut(), Relaxed);
    }

    /// Covers `0..items` of equal cost with ranges, each one [portion](Self::portion).
    pub fn for_ranges(&self, items: usize, work: impl Fn(Range<usize>) + Sync) {
        let _lease = self.lease();
        self.pool.run(items, 0, &work);
    }

    /// Runs `work` on each of `items`, whose costs may differ.
    pub fn for_each<T: Send>(&self, items: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        // Packing one large matrix can take seconds, which other models must not wait for.
        let takes_turns =
            self.tenant.as_ref().is_some_and(|tenant| !tenant.has_lease() && tenant.has_company());
        for items in items.chunks(if takes_turns { ITEMS_PER_LEASE * self.threads() } else { usize::MAX }) {
            let _lease = self.lease();
            self.pool.run(items.len(), SINGLY, &|range| {
                for item in &items[range] {
                    item.lock().unwrap_or_else(PoisonError::into_inner).take().map(&work);
                }
            });
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.leave_cores(0);
    }
}

impl Pool {
    /// A job within a job runs on the thread that submits it.
    fn run(&self, items: usize, flags: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        if items <= 1 || self.threads.is_empty() || self.busy.swap(true, Acquire) {
            return work(0..items);
        }
        let job = Job { items, work, panic: Mutex::new(None) };
        let shared = &*self.shared;
        shared.job.store(std::ptr::from_ref(&job).cast::<Job<'static>>().cast_mut(), Relaxed);
        shared.unfinished.store(items, Relaxed);
        shared.unclaimed.store(items | flags, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.wake();
        }
        shared.help();
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
        self.busy.store(false, Release);
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    fn wake(&self) {
        self.threads.iter().for_each(|handle| handle.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.wake();
    }
}

impl Shared {
    fn has_work(&self) -> bool {
        self.unclaimed.load(SeqCst) & !SINGLY > 0
    }

    fn portion(&self, left: usize) -> usize {
        (2 * left).div_ceil(3 * self.threads)
    }

    fn serve(&self, index: usize) {
        // Only one worker can get a job's first items.
        let mut read_ahead = (index == 1).then(ReadAhead::new);
        let mut look_for_work = || {
            read_ahead.iter_mut().for_each(|read_ahead| read_ahead.step(self.upcoming.load(Relaxed)));
            self.has_work()
        };
        while !self.closing.load(SeqCst) {
            if index <= self.resting.load(SeqCst) {
                thread::park();
            } else if spin_until(&mut look_for_work) {
                self.help();
            } else {
                self.sleepers.fetch_add(1, SeqCst);
                if !self.has_work() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Works on the current job until all its items are claimed.
    fn help(&self) {
        let share = |state: usize| if state & SINGLY == 0 { self.portion(state) } else { 1 };
        let claim = |state: usize| (state & !SINGLY > 0).then(|| state - share(state));
        while let Ok(state) = self.unclaimed.fetch_update(Acquire, Relaxed, claim) {
            // SAFETY: `run` stored the job before it offered the items just claimed, and keeps it
            // alive until they are counted as finished below.
            let job = unsafe { &*self.job.load(Relaxed) };
            // The first range is the submitter's. It lies last, to leave the start to the worker that read ahead.
            let last_range = if state & SINGLY == 0 { share(job.items) } else { 0 };
            let claimed = job.items - (state & !SINGLY);
            let first = claimed.checked_sub(last_range).unwrap_or(job.items - last_range);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.work)(first..first + share(state)))) {
                *job.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            }
            self.unfinished.fetch_sub(share(state), Release);
        }
    }
}

/// Whether `ready` came true within the spin time. Yields now and then, to share the core.
fn spin_until(mut ready: impl FnMut() -> bool) -> bool {
    let mut deadline = None;
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = Instant::now();
        if now > *deadline.get_or_insert(now + SPIN_TIME) {
            return false;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_runs_exactly_once() {
        let workers = Workers::new(4).unwrap();
        for items in 0..200 {
            let counts: Vec<_> = (0..items).map(|_| AtomicUsize::new(0)).collect();
            let count = |count: &AtomicUsize| _ = count.fetch_add(1, Relaxed);
            workers.for_ranges(items, |range| counts[range].iter().for_each(count));
            workers.for_each(&counts, count);
            assert!(counts.iter().all(|count| count.load(Relaxed) == 2), "{items} items");
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_workers_go_on() {
        let workers = Workers::new(3).unwrap();
        assert!(
            catch_unwind(AssertUnwindSafe(|| workers.for_each(0..9, |item| assert_ne!(item, 7)))).is_err()
        );
        // This ends only if three threads are at work together.
        let barrier = std::sync::Barrier::new(3);
        workers.for_each(0..3, |_| _ = barrier.wait());
    }

    #[test]
    fn each_of_two_shares_has_all_the_threads_whether_it_takes_a_lease_or_not() {
        let workers = Workers::new(3).unwrap();
        thread::scope(|scope| {
            for takes_lease in [true, false] {
                let share = workers.share(|| ());
                scope.spawn(move || {
                    for _ in 0..50 {
                        let _lease = takes_lease.then(|| share.lease());
                        // This ends only if three threads are at work together.
                        let barrier = std::sync::Barrier::new(3);
                        share.for_each(0..3, |_| share.for_ranges(1, |_| _ = barrier.wait()));
                    }
                });
            }
        });
    }

    #[test]
    fn a_long_job_that_takes_turns_runs_every_item_once() {
        let workers = Workers::new(2).unwrap();
        let (share, _other) = (workers.share(|| ()), workers.share(|| ()));
        let counts = Vec::from_iter((0..100).map(|_| AtomicUsize::new(0)));
        share.for_each(&counts, |count| _ = count.fetch_add(1, Relaxed));
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    fn jobs_end_while_threads_rest_and_those_threads_come_back() {
        let workers = Workers::new(3).unwrap();
        for resting in [1, 2, 0] {
            workers.leave_cores(resting);
            let barrier = std::sync::Barrier::new(3 - resting);
            workers.for_each(0..3 - resting, |_| _ = barrier.wait());
        }
    }
}
