//! Models take turns at the threads, and the one that has had the least time goes next.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long the threads are kept for a tenant that is owed time, between two of its steps. Otherwise two
/// models would alternate, and the one with the longer steps would get most of the time.
const GRACE: Duration = Duration::from_millis(2);
/// The most that a tenant is owed for the time in which it wanted nothing.
const CREDIT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Rota {
    accounts: Mutex<Accounts>,
    changed: Condvar,
    tenants: AtomicUsize,
}

pub struct Tenant {
    rota: Arc<Rota>,
    id: u64,
    has_lease: AtomicBool,
    on_drop: Option<Box<dyn FnOnce() + Send + Sync>>,
}

/// Dropping it ends the turn.
pub struct Lease<'a>(&'a Tenant);

/// The policy, apart from threads and clocks.
#[derive(Default)]
struct Accounts {
    /// The time that each tenant has had.
    used: BTreeMap<u64, Duration>,
    /// The most that a tenant had had when its turn began.
    floor: Duration,
    waiting: Vec<u64>,
    latest: Option<Turn>,
    next_id: u64,
}

#[derive(Clone, Copy)]
struct Turn {
    tenant: u64,
    is_over: bool,
    /// When it began, or else when it ended.
    since: Instant,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Go,
    Wait,
    WaitFor(Duration),
}

impl Accounts {
    fn open(&mut self) -> u64 {
        self.next_id += 1;
        self.used.insert(self.next_id, Duration::ZERO);
        self.next_id
    }

    fn close(&mut self, tenant: u64) {
        self.used.remove(&tenant);
        self.latest.take_if(|turn| turn.tenant == tenant);
    }

    fn ask(&mut self, tenant: u64) {
        let least = self.floor.saturating_sub(CREDIT);
        self.used.entry(tenant).and_modify(|used| *used = least.max(*used));
        self.waiting.push(tenant);
    }

    fn try_begin(&mut self, tenant: u64, now: Instant) -> Verdict {
        let place = self.waiting.iter().enumerate().min_by_key(|&(_, tenant)| self.used[tenant]);
        let Some((place, _)) = place.filter(|&(_, &first)| first == tenant) else { return Verdict::Wait };
        let mut since = now;
        if let Some(latest) = self.latest {
            let grace = GRACE.saturating_sub(now.saturating_duration_since(latest.since));
            if !latest.is_over {
                return Verdict::Wait;
            } else if !grace.is_zero() && latest.tenant == tenant {
                // The others may have been kept waiting meanwhile.
                since = latest.since;
            } else if !grace.is_zero() && self.used[&latest.tenant] < self.used[&tenant] {
                return Verdict::WaitFor(grace);
            }
        }
        self.waiting.remove(place);
        self.floor = self.floor.max(self.used[&tenant]);
        self.latest = Some(Turn { tenant, is_over: false, since });
        Verdict::Go
    }

    fn end(&mut self, now: Instant) {
        let Some(turn) = &mut self.latest else { return };
        self.used.entry(turn.tenant).and_modify(|used| *used += now.saturating_duration_since(turn.since));
        (turn.is_over, turn.since) = (true, now);
    }
}

impl Rota {
    fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A model that is alone makes no system call.
    fn wake(&self, accounts: &Accounts) {
        if !accounts.waiting.is_empty() {
            self.changed.notify_all();
        }
    }
}

impl Tenant {
    pub fn new(rota: &Arc<Rota>, on_drop: Box<dyn FnOnce() + Send + Sync>) -> Self {
        rota.tenants.fetch_add(1, Relaxed);
        let id = rota.accounts().open();
        Self { rota: Arc::clone(rota), id, has_lease: AtomicBool::new(false), on_drop: Some(on_drop) }
    }

    pub fn has_lease(&self) -> bool {
        self.has_lease.load(Relaxed)
    }

    pub fn has_company(&self) -> bool {
        self.rota.tenants.load(Relaxed) > 1
    }

    pub fn lease(&self) -> Lease<'_> {
        let (changed, mut accounts) = (&self.rota.changed, self.rota.accounts());
        accounts.ask(self.id);
        loop {
            accounts = match accounts.try_begin(self.id, Instant::now()) {
                Verdict::Go => break,
                Verdict::Wait => changed.wait(accounts).unwrap_or_else(PoisonError::into_inner),
                Verdict::WaitFor(time) => {
                    changed.wait_timeout(accounts, time).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        self.has_lease.store(true, Relaxed);
        Lease(self)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut accounts = self.0.rota.accounts();
        self.0.has_lease.store(false, Relaxed);
        accounts.end(Instant::now());
        self.0.rota.wake(&accounts);
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.rota.tenants.fetch_sub(1, Relaxed);
        self.rota.accounts().close(self.id);
        self.on_drop.take().into_iter().for_each(|on_drop| on_drop());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Runs tenants whose steps take this long, each of which asks again only after the others have had the
    /// chance to begin. Gives each one's time in milliseconds, and the longest wait of any.
    fn simulate(accounts: &mut Accounts, now: &mut Instant, steps: &[(u64, u32)]) -> (Vec<u32>, Duration) {
        let (end, mut times, mut longest) = (*now + 10_000 * MS, vec![0; steps.len()], Duration::ZERO);
        let (mut asked, mut away) = (vec![*now; steps.len()], None);
        steps.iter().for_each(|&(tenant, _)| accounts.ask(tenant));
        while *now < end {
            let next = steps.iter().position(|&(tenant, _)| accounts.try_begin(tenant, *now) == Verdict::Go);
            away.take().into_iter().for_each(|tenant| accounts.ask(tenant));
            *now += MS / 100;
            if let Some(index) = next {
                longest = longest.max(*now - asked[index]);
                *now += steps[index].1 * MS;
                accounts.end(*now);
                (times[index], asked[index], away) =
                    (times[index] + steps[index].1, *now, Some(steps[index].0));
            }
        }
        accounts.waiting.clear();
        (times, longest)
    }

    #[test]
    fn tenants_get_equal_time_however_long_their_steps_are() {
        let (mut accounts, mut now) = (Accounts::default(), Instant::now());
        let steps = [1, 7, 100].map(|step| (accounts.open(), step));
        let (times, _) = simulate(&mut accounts, &mut now, &steps);
        assert!(times.iter().all(|time| (3200..=3450).contains(time)), "{times:?}");
    }

    #[test]
    fn one_that_was_idle_does_not_make_up_for_it() {
        let (mut accounts, mut now) = (Accounts::default(), Instant::now());
        let [busy, idle] = [(accounts.open(), 5), (accounts.open(), 5)];
        assert!(simulate(&mut accounts, &mut now, &[busy]).0[0] > 9900);
        let (times, longest) = simulate(&mut accounts, &mut now, &[busy, idle]);
        assert!(times[0] > 4900 && longest < CREDIT + 20 * MS, "{times:?}, {longest:?}");
    }

    #[test]
    fn the_threads_are_kept_only_briefly_for_one_that_does_not_come_back() {
        let (mut accounts, start) = (Accounts::default(), Instant::now());
        let [slow, quick] = [accounts.open(), accounts.open()];
        for (tenant, from, to) in [(slow, 0, 20), (quick, 20, 21)] {
            accounts.ask(tenant);
            assert_eq!(accounts.try_begin(tenant, start + from * MS), Verdict::Go);
            accounts.end(start + to * MS);
        }
        accounts.ask(slow);
        assert_eq!(accounts.try_begin(slow, start + 21 * MS), Verdict::WaitFor(GRACE));
        assert_eq!(accounts.try_begin(slow, start + 21 * MS + GRACE), Verdict::Go);
    }
}
