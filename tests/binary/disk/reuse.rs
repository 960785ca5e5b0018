//! What is found again, and by whom.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use sconce::internal::Level;
use serde_json::json;

use super::{CACHED, Site, ask, ask_once, prompt, request, settle, size_of};
use crate::process::{Server, configure, fails, sconce, serve, tiny};
use crate::support::{COMPLETIONS, with};

#[test]
fn every_kind_of_model_goes_on_from_the_disk_after_a_kill_with_the_same_bits() {
    for name in ["llama", "mamba", "mistral", "qwen3.5", "lfm2", "granite-h", "gemma4", "gpt-oss"] {
        let site = Site::new(name);
        let longer = with(&request(0), json!({"prompt": prompt(0, 240), "n": 2}));
        let plain = Server::on(&site.model, &[]);
        let (cold_longer, cold) = (ask(&plain, &longer).0, ask(&plain, &request(0)).0);
        assert_eq!(ask_once(&site, &[], &request(0)), (cold.clone(), 0), "{name}");
        let server = site.start(&[]);
        assert_eq!(ask(&server, &longer), (cold_longer, CACHED), "{name}");
        assert_eq!(ask(&server, &request(0)), (cold, CACHED), "{name}");
        assert_eq!(server.metric("sconce:disk_cache_restored_tokens_total"), CACHED as f64, "{name}");
    }
}

#[test]
fn every_level_has_one_fingerprint_and_goes_on_from_what_another_saved() {
    for name in ["llama", "qwen3.5", "gemma4"] {
        let (site, levels) = (Site::new(name), Level::available());
        let longer = with(&request(0), json!({"prompt": prompt(0, 220)}));
        let cold = Server::on(&site.model, &[]).generate(COMPLETIONS, &longer).choices;
        let fingerprint =
            |server: &Server| server.post(COMPLETIONS, &longer).json()["system_fingerprint"].clone();
        let expected = fingerprint(&Server::on(&site.model, &[]));
        for (writer, reader) in levels.iter().zip(levels.iter().cycle().skip(1)) {
            ask_once(&site, &["--kernels", &writer.to_string()], &request(0));
            let server = site.start(&["--kernels", &reader.to_string()]);
            assert_eq!(ask(&server, &longer), (cold.clone(), CACHED), "{name}, from {writer} to {reader}");
            assert_eq!(fingerprint(&server), expected);
            drop(server);
            std::fs::remove_dir_all(site.folder()).unwrap();
        }
    }
}

#[test]
fn the_portable_kernels_restore_states_too_and_share_nothing_with_the_tuned_ones() {
    let (site, portable) = (Site::new("qwen3.5"), ["--kernels", "portable"]);
    ask_once(&site, &[], &request(0));
    let [(cold, none), (warm, cached)] = [(); 2].map(|()| ask_once(&site, &portable, &request(0)));
    assert_eq!((none, cached, &warm[0].labels), (0, CACHED, &cold[0].labels));
    let mut logprobs = warm[0].logprobs.iter().flatten().zip(cold[0].logprobs.iter().flatten());
    assert!(logprobs.all(|(warm, cold)| (warm - cold).abs() < 1e-2));
}

#[test]
fn a_draft_models_blocks_and_states_are_saved_beside_the_large_ones() {
    for (name, draft) in [("llama", "mamba"), ("mamba", "llama"), ("gemma3", "gemma3")] {
        let (site, draft) = (Site::new(name), Site::new(draft));
        let flags = ["--draft-model", draft.model.path().to_str().unwrap()];
        let (cold, _) = ask_once(&site, &[], &request(0));
        let files = || BTreeSet::from_iter(site.entries().iter().map(|path| std::fs::read(path).unwrap()));
        let empty = || std::fs::remove_dir_all(site.folder()).unwrap();
        let alone = files().into_iter().flatten().count();
        empty();
        assert_eq!(ask_once(&site, &flags, &request(0)), (cold.clone(), 0), "{name}");
        let at_once = files();
        assert!(at_once.iter().flatten().count() > alone, "{name}");

        // Later entries come out the same only if both models got their earlier ones back.
        empty();
        ask_once(&site, &flags, &with(&request(0), json!({"prompt": prompt(0, 100)})));
        assert_eq!(ask_once(&site, &flags, &request(0)), (cold, 96), "{name}");
        assert!(files().is_superset(&at_once), "{name}");
    }
}

#[test]
fn prompts_that_were_evicted_from_memory_come_back_even_if_they_have_to_queue() {
    let site = Site::new("llama");
    let blocks = site.start(&["--kv-cache-size", "1MB"]).log();
    let tokens = blocks.split_once(" tokens)").unwrap().0.rsplit_once('(').unwrap().1;
    let size = format!("{}B", 1_000_000 * 300 / tokens.parse::<u64>().unwrap());
    let server = site.start(&["--kv-cache-size", &size]);
    let three = with(&request(0), json!({"prompt": ([0, 1, 2].map(|kind| prompt(kind, 200)))}));
    let (cold, _) = ask(&server, &three);
    settle(&server);
    assert_eq!(ask(&server, &three), (cold, 3 * CACHED));
    assert!(server.metric("sconce:disk_cache_restored_tokens_total") >= 2.0 * CACHED as f64);
}

#[test]
fn a_hybrid_has_checkpoints_at_intervals_and_where_prompts_part_across_restarts() {
    let site = Site::new("qwen3.5");
    let cached = [1, 2, 3].map(|kind| {
        let tokens = [prompt(0, 1100), prompt(kind, 70)].concat();
        ask_once(&site, &[], &with(&request(0), json!({"prompt": tokens}))).1
    });
    assert_eq!(cached, [0, 1024, 1088]);
}

#[test]
fn salts_and_models_share_a_folder_and_nothing_in_it() {
    let site = Site::new("llama");
    let salted = |salt| ask_once(&site, &[], &with(&request(0), json!({"cache_salt": salt}))).1;
    assert_eq!([Some("盐"), None, Some("塩"), Some("盐"), None].map(salted), [0, 0, 0, CACHED, CACHED]);
    configure(&site.model, json!({"rms_norm_eps": 0.01}));
    assert_eq!(salted(None), 0);
}

#[test]
fn an_8_bit_cache_is_restored_too_and_shares_nothing_with_one_of_16_bits() {
    let (site, flags) = (Site::new("gemma4"), ["--kv-cache-dtype", "int8"]);
    ask_once(&site, &[], &request(0));
    let (cold, cached) = ask_once(&site, &flags, &request(0));
    assert_eq!((cached, ask_once(&site, &flags, &request(0))), (0, (cold, CACHED)));
}

#[test]
fn a_server_finds_what_another_has_just_saved() {
    let site = Site::new("qwen3.5");
    let (one, other) = (site.start(&[]), site.start(&[]));
    for (kind, first, second) in [(0, &one, &other), (1, &other, &one)] {
        let (cold, _) = ask(first, &request(kind));
        settle(first);
        assert_eq!(ask(second, &request(kind)), (cold, CACHED));
    }
}

#[test]
fn the_least_recently_used_prompt_goes_first_and_from_its_end() {
    let site = Site::new("llama");
    ask_once(&site, &[], &request(0));
    let entry = site.entries()[0].metadata().unwrap().len().next_multiple_of(4096) + 256;
    let limit = 24_576 + 15 * entry;
    let size = format!("{limit}B");
    let cached = |request| {
        let cached = ask_once(&site, &["--disk-cache-size", &size], &request).1;
        assert!(size_of(site.cache.path()) <= limit);
        cached
    };
    assert_eq!([1, 0, 2, 0, 2].map(|kind| cached(request(kind))), [0, CACHED, 0, CACHED, CACHED]);
    assert!((1..CACHED).contains(&cached(request(1))));
    // One that is larger than the whole cache keeps its start.
    let long = with(&request(0), json!({"prompt": prompt(3, 700)}));
    assert_eq!(cached(long.clone()), 0);
    assert!((13 * 32..=15 * 32).contains(&cached(long)));
    // A lower limit holds from the start.
    let _server = site.start(&["--disk-cache-size", &format!("{}B", limit / 2)]);
    crate::support::eventually(|| size_of(site.cache.path()) <= limit / 2);
}

#[test]
fn a_folder_that_was_deleted_fills_again_from_memory_and_is_the_owners_alone() {
    let site = Site::new("qwen3.5");
    let (server, own) = (site.start(&[]), site.cache.path().join("notes.txt"));
    std::fs::write(&own, "mine").unwrap();
    let (cold, _) = ask(&server, &request(0));
    settle(&server);
    std::fs::remove_dir_all(site.folder()).unwrap();
    ask(&server, &request(0));
    settle(&server);
    assert_eq!(ask_once(&site, &[], &request(0)), (cold, CACHED));
    for path in site.entries().into_iter().chain([site.folder(), site.folder().join("ledger")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(own.exists() && server.log().contains("disk cache: ") && !server.log().contains("WARN"));
}

#[test]
fn run_saves_its_prompt_before_it_ends_and_so_does_a_server_that_is_stopped() {
    let (site, text) = (Site::new("qwen3.5"), "0123456789".repeat(20));
    let mut run = sconce(&["run", site.model.path().to_str().unwrap(), &text, "--json", "--max-tokens", "1"]);
    run.arg("--disk-cache").arg(site.cache.path());
    for cached in [0, CACHED] {
        let reply: serde_json::Value = serde_json::from_slice(&run.output().unwrap().stdout).unwrap();
        assert_eq!(reply["usage"]["prompt_tokens_details"]["cached_tokens"], cached);
    }
    let mut server = site.start(&[]);
    ask(&server, &request(0));
    server.signal("TERM");
    assert_eq!((server.exit_code(), ask_once(&site, &[], &request(0)).1), (Some(0), CACHED));
}

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    let (site, model) = (Site::new("llama"), tiny("llama"));
    fails(&mut site.command(&["--disk-cache-size", "1KB"]), &["--disk-cache-size", "at least"]);
    let file = model.path().join("config.json");
    fails(serve(model.path()).arg("--disk-cache").arg(file), &["--disk-cache", "config.json"]);
    let alone = serve(model.path()).args(["--disk-cache-size", "1GB"]).output().unwrap();
    assert!(String::from_utf8(alone.stderr).unwrap().contains("--disk-cache <DIR>"));
}
