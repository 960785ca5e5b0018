//! The scheduler on plans alone, with no model, tokenizer or thread.

mod cache;
mod checkpoints;
mod disk;
mod fairness;
mod simulation;

use proptest::prelude::*;

use self::cache::BLOCK;
use self::simulation::{Job, Simulation, config};
use super::{Config, Kind, Limits, Plan, Rank, Stats};
use crate::testing::seeded;

/// Each fits in nine blocks.
fn jobs() -> impl Strategy<Value = Job> {
    let prompts = prop::collection::vec(prop_oneof![9 => Just(0u64), 1 => Just(1)], 1..20);
    (prompts, 1..16usize, 1..4usize, any::<[bool; 2]>(), -1..2i64, 0..8usize, 0..8u64).prop_map(
        |(prompt, max_tokens, count, [is_search, scores_prompt], priority, tiles, delay)| {
            let tiles = (0..tiles.saturating_sub(4)).map(|tile| 1 + 3 * tile..4 + 3 * tile);
            Job {
                max_tokens: if is_search { max_tokens.min(2) } else { max_tokens },
                kind: if is_search {
                    Kind::Beams { width: count.min(2) }
                } else {
                    Kind::Sample { choices: count }
                },
                priority,
                scores_prompt,
                mask_delay: delay.saturating_sub(4),
                likely_partings: vec![prompt.len() / 2],
                tiles: tiles.filter(|tile| tile.end <= prompt.len()).collect(),
                prompt,
            }
        },
    )
}

/// What happens before or during one step.
#[derive(Clone, Debug)]
enum Happening {
    Nothing,
    Arrival(Job),
    Cancellation(prop::sample::Index),
    /// A reader stalls, or catches up.
    ReaderChange(prop::sample::Index),
    ModelFailure,
}

fn happenings() -> impl Strategy<Value = Vec<Happening>> {
    let happening = prop_oneof![
        10 => Just(Happening::Nothing),
        10 => jobs().prop_map(Happening::Arrival),
        1 => any::<prop::sample::Index>().prop_map(Happening::Cancellation),
        2 => any::<prop::sample::Index>().prop_map(Happening::ReaderChange),
        1 => Just(Happening::ModelFailure),
    ];
    prop::collection::vec(happening, 1..50)
}

fn limits() -> impl Strategy<Value = Limits> {
    (1..8usize, 1..24usize).prop_map(|(sequences, batch_tokens)| Limits { sequences, batch_tokens })
}

/// With windows, states, both or neither. Each holds any one job.
fn configs() -> impl Strategy<Value = Config> {
    let windows = prop::option::of((0..3usize, 0..12usize));
    (9..24usize, limits(), windows, prop::option::of(2..12usize), 1..6usize).prop_map(
        |(blocks, limits, windows, slots, checkpoint_interval)| Config {
            window_blocks: windows.map_or(0, |(reach, more)| 2 * (reach + 1) + more),
            window_reach: windows.map_or(0, |(reach, _)| reach),
            slots: slots.unwrap_or(0),
            checkpoint_interval,
            ..config(blocks, limits)
        },
    )
}

/// No task gets prompt work that one of a higher priority could have used.
fn check_priorities(simulation: &Simulation, plan: &Plan) {
    let (running, waiting) = (&simulation.scheduler.running, &simulation.scheduler.waiting);
    let is_reading = |rank: Rank| {
        !running[&rank].is_decoding() || plan.admissions.iter().any(|admission| admission.task == rank)
    };
    let texts = plan.chunks.iter().map(|chunk| chunk.task).filter(|&rank| is_reading(rank));
    let Some(lowest) = texts.chain(plan.images.tasks.iter().map(|&(rank, _)| rank)).max() else { return };
    for (&rank, task) in running.iter().chain(waiting).filter(|(rank, _)| rank.priority < lowest.priority) {
        if task.awaits_mask || simulation.stalled.contains(&rank.arrival) {
            continue;
        }
        if running.contains_key(&rank) {
            // A window may have no room for the whole of a prompt.
            let has_all_rows = plan
                .chunks
                .iter()
                .any(|chunk| chunk.task == rank && chunk.positions.len() == task.first().room());
            assert!(has_all_rows || !is_reading(rank), "{lowest:?} is read before {rank:?}");
        } else {
            let waits_for_peer = running.keys().any(|other| other.priority <= rank.priority);
            assert!(waits_for_peer, "{lowest:?} is read while {rank:?} waits for lower priorities alone");
        }
    }
}

proptest! {
    #![proptest_config(seeded(1600))]

    #[test]
    fn priorities_are_kept_every_request_ends_and_every_block_and_slot_comes_back(
        happenings in happenings(),
        config in configs(),
    ) {
        let (mut simulation, mut requests) = (Simulation::with(config), Vec::new());
        for happening in happenings {
            match &happening {
                Happening::Arrival(job) => requests.push((simulation.submit(job.clone()), job.kind)),
                Happening::Cancellation(index) if !requests.is_empty() => {
                    simulation.cancel(requests.remove(index.index(requests.len())).0);
                }
                Happening::ReaderChange(index) if !requests.is_empty() => {
                    let arrival = index.get(&requests).0.arrival;
                    if !simulation.stalled.remove(&arrival) {
                        simulation.stalled.insert(arrival);
                    }
                }
                _ => {}
            }
            let plan = simulation.schedule();
            check_priorities(&simulation, &plan);
            simulation.run(&plan, matches!(happening, Happening::ModelFailure));
        }
        simulation.stalled.clear();
        simulation.finish();
        prop_assert_eq!(Stats { preemptions: 0, ..simulation.scheduler.stats() }, Stats::default());
        for (rank, kind) in requests {
            let tasks = if let Kind::Sample { choices } = kind { choices } else { 1 };
            prop_assert!((0..tasks).all(|choice| simulation.ended.contains(&rank.sibling(choice))));
        }
    }
}

#[test]
fn a_prompt_that_was_read_before_comes_from_the_cache() {
    let mut simulation = Simulation::new(100, Limits::default());
    for cached_tokens in [0, 5 * BLOCK] {
        simulation.submit(Job::new(5 * BLOCK + 2, 0, 1));
        let plan = simulation.step();
        assert_eq!(plan.admissions[0].cached_tokens, cached_tokens);
        assert_eq!(plan.chunks[0].positions, cached_tokens..5 * BLOCK + 2);
    }
}

#[test]
fn imported_blocks_are_cached_only_once_their_plan_is_applied() {
    let mut scheduler = Simulation::new(3, Limits::default()).scheduler;
    drop(scheduler.plan_import(&[7, 8]));
    assert!(scheduler.plan_export(&[7, 8]).is_empty());
    let plan = scheduler.plan_import(&[7, 8]).unwrap();
    let blocks = plan.blocks().to_vec();
    scheduler.apply_import(plan);
    assert_eq!((scheduler.plan_export(&[7, 8, 9]), scheduler.stats().blocks_held), (blocks, 0));
    assert_eq!(scheduler.plan_import(&[7, 8, 9]).map(|plan| (plan.first, plan.blocks().len())), Some((2, 1)));
    assert!(scheduler.plan_import(&[7, 8, 9, 10]).is_none());
}
