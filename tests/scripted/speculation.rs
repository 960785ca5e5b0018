//! Drafts from a sequence's own text.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use crate::model::{Script, id, letters, noisy, row};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, seeded, with};

/// Mostly goes round `abcde`, so that drafts are often right and sometimes wrong.
fn looping() -> Script {
    Arc::new(|history| {
        let mut logits = noisy(&["abcde", "<eos>"])(history);
        logits[97 + (history[history.len() - 1] as usize + 4) % 5] += 4.0;
        logits
    })
}

fn steps(server: &Server) -> usize {
    server.log.lock().unwrap().len()
}

#[test]
fn drafts_save_steps_and_change_nothing_whatever_the_controls() {
    let [on, off] = ["ngram", "off"].map(|mode| Setup::new(looping()).flags(&["--speculate", mode]).start());
    let controls = vec![
        json!({"temperature": 0}),
        json!({"frequency_penalty": 0.1, "lambda_decay": 0.95}),
        json!({"guided_regex": "([a-e]{3,7}xyz)+"}),
        json!({"stop": "ea", "min_tokens": 20}),
        json!({"n": 2}),
        json!({"top_n_sigma": 1, "typical_p": 0.95, "xtc_probability": 0.5, "dry_multiplier": 0.01}),
        json!({"logits_processors": ["dry"]}),
    ];
    proptest!(seeded(60), |(controls in prop::sample::subsequence(controls, 0..4), seed in 0..1000, max_tokens in 20..60)| {
        let body = json!({"prompt": "abcdeab", "seed": seed, "max_tokens": max_tokens, "logprobs": 2});
        let body = controls.into_iter().fold(body, |body, control| with(&body, control));
        prop_assert_eq!(on.post(COMPLETIONS, &body).json()["choices"].take(), off.post(COMPLETIONS, &body).json()["choices"].take());
    });
    assert!(3 * steps(&on) < 2 * steps(&off), "{} and {}", steps(&on), steps(&off));
}

#[test]
fn a_full_batch_drafts_nothing() {
    let server = Server::start(letters());
    server.generate(COMPLETIONS, &json!({"prompt": "aaaa", "temperature": 0, "n": 6, "max_tokens": 20}));
    assert_eq!((steps(&server), server.rows()), (20, 4 + 6 * 19));
}

#[test]
fn drafts_that_keep_missing_dry_up() {
    // `xy` comes again and again, each time before a new token.
    let server = Server::start(Arc::new(|history| {
        row([([history.len() as u32 / 3, id("x"), id("y")][history.len() % 3], 9.0)])
    }));
    server.generate(COMPLETIONS, &json!({"prompt": "~", "temperature": 0, "max_tokens": 200}));
    assert_eq!((steps(&server), server.rows()), (200, 200 + 2));
}
