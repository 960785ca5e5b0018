//! `--disk-cache`, on tiny checkpoints. Dropping a server is `kill -9`.

mod faults;
mod reuse;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Server, configure, serve, tiny};
use crate::support::{COMPLETIONS, Choice, eventually};

/// Of each prompt's 200 tokens, those in whole blocks.
const CACHED: u64 = 192;

/// A model and a folder for its cache.
struct Site {
    model: TempDir,
    cache: TempDir,
}

impl Site {
    fn new(name: &str) -> Self {
        let model = tiny(name);
        configure(&model, json!({"max_position_embeddings": 2048}));
        Self { model, cache: TempDir::new().unwrap() }
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = serve(self.model.path());
        command.args(["--threads", "1", "--disk-cache"]).arg(self.cache.path()).args(flags);
        command
    }

    fn start(&self, flags: &[&str]) -> Server {
        Server::spawn(&mut self.command(flags))
    }

    fn folder(&self) -> PathBuf {
        self.cache.path().join("sconce-kv")
    }

    /// In order of name.
    fn entries(&self) -> Vec<PathBuf> {
        let files = self.folder().read_dir().unwrap().map(|file| file.unwrap().path());
        let mut entries = Vec::from_iter(files.filter(|path| path.extension().is_some()));
        entries.sort();
        entries
    }

    fn entry(&self, ending: &str) -> PathBuf {
        self.entries().into_iter().find(|path| path.to_str().unwrap().ends_with(ending)).unwrap()
    }
}

/// As `du` counts it, or by the files' lengths if that is more.
fn size_of(path: &Path) -> u64 {
    let own = path.metadata().map_or(0, |metadata| metadata.len().max(512 * metadata.blocks()));
    own + path.read_dir().into_iter().flatten().map(|file| size_of(&file.unwrap().path())).sum::<u64>()
}

/// Prompts of different `kind`s share nothing.
fn prompt(kind: u32, len: u32) -> Vec<u32> {
    (0..len).map(|index| 3 + (kind + index * index) % 90).collect()
}

fn request(kind: u32) -> Value {
    json!({"prompt": prompt(kind, 200), "max_tokens": 6, "ignore_eos": true, "seed": 7, "logprobs": 3})
}

/// The choices, with their logprobs, and the cached tokens.
fn ask(server: &Server, request: &Value) -> (Vec<Choice>, u64) {
    let reply = server.generate(COMPLETIONS, request);
    (reply.choices, reply.usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap())
}

/// Waits until all that earlier requests computed is saved.
fn settle(server: &Server) {
    // Its step comes after they have offered their last blocks.
    ask(server, &json!({"prompt": [5], "max_tokens": 1}));
    eventually(|| server.metric("sconce:disk_cache_pending_entries") == 0.0);
}

/// The reply from a server that then saves its blocks and is killed.
fn ask_once(site: &Site, flags: &[&str], request: &Value) -> (Vec<Choice>, u64) {
    let server = site.start(flags);
    let reply = ask(&server, request);
    settle(&server);
    reply
}
