//! Kills, damage, and disks that are full or do not answer.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{CACHED, Site, ask, ask_once, prompt, request, settle, size_of};
use crate::process::Server;
use crate::support::{COMPLETIONS, eventually, with};

const CANNOT_WRITE: &str = "cannot write to the disk cache";

/// Makes the next write find no space left on its device.
fn fill_disk(site: &Site) {
    // A server may be writing under that name just now.
    eventually(|| std::os::unix::fs::symlink("/dev/full", site.folder().join("partial")).is_ok());
}

/// A server that can write no file of over 512 or 1,024 bytes, whichever the shell counts in.
fn with_file_limit(site: &Site, flags: &[&str]) -> Server {
    let (inner, mut shell) = (site.command(flags), Command::new("sh"));
    shell.args(["-c", r#"ulimit -f 1 && exec "$@""#, "sh"]).arg(inner.get_program()).args(inner.get_args());
    Server::spawn(shell.env_remove("RUST_LOG").stdin(Stdio::null()))
}

/// Spoils a file in one of the ways that a disk, a power cut or a person might. No file grows.
fn damage(files: &[PathBuf], dice: &mut StdRng) {
    let (path, other) = (files.choose(dice).unwrap(), files.choose(dice).unwrap());
    let Ok(mut bytes) = fs::read(path) else { return };
    let at = dice.random_range(0..bytes.len().max(1));
    match dice.random_range(0..5) {
        0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << dice.random_range(0..8)),
        1 => bytes.truncate(at),
        2 => bytes[at..].fill(0),
        3 => bytes = fs::read(other).unwrap_or_default().into_iter().take(bytes.len()).collect(),
        _ => return fs::remove_file(path).unwrap(),
    }
    fs::write(path, bytes).unwrap();
}

#[test]
fn no_kill_damage_or_full_disk_changes_a_reply_or_takes_the_folder_past_its_size() {
    for (name, seed) in [("llama", 1), ("qwen3.5", 2), ("gemma4", 3)] {
        let (site, mut dice) = (Site::new(name), StdRng::seed_from_u64(seed));
        let requests = Vec::from_iter((0..6).map(|kind| {
            let tokens = [prompt(kind % 2, 70), prompt(kind, 40 + 15 * kind)].concat();
            with(&request(0), json!({"prompt": tokens}))
        }));
        let plain = Server::on(&site.model, &[]);
        let cold =
            |request| ask(&plain, &with(request, json!({"cache_salt": request["prompt"].to_string()}))).0;
        let cold = Vec::from_iter(requests.iter().map(cold));

        // The folder has room for two thirds of what the requests leave.
        requests.iter().for_each(|request| _ = ask_once(&site, &[], request));
        let limit = size_of(site.cache.path()) * 2 / 3 + 20_000;
        fs::remove_dir_all(site.folder()).unwrap();
        let flags = ["--disk-cache-size", &format!("{limit}B"), "--max-num-batched-tokens", "40"];

        let (mut restored, mut failed_reads, mut failed_writes) = (0.0, 0.0, 0.0);
        for round in 0..12 {
            let first = if round % 4 == 3 { with_file_limit(&site, &flags) } else { site.start(&flags) };
            let servers = [first, site.start(&flags)];
            if round % 4 == 1 {
                fill_disk(&site);
            }
            std::thread::scope(|scope| {
                for server in &servers {
                    let picks = [(); 3].map(|()| dice.random_range(0..requests.len()));
                    let (requests, cold) = (&requests, &cold);
                    scope.spawn(move || {
                        for pick in picks {
                            assert_eq!(ask(server, &requests[pick]).0, cold[pick], "{name}, round {round}");
                        }
                    });
                }
            });
            for server in servers {
                restored += server.metric("sconce:disk_cache_restored_tokens_total");
                failed_reads += server.metric("sconce:disk_cache_read_failures_total");
                failed_writes += server.metric("sconce:disk_cache_write_failures_total");
                // It is killed while it restores, computes and saves these.
                let mut sockets = [(); 3].map(|()| server.started(requests.choose(&mut dice).unwrap()));
                if dice.random() {
                    sockets[0].read_to_end(&mut Vec::new()).unwrap();
                }
                std::thread::sleep(Duration::from_micros(1 << dice.random_range(6..17)));
            }
            assert!(size_of(site.cache.path()) <= limit, "{name}, round {round}");
            let files = [site.entries(), vec![site.folder().join("ledger")]].concat();
            (0..dice.random_range(0..6)).for_each(|_| damage(&files, &mut dice));
        }
        assert!(
            restored > 0.0 && failed_reads > 0.0 && failed_writes > 0.0,
            "{name}: {restored} {failed_reads} {failed_writes}"
        );
    }
}

#[test]
fn a_damaged_entry_costs_what_follows_it_and_is_written_again() {
    for (name, ending, cached) in
        [("llama", "-4.full", 128), ("qwen3.5", "-5.state", 96), ("gemma4", "-5.window", 96)]
    {
        let site = Site::new(name);
        ask_once(&site, &[], &with(&request(0), json!({"prompt": prompt(0, 100)})));
        let (cold, _) = ask_once(&site, &[], &request(0));
        let path = site.entry(ending);
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(path, bytes).unwrap();
        for cached in [cached, CACHED] {
            assert_eq!(ask_once(&site, &[], &request(0)), (cold.clone(), cached), "{name}");
        }
    }
}

#[test]
fn a_full_disk_costs_one_warning_and_its_oldest_entries() {
    let site = Site::new("llama");
    let server = site.start(&[]);
    let cold = [0, 1].map(|kind| ask(&server, &request(kind)).0);
    settle(&server);
    fill_disk(&site);
    let (newest, _) = ask(&server, &request(2));
    settle(&server);
    eventually(|| server.log().contains(CANNOT_WRITE));
    assert_eq!(server.log().matches("WARN").count(), 1);
    drop(server);
    assert_eq!(ask_once(&site, &[], &request(2)), (newest, CACHED));
    assert_eq!(ask_once(&site, &[], &request(1)), (cold[1].clone(), CACHED));
    let (oldest, cached) = ask_once(&site, &[], &request(0));
    assert!(oldest == cold[0] && 0 < cached && cached < CACHED, "{cached}");
}

#[test]
fn a_disk_that_takes_no_file_costs_one_warning_and_still_supplies_what_it_has() {
    let site = Site::new("qwen3.5");
    let (cold, _) = ask_once(&site, &[], &request(0));
    let (entries, server) = (site.entries(), with_file_limit(&site, &[]));
    assert_eq!([1, 2, 1].map(|kind| ask(&server, &request(kind)).1), [0, 0, CACHED]);
    assert_eq!(ask(&server, &request(0)), (cold, CACHED));
    settle(&server);
    assert!(server.metric("sconce:disk_cache_write_failures_total") >= 14.0);
    eventually(|| server.log().contains(CANNOT_WRITE));
    assert_eq!((server.log().matches("WARN").count(), site.entries()), (1, entries));
    assert!(!site.folder().join("partial").exists());
}

#[test]
fn requests_go_on_while_writes_hang_and_are_saved_afterwards() {
    let site = Site::new("qwen3.5");
    ask_once(&site, &[], &request(0));
    let ledger = File::open(site.folder().join("ledger")).unwrap();
    ledger.lock().unwrap();
    let server = site.start(&[]);
    assert_eq!([0, 1, 2].map(|kind| ask(&server, &request(kind)).1), [CACHED, 0, 0]);
    assert_eq!(server.metric("sconce:disk_cache_written_bytes_total"), 0.0);
    drop(ledger);
    settle(&server);
    assert_eq!(ask_once(&site, &[], &request(2)).1, CACHED);
}

#[test]
fn a_read_that_hangs_is_given_up_and_the_disk_is_used_again_once_it_answers() {
    let site = Site::new("llama");
    let (cold, _) = ask_once(&site, &[], &request(0));
    // Opening a pipe blocks until it has a writer.
    let pipe = site.entry("-3.full");
    fs::remove_file(&pipe).unwrap();
    ask_once(&site, &[], &request(1));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    fs::hard_link(&pipe, site.cache.path().join("pipe")).unwrap();
    let server = site.start(&[]);
    assert_eq!(ask(&server, &request(0)), (cold, 96));
    eventually(|| server.log().contains("has not answered"));
    assert_eq!(server.generate(COMPLETIONS, &request(2)).choices.len(), 1);
    drop(File::create(site.cache.path().join("pipe")).unwrap());
    eventually(|| server.metric("sconce:disk_cache_read_failures_total") == 2.0);
    assert_eq!(ask(&server, &request(1)).1, CACHED);
}
