//! The prefix cache and the memory of models with windows or states.

use super::cache::BLOCK;
use super::simulation::{Job, Simulation, config};
use crate::engine::scheduler::{Config, Limits};

const REACH: usize = 3;

fn hybrid(slots: usize) -> Config {
    Config { slots, ..config(4000, Limits { sequences: 64, batch_tokens: 16 }) }
}

fn windowed() -> Config {
    Config { window_blocks: 1000, window_reach: REACH, ..hybrid(0) }
}

fn every_kind() -> [Config; 3] {
    [hybrid(20), windowed(), Config { slots: 20, ..windowed() }]
}

/// A prompt of `shared` common tokens, and then 200 that no other `number` has.
fn branch(shared: usize, number: u64) -> Job {
    let own = Job::new(200, number << 32, 1);
    Job { prompt: (0..shared as u64).chain(own.prompt.clone()).collect(), ..own }
}

/// Runs the jobs together, and returns the tokens that the cache supplied to each.
fn cached<const N: usize>(simulation: &mut Simulation, jobs: [Job; N]) -> [usize; N] {
    let (ranks, mut admissions) = (jobs.map(|job| simulation.submit(job)), Vec::new());
    while !ranks.iter().all(|rank| simulation.ended.contains(rank)) {
        admissions.extend(simulation.step().admissions);
    }
    ranks.map(|rank| admissions.iter().find(|admission| admission.task == rank).unwrap().cached_tokens)
}

#[test]
fn the_same_prompt_goes_on_from_its_last_whole_block() {
    for config in every_kind() {
        let (mut simulation, job) = (Simulation::with(config), Job { max_tokens: 90, ..branch(2, 1) });
        assert_eq!([(); 3].map(|()| cached(&mut simulation, [job.clone()])), [[0], [200], [200]]);
    }
}

#[test]
fn a_checkpoint_is_left_where_a_parting_is_likely_or_was_seen() {
    for config in every_kind() {
        let mut simulation = Simulation::with(config);
        cached(&mut simulation, [Job { likely_partings: vec![42], ..branch(100, 1) }]);
        assert_eq!([2, 3].map(|number| cached(&mut simulation, [branch(82, number)])), [[40], [80]]);
    }
}

#[test]
fn checkpoints_are_left_at_intervals() {
    for config in every_kind() {
        let mut simulation = Simulation::with(Config { checkpoint_interval: 10, ..config });
        cached(&mut simulation, [branch(200, 1)]);
        assert_eq!(cached(&mut simulation, [branch(150, 2)]), [30 * BLOCK]);
    }
}

#[test]
fn prompts_that_arrive_together_compute_what_they_share_once() {
    for config in every_kind() {
        let jobs = [branch(102, 1), branch(102, 2), branch(102, 3), branch(62, 4)];
        assert_eq!(cached(&mut Simulation::with(config), jobs), [0, 100, 100, 60]);
    }
}

#[test]
fn what_they_share_is_computed_once_though_they_outnumber_the_states() {
    let config = Config { slots: 5, ..config(4000, Limits { sequences: 64, batch_tokens: 512 }) };
    let jobs: [Job; 20] = std::array::from_fn(|number| {
        let mut job = branch(102, number as u64 + 1);
        job.prompt.truncate(110);
        job
    });
    assert_eq!(cached(&mut Simulation::with(config), jobs)[1..], [100; 19]);
}

#[test]
fn a_system_prompts_checkpoint_outlives_a_long_conversation() {
    let mut simulation = Simulation::with(hybrid(8));
    for turn in 1..30 {
        cached(&mut simulation, [Job { likely_partings: vec![20], ..Job::new(20 + 10 * turn, 0, 1) }]);
    }
    assert_eq!(cached(&mut simulation, [branch(20, 1)]), [20]);
}

#[test]
fn as_many_sequences_run_as_there_are_states_though_checkpoints_fill_them() {
    let mut simulation = Simulation::with(hybrid(6));
    let job = |number: u64, max_tokens| Job::new(6, number << 32, max_tokens);
    (0..6).for_each(|number| _ = cached(&mut simulation, [job(number, 1)]));
    (0..7).for_each(|number| _ = simulation.submit(job(number, 200)));
    (0..10).for_each(|_| _ = simulation.step());
    let stats = simulation.scheduler.stats();
    assert_eq!((stats.running, stats.waiting, stats.preemptions), (6, 1, 0));
}

#[test]
fn a_window_frees_the_blocks_that_it_has_left() {
    let mut simulation = Simulation::with(windowed());
    simulation.submit(Job::new(3000, 0, 500));
    simulation.finish();
    // The window with a step's rows, and what stays of it for the checkpoint at the end of the prompt.
    assert!(simulation.cache.full.len() > 3400 / BLOCK);
    assert!(
        simulation.cache.window.len() <= windowed().window_span() + REACH,
        "{}",
        simulation.cache.window.len()
    );
}

#[test]
fn drafts_are_kept_and_taken_back() {
    for config in every_kind() {
        let mut simulation = Simulation::with(config);
        simulation.submit(Job::new(5, 0, 200));
        simulation.finish();
        assert!(simulation.drafts.iter().all(|&count| count > 20), "{:?}", simulation.drafts);
    }
}
