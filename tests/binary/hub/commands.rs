//! `sconce pull`, `list` and `rm`, and the hints for wrong names. Each test has a cache of its own.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;
use tempfile::TempDir;

use super::runs::{WEIGHTS, chat_model};
use super::stand_in::{COMMIT, Hub};
use crate::process::fails;
use crate::support::fixture;
#[cfg(target_os = "linux")]
use crate::support::terminal::Terminal;

const ALL: [&str; 3] = ["us/tiny", "us/tiny:F16", "us/tiny:Q4_K_M"];

/// A repository with a checkpoint and two GGUF files, all pulled.
fn pulled() -> (Hub, TempDir) {
    let model = chat_model();
    for (name, published) in [("quantized", "tiny-Q4_K_M.gguf"), ("qwen3", "tiny-F16.gguf")] {
        fs::copy(fixture(&format!("gguf/{name}.gguf")), model.path().join(published)).unwrap();
    }
    let hub = Hub::new(&model);
    hub.succeeds(hub.sconce("pull").args(ALL));
    (hub, model)
}

impl Hub {
    fn sconce(&self, line: &str) -> Command {
        self.command(&Vec::from_iter(line.split(' ')), "secret")
    }

    #[track_caller]
    fn prints(&self, line: &str) -> String {
        let output = self.sconce(line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn listed(&self) -> Vec<Value> {
        self.prints("list --json").lines().map(|line| line.parse().unwrap()).collect()
    }

    fn names(&self) -> Vec<String> {
        self.listed().iter().map(|model| model["name"].as_str().unwrap().to_owned()).collect()
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }));
    files.sort();
    files
}

#[test]
fn pull_downloads_only_what_is_missing_or_damaged() {
    let (hub, _model) = pulled();
    hub.state().downloads.clear();
    assert!(hub.prints("pull us/tiny").starts_with("us/tiny is up to date ("));
    assert_eq!(hub.state().downloads.len(), 0);
    // A start would not notice this.
    let mut weights = hub.file(WEIGHTS).unwrap().0;
    *weights.last_mut().unwrap() ^= 1;
    fs::write(hub.snapshot(WEIGHTS), weights).unwrap();
    hub.succeeds(&mut hub.sconce("pull us/tiny"));
    assert_eq!(hub.starts(WEIGHTS), [0]);
    hub.succeeds(hub.run("us/tiny:Q4_K_M").env("HF_HUB_OFFLINE", "1"));
    fails(hub.sconce("pull us/tiny").env("HF_HUB_OFFLINE", "1"), &["HF_HUB_OFFLINE"]);
    fails(hub.sconce("pull").arg(hub.model()), &["needs no download"]);
}

#[test]
fn list_gives_each_models_size_and_says_which_cannot_be_used() {
    let (hub, _model) = pulled();
    let put = |path: &str, content: &str| {
        let path = hub.cache.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    };
    put("models--other--speech/snapshots/1/config.json", r#"{"architectures": ["Whisper"]}"#);
    put("models--other--page/snapshots/1/модель-Q8_0.gguf", "<html>An error</html>");
    put("models--other--partial/blobs/12.incomplete", "abc");
    put("models--other--shards/snapshots/1/Q8_0/m-Q8_0-00002-of-00002.gguf", "abc");
    put("datasets--other--texts/snapshots/1/README.md", "abc");
    // An older revision with the same file takes no more room.
    fs::create_dir(hub.cached("snapshots/old")).unwrap();
    symlink(hub.snapshot("tiny-F16.gguf").read_link().unwrap(), hub.cached("snapshots/old/tiny-F16.gguf"))
        .unwrap();

    hub.requests.store(0, SeqCst);
    let (listed, table) = (hub.listed(), hub.prints("list"));
    let verdicts = [
        ("other/page:Q8_0", "is not a GGUF file"),
        ("other/partial", "no: some of its files are missing"),
        ("other/shards:Q8_0", "no: some of its files are missing"),
        ("other/speech", "no: the architecture Whisper is not supported"),
    ];
    let verdicts = Vec::from_iter(verdicts.into_iter().chain(ALL.map(|name| (name, "yes"))));
    assert_eq!((listed.len(), table.lines().count(), hub.requests.load(SeqCst)), (7, 8, 0), "{table}");
    for ((model, line), (name, verdict)) in listed.iter().zip(table.lines().skip(1)).zip(verdicts) {
        assert!(line.starts_with(&format!("{name} ")) && line.ends_with(verdict), "{line}");
        assert!(model["name"] == name && model["usable"] == (verdict == "yes"), "{model}");
    }
    assert_eq!(listed[5]["bytes"], hub.file("tiny-F16.gguf").unwrap().0.len());
    let blobs: u64 = files(&hub.cached("blobs")).iter().map(|blob| blob.metadata().unwrap().len()).sum();
    assert_eq!(listed[4..].iter().map(|model| model["bytes"].as_u64().unwrap()).sum::<u64>(), blobs);
}

#[test]
fn rm_removes_what_was_named_and_nothing_else() {
    let (hub, _model) = pulled();
    let (before, blob) = (files(hub.cache.path()), hub.snapshot("tiny-F16.gguf").canonicalize().unwrap());
    assert_eq!(hub.prints("rm --yes us/tiny:f16 us/tiny:F16").lines().count(), 1);
    let gone = Vec::from_iter(before.into_iter().filter(|path| path.symlink_metadata().is_err()));
    assert_eq!(gone, [blob, hub.snapshot("tiny-F16.gguf")]);

    hub.prints("rm -y us/tiny");
    assert_eq!(hub.names(), ["us/tiny:Q4_K_M"]);
    hub.succeeds(hub.run("us/tiny:Q4_K_M").env("HF_HUB_OFFLINE", "1"));
    fails(&mut hub.sconce("rm -y us/tiny"), &["did you mean us/tiny:Q4_K_M"]);
    hub.prints("rm -y us/tiny:Q4_K_M");
    assert!(!hub.cached("").exists());
}

#[test]
fn rm_keeps_a_blob_that_another_file_has_and_whatever_lies_outside() {
    let (hub, _model) = pulled();
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("mine.gguf"), "mine").unwrap();
    symlink(outside.path().join("mine.gguf"), hub.snapshot("tiny-Q2_K.gguf")).unwrap();
    symlink(outside.path(), hub.snapshot("folder")).unwrap();
    symlink(hub.snapshot("tiny-F16.gguf").read_link().unwrap(), hub.snapshot("tiny-BF16.gguf")).unwrap();
    hub.prints("rm -y us/tiny us/tiny:Q2_K us/tiny:F16");
    assert_eq!(hub.names(), ["us/tiny:BF16", "us/tiny:Q4_K_M"]);
    assert!(hub.listed().iter().all(|model| model["usable"] == true));
    assert_eq!(fs::read_to_string(outside.path().join("mine.gguf")).unwrap(), "mine");
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
}

#[test]
fn rm_removes_nothing_when_in_doubt() {
    let (hub, _model) = pulled();
    let before = files(hub.cache.path());
    fails(&mut hub.sconce("rm us/tiny"), &["no terminal", "--yes"]);
    fails(&mut hub.sconce("rm -y tiny"), &["did you mean us/tiny,"]);
    for name in ["us/tiny:Q4_K", "us/tiny:tiny", "us/other", "us", "..", "us/tiny/..", "*", ""] {
        fails(hub.sconce("rm -y us/tiny").arg(name), &["has no model named"]);
    }
    let lock = File::open(&files(&hub.cache.path().join(".locks"))[0]).unwrap();
    lock.lock().unwrap();
    fails(&mut hub.sconce("rm -y us/tiny"), &["another process is downloading"]);
    assert_eq!(files(hub.cache.path()), before);
}

#[cfg(target_os = "linux")]
#[test]
fn rm_asks_in_a_terminal_and_takes_only_yes_for_yes() {
    let (hub, _model) = pulled();
    for (keys, code) in [("\r", 1), ("n\r", 1), ("yesterday\r", 1), ("\x04", 1), ("Y\r", 0)] {
        assert_eq!(hub.names(), ALL);
        let mut terminal = Terminal::start(&hub.sconce("rm us/tiny:F16"));
        assert!(terminal.until("[y/N] ").contains("us/tiny:F16 ("));
        terminal.press(keys);
        assert_eq!(terminal.exit_code(), Some(code), "{keys:?}");
    }
    assert_eq!(hub.names(), ["us/tiny", "us/tiny:Q4_K_M"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_chat_with_no_model_named_has_the_default_one() {
    let (hub, _model) = pulled();
    fs::rename(hub.cached(""), hub.cache.path().join("models--ibm-granite--granite-4.0-350m")).unwrap();
    let mut command = hub.sconce("run --no-history --threads 1 --max-tokens 3 --ignore-eos");
    let mut terminal = Terminal::start(command.env("HF_HUB_OFFLINE", "1"));
    terminal.say("1\r");
    terminal.until("[3 tokens in ");
    terminal.say("/bye\r");
    assert_eq!(terminal.exit_code(), Some(0));
}

#[test]
fn a_wrong_name_gets_a_hint() {
    let (hub, _model) = pulled();
    for (name, words) in [
        ("llama3.2:3b", &["Ollama", "search=llama+3.2+3b"][..]),
        ("llama3.2", &["have an owner", "search=llama+3.2 "]),
        ("tiny", &["did you mean us/tiny,"]),
        ("tiny:latest", &["did you mean us/tiny,"]),
        ("tiny:q4_k_m", &["did you mean us/tiny:Q4_K_M,"]),
        ("them/Tiny", &["HF_TOKEN", "did you mean us/tiny,"]),
        ("hf.co/us/tiny:F16", &["only the model's name, us/tiny:F16"]),
        ("https://huggingface.co/us/tiny", &["only the model's name, us/tiny"]),
    ] {
        fails(&mut hub.run(name), words);
        fails(hub.sconce("pull").arg(name), words);
    }
    fails(hub.run("tiny").env("HF_HUB_OFFLINE", "1"), &["did you mean us/tiny,"]);
    fails(hub.sconce("run").arg("Как дела?"), &["--prompt"]);
}
