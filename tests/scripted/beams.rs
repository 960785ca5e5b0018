//! Beam search.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::model::{EOS, Script, id, letters, noisy, row, spoken};
use crate::server::{Server, Setup};
use crate::support::{COMPLETIONS, Choice, seeded, with};

fn search(server: &Server, fields: Value) -> Vec<Choice> {
    let body = json!({"prompt": "<|bot|>", "use_beam_search": true, "return_token_ids": true});
    server.generate(COMPLETIONS, &with(&body, fields)).choices
}

fn texts(choices: &[Choice]) -> Vec<&str> {
    choices.iter().map(|choice| choice.text.as_str()).collect()
}

#[test]
fn length_decides_between_a_short_beam_and_a_long_one() {
    // `a` then EOS sums to -1.2, and `bbb` then EOS to -2.0. The rest of the mass is on a banned token.
    let script: Script = Arc::new(|history| match spoken(history) {
        [] => {
            row([(id("a"), -1.2), (id("b"), -2.0), (id("z"), (1.0 - (-1.2f32).exp() - (-2.0f32).exp()).ln())])
        }
        [98] | [98, 98] => row([(id("b"), 0.0)]),
        _ => row([(EOS, 0.0)]),
    });
    let (server, fields) = (Server::start(script), json!({"n": 2, "max_tokens": 8, "bad_words": ["z"]}));
    assert_eq!(texts(&search(&server, fields.clone())), ["bbb", "a"]);
    assert_eq!(texts(&search(&server, with(&fields, json!({"length_penalty": 0})))), ["a", "bbb"]);
}

#[test]
fn beams_obey_bans_and_the_minimum_and_ignore_sampling_settings() {
    let server =
        Setup::new(letters()).file("generation_config.json", json!({"repetition_penalty": 9})).start();
    let fields = json!({"n": 2, "max_tokens": 3, "temperature": 5, "top_k": 1, "frequency_penalty": 0});
    assert_eq!(texts(&search(&server, fields.clone())), ["aaa", "aab"]);
    assert_eq!(texts(&search(&server, with(&fields, json!({"stop": "a", "min_tokens": 2})))), ["bb", "bbb"]);
    assert_eq!(texts(&search(&server, with(&fields, json!({"allowed_token_ids": [id("d")]})))), ["ddd"]);
    let dead_end = json!({"prompt": "a", "use_beam_search": true, "n": 2, "allowed_token_ids": [97], "bad_words": ["aa"]});
    assert_eq!(server.post(COMPLETIONS, &dead_end).error(400)["code"], "no_valid_token");
}

#[test]
fn beams_share_the_prompt_and_a_search_too_large_for_the_cache_is_refused() {
    let server = Setup::new(noisy(&["abc"])).blocks(30).start();
    let fields = json!({"prompt": "a".repeat(80), "n": 5, "max_tokens": 9});
    assert_eq!(search(&server, fields.clone()).len(), 5);
    assert_eq!(server.rows(), 80 + 5 * 8);
    let too_long = with(&fields, json!({"use_beam_search": true, "max_tokens": 10}));
    server.post(COMPLETIONS, &too_long).refuses("max_tokens", "5 beams of at most 9 tokens");
}

/// The search as it is documented, with no early exit and no cache.
fn plain_search(
    script: &Script,
    prompt: &[u32],
    width: usize,
    max_tokens: usize,
    length_penalty: f64,
) -> Vec<Vec<u32>> {
    let (mut live, mut ended) = (vec![(Vec::new(), 0.0)], Vec::new());
    for _ in 0..max_tokens {
        let mut next = Vec::new();
        for (tokens, sum) in &live {
            let logits = script(&[prompt, tokens].concat());
            let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            let mut best: Vec<_> = (0..275).collect();
            best.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            for &token in &best[..2 * width] {
                let path = (
                    [tokens.as_slice(), &[token as u32]].concat(),
                    sum + f64::from(logits[token]) - log_total,
                );
                if token as u32 == EOS { ended.push(path) } else { next.push(path) }
            }
        }
        next.sort_by(|a, b| b.1.total_cmp(&a.1));
        next.truncate(width);
        live = next;
    }
    ended.extend(live);
    let score = |(tokens, sum): &(Vec<u32>, f64)| sum / (tokens.len() as f64).powf(length_penalty);
    ended.sort_by(|a, b| score(b).total_cmp(&score(a)));
    ended.into_iter().take(width).map(|(tokens, _)| tokens).collect()
}

#[test]
fn the_search_equals_a_plain_one() {
    let script = noisy(&["abcdefgh", "<eos>"]);
    let server = Server::start(Arc::clone(&script));
    let penalties = prop::sample::select(vec![-1.0, 0.0, 0.6, 1.0, 2.0]);
    proptest!(seeded(100), |(prompt in prop::collection::vec(0..200u32, 1..10), width in 1..5usize, max_tokens in 1..14usize, penalty in penalties)| {
        let found = search(&server, json!({"prompt": prompt, "n": width, "max_tokens": max_tokens, "length_penalty": penalty}));
        let found: Vec<_> = found.into_iter().map(|choice| choice.token_ids).collect();
        prop_assert_eq!(found, plain_search(&script, &prompt, width, max_tokens, penalty));
    });
}

#[test]
fn a_search_with_no_limit_stops_once_no_live_beam_leads() {
    let server = Server::start(Arc::new(|history| {
        row([(id("a"), 0.0), (id("b"), -1.0), (EOS, spoken(history).len().min(3) as f32 - 2.0)])
    }));
    let body = with(&crate::support::user("hi"), json!({"use_beam_search": true, "n": 2}));
    assert_eq!(server.generate(crate::support::CHAT, &body).choices.len(), 2);
    assert!(server.rows() < 20, "{}", server.rows());
}
