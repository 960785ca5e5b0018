//! The memory budget: which models leave, when, and who waits.

use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::scope;

use serde_json::json;

use super::site::{BUDGET, MIB, Site};
use crate::support::{COMPLETIONS, eventually, rest, with};

#[test]
fn the_least_recently_used_model_makes_room_and_gives_the_same_reply_when_it_is_back() {
    let site = Site::start(&["ab", "cd", "ef", "big"]);
    let before = ["cd", "ab"].map(|model| site.text(model));
    site.text("ef");
    assert_eq!(site.loaded(), ["ab", "ef"]);
    site.text("big");
    assert_eq!((site.loaded(), site.watch.bytes.load(SeqCst)), (vec!["big".to_owned()], 200 * MIB));
    assert_eq!(["cd", "ab"].map(|model| site.text(model)), before);
    assert_eq!(site.watch.peak_bytes.load(SeqCst), 200 * MIB);
}

#[test]
fn a_model_that_is_streaming_stays_though_it_was_used_least_recently() {
    let site = Site::start(&["ab", "cd", "ef"]);
    let stream = site.started(&with(&Site::request("ab"), json!({"max_tokens": 60_000})));
    site.text("cd");
    site.text("ef");
    assert_eq!(site.loaded(), ["ab", "ef"]);
    drop(stream);
}

#[test]
fn a_request_waits_for_a_busy_model_and_later_requests_to_that_one_wait_behind_it() {
    let site = Site::start(&["ab", "cd", "ef"]);
    let expected = ["ab", "cd"].map(|model| site.text(model));
    scope(|scope| {
        let busy = ["ab", "cd"].map(|model| site.occupy(scope, model));
        let waiting = scope.spawn(|| site.text("ef"));
        site.await_waiting("ef", 1.0);
        // Its keeper may not be in line yet.
        let mut behind = scope.spawn(|| site.text("ab"));
        eventually(|| {
            if behind.is_finished() {
                behind = scope.spawn(|| site.text("ab"));
            }
            site.metric_of("ab", "sconce:model_requests_waiting", "") == 1.0
        });
        let meanwhile = site.loads();
        site.watch.go.set(()).unwrap();
        assert_eq!(meanwhile, ["ab", "cd"]);
        assert_eq!(busy.map(|reply| reply.join().unwrap()), expected);
        assert_eq!((waiting.join().unwrap().len(), behind.join().unwrap()), (12, expected[0].clone()));
    });
    assert!(site.watch.peak_bytes.load(SeqCst) <= BUDGET);
}

#[test]
fn a_client_that_leaves_while_it_waits_for_room_has_nothing_unloaded() {
    let site = Site::start(&["ab", "big"]);
    scope(|scope| {
        site.occupy(scope, "ab");
        let leaving = site.open(COMPLETIONS, &Site::request("big"));
        site.await_waiting("big", 1.0);
        drop(leaving);
        site.await_waiting("big", 0.0);
        site.text("ab");
        site.watch.go.set(()).unwrap();
    });
    assert_eq!((site.loaded(), site.loads()), (vec!["ab".to_owned()], vec!["ab".to_owned()]));
}

#[test]
fn clients_that_never_pause_are_all_served_within_the_budget() {
    let models = ["ab", "cd", "ef", "big"];
    let site = Site::start(&models);
    let expected = models.map(|model| site.text(model));
    scope(|scope| {
        for client in 0..12 {
            let (site, expected) = (&site, &expected);
            scope.spawn(move || {
                for turn in 0..10 {
                    let model = (client + turn * (client / 4)) % 4;
                    drop(site.open(COMPLETIONS, &Site::request(models[(model + 1) % 4])));
                    assert_eq!(site.text(models[model]), expected[model]);
                }
            });
        }
    });
    assert!(site.loads().len() > 8 && site.watch.peak_bytes.load(SeqCst) <= BUDGET);
}

#[test]
fn a_model_that_can_never_fit_is_refused_with_both_sizes_before_its_weights_are_read() {
    let site = Site::start(&["ab", "huge"]);
    let sizes = "huge needs 301.00 MiB of memory, of which 1.00 MiB is its KV cache, and --memory-budget is 250.00 MiB";
    site.post(COMPLETIONS, &Site::request("huge")).refuses("model", sizes);
    assert_eq!((site.loaded(), site.loads()), (vec!["ab".to_owned()], vec!["ab".to_owned()]));
    assert!(Site::try_start(&["huge"]).err().unwrap().to_string().starts_with(sizes));
}

#[test]
fn an_idle_model_is_unloaded_after_its_keep_alive_and_a_busy_one_is_not() {
    for models in [&["ab", "cd"][..], &["ab"]] {
        let site = Site::start(&[models, &["--keep-alive", "20ms"]].concat());
        eventually(|| site.watch.bytes.load(SeqCst) == 0);
        assert_eq!((site.get("/health").status, site.loaded().len()), (200, 0));
        scope(|scope| {
            site.occupy(scope, "ab");
            std::thread::sleep(std::time::Duration::from_millis(60));
            let loaded = site.loaded();
            site.watch.go.set(()).unwrap();
            assert_eq!(loaded, ["ab"]);
        });
        eventually(|| site.watch.bytes.load(SeqCst) == 0);
    }
}

#[test]
fn a_stream_stays_alive_and_other_models_answer_while_its_model_loads() {
    let site = Site::start(&["ab", "cd", "slow", "--sse-keep-alive", "0.01"]);
    let mut lines = BufReader::new(site.started(&Site::request("slow"))).lines().map(Result::unwrap);
    let empty = Vec::from_iter(lines.by_ref().filter(|line| line.starts_with("data: {")).take(3));
    site.text("cd");
    site.watch.go.set(()).unwrap();
    assert!(empty.iter().all(|line| line.contains(r#""model":"slow""#) && line.contains(r#""text":"""#)));
    let chunks = lines.filter_map(|line| line.strip_prefix("data: ")?.parse::<serde_json::Value>().ok());
    let text =
        String::from_iter(chunks.map(|chunk| chunk["choices"][0]["text"].as_str().unwrap().to_owned()));
    assert_eq!(text, site.text("slow"));
}

#[test]
fn a_shutdown_answers_the_requests_that_wait_for_a_model() {
    let site = Site::start(&["ab", "cd", "slow", "--shutdown-timeout", "0.05"]);
    let waiting = site.open(COMPLETIONS, &Site::request("slow"));
    site.await_waiting("slow", 1.0);
    site.stop();
    let reply = rest(waiting);
    site.watch.go.set(()).unwrap();
    assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("shutting down"), "{reply}");
}
