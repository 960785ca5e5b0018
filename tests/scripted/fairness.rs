//! One request's grammar costs the others neither time nor much memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use sconce::{History, LogitsProcessor};
use serde_json::{Value, json};

use crate::model::noisy;
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, eventually, with};

/// Runs right after the grammar's mask, and so stands in for one that takes as long as the test likes.
#[derive(Clone, Default)]
struct Stall {
    has_begun: Arc<OnceLock<()>>,
    may_end: Arc<OnceLock<()>>,
}

impl LogitsProcessor for Stall {
    fn apply(&mut self, _: &mut [f32], history: History) {
        if history.output().len() == 2 {
            self.has_begun.get_or_init(|| ());
            self.may_end.wait();
        }
    }
}

fn stalling(flags: &[&str]) -> (Server, Stall) {
    let (mut setup, stall) = (Setup::new(noisy(&["abéя"])).flags(flags), Stall::default());
    let registered = stall.clone();
    setup.registry.register("stall", move |_| Ok(registered.clone()));
    (setup.start(), stall)
}

fn constrained() -> Value {
    json!({"prompt": "a", "guided_regex": "[abéя]{12}", "max_tokens": 30, "seed": 1, "logprobs": 1})
}

fn stalled(body: &Value) -> Value {
    with(body, json!({"logits_processors": ["stall"]}))
}

#[test]
fn others_go_on_while_a_mask_is_not_ready_and_no_reply_changes() {
    let plain = json!({"prompt": "b", "max_tokens": 30, "seed": 2, "logprobs": 1});
    let urgent = with(&plain, json!({"priority": -1}));
    for (flags, fields, others) in [
        (&[][..], json!({"n": 20}), vec![plain.clone(), constrained()]),
        (&[], json!({"prompt": ["a", "b"]}), vec![plain, constrained()]),
        // The sequence loses its seat and its blocks while it waits for the mask.
        (&["--max-num-seqs", "1"], json!({}), vec![urgent.clone()]),
        (&["--max-num-seqs", "1"], json!({"n": 3}), vec![urgent]),
    ] {
        let ((server, stall), slow) = (stalling(flags), with(&constrained(), fields));
        let generate = |body: &Value| server.generate(COMPLETIONS, body).choices;
        let expected = (generate(&slow), Vec::from_iter(others.iter().map(generate)));
        std::thread::scope(|scope| {
            let slow = scope.spawn(|| generate(&stalled(&slow)));
            eventually(|| stall.has_begun.get().is_some() || slow.is_finished());
            let others = Vec::from_iter(others.iter().map(generate));
            stall.may_end.get_or_init(|| ());
            assert_eq!((slow.join().unwrap(), others), expected);
        });
        assert_eq!(server.stats().preemptions > 0, !flags.is_empty());
    }
}

#[test]
fn a_client_that_leaves_during_a_mask_frees_its_seat_and_blocks_at_once() {
    let (server, stall) = stalling(&[]);
    let client = server.open(COMPLETIONS, &stalled(&constrained()));
    eventually(|| stall.has_begun.get().is_some() && server.stats().running == 1);
    drop(client);
    eventually(|| server.stats() == Default::default());
    stall.may_end.get_or_init(|| ());
    assert_eq!(server.generate(COMPLETIONS, &constrained()).choices[0].text.chars().count(), 12);
}

/// Is copied with its sequence's grammar, and notes the most copies that lived at once.
#[derive(Clone, Default)]
struct Census(Arc<AtomicUsize>);

impl LogitsProcessor for Census {
    fn apply(&mut self, _: &mut [f32], _: History) {
        self.0.fetch_max(Arc::strong_count(&self.0), SeqCst);
    }
}

#[test]
fn only_sequences_that_have_begun_have_a_copy_of_the_grammar_and_none_outlives_its_request() {
    let (mut setup, census) =
        (Setup::new(noisy(&["abéя"])).flags(&["--max-num-seqs", "8"]), Census::default());
    let registered = census.clone();
    setup.registry.register("census", move |_| Ok(registered.clone()));
    let server = setup.start();
    let before = Arc::strong_count(&census.0);
    let fields = json!({"prompt": vec!["a"; 60], "n": 4, "max_tokens": 3, "logits_processors": ["census"]});
    assert_eq!(server.generate(COMPLETIONS, &with(&constrained(), fields)).choices.len(), 240);
    // The request's own, those with a seat, and one prompt's forks. A processor may ask for a rewind, so each
    // sequence also keeps the copy that it would go back to.
    let most = census.0.load(SeqCst) - before;
    assert!((2..=1 + 2 * (8 + 4)).contains(&most), "{most}");
    eventually(|| Arc::strong_count(&census.0) == before);
}
