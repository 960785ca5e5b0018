//! Restores, from a disk that gives each task a few entries a step.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;

use super::cache::BLOCK;
use super::simulation::{Job, Simulation, config};
use super::{Happening, configs, happenings};
use crate::engine::scheduler::{BlockHash, Config, Key, Limits, Plan, Rank, Restore, Stats};
use crate::testing::seeded;

#[derive(Default)]
struct Disk {
    entries: BTreeMap<(usize, BlockHash), Vec<u64>>,
    reads: BTreeMap<Rank, VecDeque<Key>>,
    entries_read: usize,
}

fn name(key: Key) -> (usize, BlockHash) {
    (key.pool as usize, key.hash)
}

fn start(config: Config) -> Simulation {
    let mut simulation = Simulation::with(config);
    simulation.has_disk = true;
    simulation
}

impl Disk {
    fn step(&mut self, simulation: &mut Simulation, fails: bool) -> Plan {
        let Simulation { scheduler, cache, .. } = simulation;
        for key in scheduler.take_offers().into_iter().map(|offer| offer.key) {
            self.entries.extend(scheduler.find(key).map(|block| (name(key), cache.export(key.pool, block))));
        }
        self.reads.retain(|&task, keys| {
            if !scheduler.is_restoring(task) {
                return false;
            }
            let goes_on = (0..2).all(|_| {
                let Some(key) = keys.pop_front() else { return false };
                self.entries_read += 1;
                scheduler.restore(task, key, |block| {
                    cache.import(key.pool, block, &self.entries[&name(key)]);
                    true
                })
            });
            if !goes_on {
                scheduler.end_restore(task, 0);
            }
            goes_on
        });
        let plan = simulation.schedule();
        for Restore { task, config, hashes, usable, held } in &plan.restores {
            let keys = |end| {
                (*held..end)
                    .map(|number| Key::full(hashes, number))
                    .chain(Key::checkpoint(config, &hashes[..end]))
            };
            let end = (usable + 1..=hashes.len())
                .rfind(|&end| keys(end).all(|key| self.entries.contains_key(&name(key))));
            self.reads.insert(*task, end.into_iter().flat_map(keys).collect());
        }
        simulation.run(&plan, fails);
        plan
    }

    /// Returns the cached tokens of each admission.
    fn finish(&mut self, simulation: &mut Simulation) -> Vec<usize> {
        let mut cached = Vec::new();
        for _ in 0..10_000 {
            let plan = self.step(simulation, false);
            cached.extend(plan.admissions.iter().map(|admission| admission.cached_tokens));
            if plan.is_empty()
                && simulation.tasks.is_empty()
                && simulation.scheduler.running.is_empty()
                && simulation.scheduler.waiting.is_empty()
            {
                return cached;
            }
        }
        panic!("the work never ends");
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn restored_tasks_find_their_own_tokens_and_end_and_every_block_comes_back(
        happenings in happenings(),
        config in configs(),
    ) {
        let mut disk = Disk::default();
        // The second is a restart.
        for mut simulation in [start(config), start(config)] {
            let mut requests = Vec::new();
            for happening in &happenings {
                match happening {
                    Happening::Arrival(job) => requests.push(simulation.submit(job.clone())),
                    Happening::Cancellation(index) if !requests.is_empty() => {
                        simulation.cancel(requests.remove(index.index(requests.len())));
                    }
                    Happening::ReaderChange(index) if !requests.is_empty() => {
                        simulation.stalled = [index.get(&requests).arrival].into();
                    }
                    _ => {}
                }
                disk.step(&mut simulation, matches!(happening, Happening::ModelFailure));
            }
            simulation.stalled.clear();
            disk.finish(&mut simulation);
            prop_assert_eq!(Stats { preemptions: 0, ..simulation.scheduler.stats() }, Stats::default());
            prop_assert!(requests.iter().all(|rank| simulation.ended.contains(rank)));
        }
    }
}

#[test]
fn a_prompt_that_has_to_queue_for_blocks_is_restored_when_its_turn_comes() {
    let hybrid = Config { window_blocks: 8, window_reach: 2, slots: 2, ..config(12, Limits::default()) };
    for config in [config(12, Limits::default()), hybrid] {
        let (mut disk, mut simulation) = (Disk::default(), start(config));
        for cached in [0, 9 * BLOCK] {
            for first in [100, 200, 300] {
                simulation.submit(Job::new(9 * BLOCK + 1, first, 3));
            }
            assert_eq!(disk.finish(&mut simulation), [cached; 3]);
        }
    }
}

#[test]
fn prompts_that_share_a_prefix_read_it_once() {
    let mut disk = Disk::default();
    for (copies, cached) in [(1, 0), (5, 9 * BLOCK)] {
        let mut simulation = start(config(100, Limits::default()));
        (0..copies).for_each(|_| _ = simulation.submit(Job::new(9 * BLOCK + 1, 0, 1)));
        assert_eq!(disk.finish(&mut simulation), vec![cached; copies]);
    }
    assert_eq!(disk.entries_read, 9);
}
