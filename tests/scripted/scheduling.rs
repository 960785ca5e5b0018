//! The engine without its thread, stepped by hand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use proptest::prelude::*;
use sconce::internal::*;

use crate::model::{self, EOS, Log, PIECES, Scripted, TILE_ROWS, noisy};
use crate::support::seeded;

static TEXT: LazyLock<Arc<TextRules>> = LazyLock::new(|| {
    Arc::new(TextRules::new(Arc::new(Tokenizer::from_json(&model::tokenizer()).unwrap()), vec![EOS]))
});

#[derive(Clone, Debug, Default)]
struct Job {
    prompt: Vec<TokenId>,
    max_tokens: usize,
    choices: usize,
    beams: bool,
    scored: bool,
    priority: i64,
    /// The shades of tiles that follow the first token, if the prompt has room for them.
    tiles: Vec<u8>,
    /// Of no effect on beams.
    banned: Vec<String>,
}

impl Job {
    fn input(&self) -> PromptInput {
        let places = (1..).step_by(TILE_ROWS).map(|start| start..start + TILE_ROWS);
        let places = places.take_while(|positions| positions.end <= self.prompt.len());
        let tiles =
            places.zip(&self.tiles).map(|(positions, &shade)| ImageTile::new(positions, [shade].into()));
        match self.tiles.is_empty() {
            true => PromptInput::Tokens(self.prompt.clone().into()),
            false => PromptInput::Pictured { tokens: self.prompt.clone().into(), tiles: tiles.collect() },
        }
    }
}

fn job(prompt_len: usize, first: TokenId, max_tokens: usize) -> Job {
    Job {
        prompt: (first..).take(prompt_len).map(|token| token % 256).collect(),
        max_tokens,
        choices: 1,
        ..Job::default()
    }
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    scores: Vec<Scored>,
    choices: BTreeMap<usize, Vec<Output>>,
    has_ended: bool,
}

struct Client(Events, Outcome);

impl Client {
    fn read(&mut self) -> &Outcome {
        while let Some(event) = self.0.next().now_or_never() {
            match event {
                Some(Event::Progress { .. }) => {}
                Some(Event::PromptRead { scores, .. }) => self.1.scores.extend(scores),
                Some(Event::Output { choice, output }) => {
                    self.1.choices.entry(choice).or_default().push(output)
                }
                Some(Event::Failed(failure)) => panic!("{failure}"),
                None => {
                    self.1.has_ended = true;
                    break;
                }
            }
        }
        &self.1
    }
}

/// With the count of the tower's pieces.
struct Rig(Stepper, Log, Arc<AtomicUsize>);

impl Rig {
    fn new(pieces: &[&str], blocks: usize, limits: Limits, reuses_prefixes: bool) -> Self {
        Self::around(Self::model(pieces, blocks, reuses_prefixes), limits)
    }

    fn model(pieces: &[&str], blocks: usize, reuses_prefixes: bool) -> Scripted {
        let mut model = Scripted::new(noisy(pieces), blocks);
        model.info.reuses_prefixes = reuses_prefixes;
        model.info.vision = Some(model::vision());
        model
    }

    fn around(model: Scripted, limits: Limits) -> Self {
        let (log, pieces) = (Arc::clone(&model.log), Arc::clone(&model.pieces));
        Self(Stepper::new(Box::new(model), Arc::new(Workers::new(1).unwrap()), limits), log, pieces)
    }

    fn roomy() -> Self {
        Self::plain(2000, Limits::default(), true)
    }

    /// With one row for each token.
    fn plain(blocks: usize, limits: Limits, reuses_prefixes: bool) -> Self {
        let mut rig = Self::new(&["abc"], blocks, limits, reuses_prefixes);
        rig.0.speculate(Speculation::Off);
        rig
    }

    fn submit(&mut self, job: &Job) -> Client {
        let (outlet, events) = channel(|| ());
        let params = SamplingParams {
            logprobs: Some(1),
            temperature: if job.beams { 0.0 } else { 1.0 },
            ..SamplingParams::default()
        };
        let banned = Phrases::new(if job.beams { &[] } else { &job.banned });
        let request = Request {
            prompts: vec![Prompt {
                input: job.input(),
                max_tokens: job.max_tokens,
                likely_partings: vec![8],
                healed: Vec::new(),
            }],
            pipeline: Pipeline::new(params, &TEXT),
            text: Arc::new(TextRules { banned, ..TextRules::new(Arc::clone(&TEXT.tokenizer), vec![EOS]) }),
            search: match job.beams {
                true => Search::Beam { width: job.choices, length_penalty: 1.0, is_open_ended: false },
                false => Search::Sample { choices: job.choices, seed: 1 },
            },
            prompt_logprobs: job.scored.then_some(1),
            priority: job.priority,
            cache_salt: None,
        };
        self.0.submit(request, outlet);
        Client(events, Outcome::default())
    }

    /// The spans of one step.
    fn step(&mut self) -> Vec<(usize, usize)> {
        self.0.step();
        self.1.lock().unwrap().pop().unwrap_or_default()
    }

    /// The rows that it takes to run out of work.
    fn finish(&mut self) -> usize {
        assert!((0..100_000).any(|_| !self.0.step()), "the work never ends");
        self.1.lock().unwrap().drain(..).flatten().map(|(_, rows)| rows).sum()
    }
}

fn jobs() -> impl Strategy<Value = Job> {
    let tiles = prop_oneof![Just(Vec::new()), prop::collection::vec(0..3u8, 1..5)];
    let banned = prop_oneof![Just(Vec::new()), prop::collection::vec("[abc]{1,5}", 1..9)];
    (
        prop::collection::vec(97..99u32, 1..20),
        1..16usize,
        1..4usize,
        any::<[bool; 2]>(),
        -1..2i64,
        tiles,
        banned,
    )
        .prop_map(|(prompt, max_tokens, choices, [beams, scored], priority, tiles, banned)| Job {
            tiles,
            banned,
            prompt,
            max_tokens,
            choices,
            beams,
            scored,
            priority,
        })
}

proptest! {
    #![proptest_config(seeded(900))]

    #[test]
    fn every_request_ends_as_it_would_alone_and_every_block_and_slot_comes_back(
        // Each job with the step at which it arrives, and the steps after which it may leave.
        arrivals in prop::collection::vec((jobs(), 0..30usize, prop::option::weighted(0.3, 0..20usize)), 1..14),
        blocks in 9..16usize,
        limits in (1..8usize, 1..24usize).prop_map(|(sequences, batch_tokens)| Limits { sequences, batch_tokens }),
        reuses_prefixes in prop::bool::weighted(0.8),
        has_draft_model: bool,
        window_blocks in prop::option::of(3..16usize),
        // For the model and for the draft model.
        slots in (3..12usize, any::<[bool; 2]>()).prop_map(|(slots, has)| has.map(|has| if has { slots } else { 0 })),
    ) {
        let pieces = ["ababab", "c", "<eos>"];
        let mix_ups = Arc::default();
        let [model, draft_model] = slots.map(|slots| {
            let mut model = Rig::model(&pieces, blocks, reuses_prefixes);
            model.add_windows(window_blocks.unwrap_or(0));
            model.add_states(slots);
            model.mix_ups = Arc::clone(&mix_ups);
            model
        });
        let mut rig = Rig::around(model, limits);
        if has_draft_model {
            rig.0.speculate(Speculation::DraftModel(Box::new(draft_model)));
        }
        let mut arrivals = arrivals;
        for (job, ..) in arrivals.iter_mut().filter(|(job, ..)| job.beams) {
            job.max_tokens = job.max_tokens.min(most_beam_tokens(rig.0.info(), job.prompt.len(), job.choices));
        }
        let mut clients = BTreeMap::new();
        for now in 0..50 {
            for (index, (job, arrival, stay)) in arrivals.iter().enumerate() {
                if *arrival == now {
                    clients.insert(index, rig.submit(job));
                }
                if stay.is_some_and(|stay| arrival + stay == now) {
                    clients.remove(&index);
                }
            }
            let spans = rig.step();
            // Only a search that is wider than the limits may pass them.
            prop_assert!(spans.len() <= limits.sequences.max(3));
            prop_assert!(spans.iter().map(|(_, rows)| rows).sum::<usize>() <= limits.batch_tokens.max(3));
        }
        rig.finish();
        prop_assert_eq!(Stats { preemptions: 0, ..rig.0.stats() }, Stats::default());
        prop_assert_eq!(mix_ups.load(Ordering::SeqCst), 0);
        for (index, mut client) in clients {
            let mut alone = Rig::new(&pieces, 100, Limits::default(), false);
            alone.0.speculate(Speculation::Off);
            let mut expected = alone.submit(&arrivals[index].0);
            alone.finish();
            prop_assert!(client.read().has_ended);
            prop_assert_eq!(client.read(), expected.read());
        }
    }
}

#[test]
fn a_full_cache_preempts_the_lowest_priority_and_all_finish() {
    let mut rig = Rig::plain(10, Limits::default(), true);
    let mut lazy = rig.submit(&Job { priority: 1, ..job(4, 0, 30) });
    rig.step();
    let mut urgent = rig.submit(&job(4, 50, 30));
    (0..30).for_each(|_| drop(rig.step()));
    assert!(urgent.read().has_ended && !lazy.read().has_ended && rig.0.stats().preemptions > 0);
    rig.finish();
    assert_eq!(lazy.read().choices[&0].len(), 30);
}

#[test]
fn requests_are_admitted_by_priority_and_then_by_arrival() {
    let mut rig = Rig::plain(100, Limits { sequences: 1, batch_tokens: 99 }, true);
    let _clients = [(1, 0), (2, -5), (3, 0), (4, -5)]
        .map(|(len, priority)| rig.submit(&Job { priority, ..job(len, 0, 1) }));
    assert_eq!([(); 4].map(|()| rig.step()), [[(0, 2)], [(0, 4)], [(0, 1)], [(0, 3)]]);
}

#[test]
fn prompts_are_read_in_large_chunks_alone_and_in_small_ones_beside_a_stream() {
    let mut rig = Rig::roomy();
    let _stream = rig.submit(&job(600, 0, 100));
    assert_eq!([rig.step(), rig.step()], [[(0, 512)], [(512, 88)]]);
    let _long = rig.submit(&job(2000, 1, 1));
    let steps = [(); 3].map(|()| rig.step());
    // Chunks shrink as attention makes each token cost more.
    assert_eq!(steps, [[(600, 1), (0, 96)], [(601, 1), (96, 87)], [(602, 1), (183, 81)]]);
}

#[test]
fn a_flood_of_short_requests_does_not_starve_a_long_prompt() {
    // The long prompt needs most of the cache, which the short ones alone would never leave free.
    let mut rig = Rig::plain(60, Limits { sequences: 16, batch_tokens: 16 }, true);
    let mut flood: Vec<_> = (0..16).map(|first| rig.submit(&job(3, first, 5 + first as usize))).collect();
    let mut long = rig.submit(&job(200, 100, 1));
    for first in 0..60 {
        flood.push(rig.submit(&job(3, first, 20)));
        rig.step();
    }
    assert!(long.read().has_ended && rig.0.stats().waiting > 0);
}

#[test]
fn the_tower_shares_each_step_with_streams_and_text() {
    let mut rig = Rig::roomy();
    let _stream = rig.submit(&job(1, 0, 100));
    rig.step();
    let _image = rig.submit(&Job { tiles: vec![1], ..job(10, 1, 1) });
    let step = |rig: &mut Rig| (rig.step(), rig.2.swap(0, Ordering::SeqCst));
    // A piece is 40 of the step's 96 tokens of work.
    assert_eq!(step(&mut rig), (vec![(1, 1), (0, 1)], 2));
    let _text = rig.submit(&job(50, 2, 1));
    assert_eq!(step(&mut rig), (vec![(2, 1), (0, 48)], 1));
    assert_eq!(step(&mut rig), (vec![(3, 1), (48, 2)], PIECES - 3));
    assert_eq!(step(&mut rig), (vec![(4, 1), (1, 9)], 0));
}

#[test]
fn images_take_turns_by_the_tile_unless_one_has_priority() {
    for (priority, tiles_before_the_small_one) in [(0, 1), (1, 9)] {
        let mut rig = Rig::plain(100, Limits { sequences: 2, batch_tokens: 40 }, true);
        let _large = rig.submit(&Job { tiles: (1..10).collect(), ..job(30, 0, 1) });
        let mut small = rig.submit(&Job { tiles: vec![20], priority, ..job(5, 1, 1) });
        while !small.read().has_ended {
            rig.step();
        }
        assert_eq!(rig.2.load(Ordering::SeqCst) / PIECES, tiles_before_the_small_one + 1);
    }
}

#[test]
fn requests_that_arrive_together_compute_their_prefix_once() {
    let mut rig = Rig::roomy();
    let _clients: Vec<_> = (0..8)
        .map(|own| rig.submit(&Job { prompt: [job(100, 0, 1).prompt, vec![own]].concat(), ..job(0, 0, 1) }))
        .collect();
    assert_eq!(rig.finish(), 100 + 8);
}

#[test]
fn choices_fork_from_one_reading_of_the_prompt() {
    let mut rig = Rig::plain(100, Limits::default(), false);
    let _client = rig.submit(&Job { choices: 8, ..job(102, 0, 3) });
    assert_eq!([rig.step().len(), rig.step().len(), rig.0.stats().blocks_held], [1, 8, 25 + 8]);
}

#[test]
fn cancelling_stops_the_work_at_the_next_step_in_prefill_too() {
    for steps in [0, 1, 10] {
        let mut rig = Rig::roomy();
        let client = rig.submit(&job(1000, 0, 100));
        (0..steps).for_each(|_| drop(rig.step()));
        drop(client);
        assert_eq!((rig.step(), rig.0.stats()), (Vec::new(), Stats::default()));
    }
}

#[test]
fn an_unread_request_is_paused_with_a_bounded_backlog_and_holds_no_blocks() {
    let mut rig = Rig::roomy();
    let mut client = rig.submit(&job(1, 0, 1500));
    assert_eq!((rig.finish(), rig.0.stats()), (1022, Stats { waiting: 1, ..Stats::default() }));
    while !client.read().has_ended {
        rig.finish();
    }
    assert_eq!(client.read().choices[&0].len(), 1500);
}

#[test]
fn a_draft_model_that_is_right_saves_steps_through_forks_and_cached_prefixes() {
    // Only `a` or only `b` is likely, as all the tokens so far decide.
    let certain: model::Script =
        Arc::new(|history| noisy(&["ab"])(history).into_iter().map(|logit| 1e4 * logit).collect());
    let mut rig = Rig::around(Scripted::new(Arc::clone(&certain), 100), Limits::default());
    rig.0.speculate(Speculation::DraftModel(Box::new(Scripted::new(certain, 100))));
    for (choices, steps) in [(1, 1 + 60 / 6), (1, 1 + 60 / 6), (2, 1 + 60 / 3)] {
        let mut client = rig.submit(&Job { choices, ..job(10, 0, 61) });
        assert_eq!(
            std::iter::repeat_with(|| rig.step()).take_while(|spans| !spans.is_empty()).count(),
            steps
        );
        assert_eq!(client.read().choices[&0].len(), 61);
    }
}

#[test]
fn a_reply_that_a_higher_priority_preempts_is_the_same_to_the_bit() {
    let one_seat = Limits { sequences: 1, batch_tokens: 99 };
    for (blocks, limits) in [(100, one_seat), (20, Limits::default())] {
        for (reuses_prefixes, beams) in [(true, false), (false, false), (true, true)] {
            let lazy = Job { priority: 1, choices: 2, beams, ..job(30, 0, 12) };
            let mut alone = Rig::roomy();
            let mut expected = alone.submit(&lazy);
            alone.finish();

            let mut rig = Rig::plain(blocks, limits, reuses_prefixes);
            let mut lazy = rig.submit(&lazy);
            (0..5).for_each(|_| drop(rig.step()));
            let mut urgent = rig.submit(&job(60, 100, 1));
            rig.step();
            assert!(urgent.read().has_ended && rig.0.stats().preemptions > 0);
            rig.finish();
            assert_eq!(lazy.read(), expected.read());
        }
    }
}

/// Gemma 4's E2B, 26B and 31B at 32,000 tokens. Blocks here are an eighth as long, and so is all else.
#[test]
fn a_long_prompt_takes_little_more_memory_than_its_windows_need() {
    // Each with the layers that write keys, times their width.
    for (window_reach, window_bytes, full_bytes) in
        [(16, 12 * 256, 3 * 512), (32, 25 * 2048, 5 * 1024), (32, 50 * 4096, 10 * 2048)]
    {
        let mut model = Scripted::new(noisy(&["abc"]), 2000);
        let [full, window] = [full_bytes, window_bytes].map(|bytes| StoreSize { count: 2000, bytes });
        model.info.cache = Capacity { full, window, window_reach, ..Capacity::default() };
        // Prompts are then read in the longest steps, which take the most.
        model.info.attention_parity = usize::MAX >> 16;
        let written = Arc::clone(&model.written_bytes);
        let mut rig = Rig::around(model, Limits { batch_tokens: 512 / 8, ..Limits::default() });
        let mut client = rig.submit(&job(3990, 0, 10));
        rig.finish();
        assert!(client.read().has_ended);
        let needed = 1000 * full_bytes + window_reach as u64 * window_bytes;
        let ratio = written.load(Ordering::SeqCst) as f64 / needed as f64;
        assert!((1.0..=1.2).contains(&ratio), "{ratio}");
    }
}
