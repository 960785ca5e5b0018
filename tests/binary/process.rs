//! Runs `sconce`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Client, eventually, fixture, tokenizer_json, with};

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn sconce(arguments: &[&str]) -> Command {
    // scripts/check-arm names an emulator.
    let emulator = std::env::var("TEST_EMULATOR").unwrap_or_default();
    let mut words = emulator.split_whitespace().chain([env!("CARGO_BIN_EXE_sconce")]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(arguments).env("RUST_LOG", "sconce=debug").stdin(Stdio::null());
    command
}

pub fn copy_of(folder: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

/// A copy of a tiny checkpoint, with a tokenizer that has more tokens than it has embeddings.
pub fn tiny(name: &str) -> TempDir {
    let copy = copy_of(&fixture("tiny").join(name));
    std::fs::write(copy.path().join("tokenizer.json"), tokenizer_json(&[], &[], &[])).unwrap();
    copy
}

pub fn write(folder: &TempDir, name: &str, content: impl ToString) {
    std::fs::write(folder.path().join(name), content.to_string()).unwrap();
}

pub fn edit(folder: &TempDir, file: &str, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
    let path = folder.path().join(file);
    std::fs::write(&path, change(std::fs::read(&path).unwrap())).unwrap();
}

/// Changes settings in `config.json`, where Python may have written `Infinity`.
pub fn configure(folder: &TempDir, settings: Value) {
    edit(folder, "config.json", |bytes| {
        let config = serde_json::from_str(&String::from_utf8(bytes).unwrap().replace("Infinity", "null"));
        with(&config.unwrap(), settings).to_string().into()
    });
}

pub fn serve(folder: &Path) -> Command {
    sconce(&["serve", folder.to_str().unwrap(), "--port", "0"])
}

/// The URL of a port that nothing listens on.
pub fn closed_endpoint() -> String {
    format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

/// Asserts that the command fails with one line, which has all these words.
#[track_caller]
pub fn fails(command: &mut Command, words: &[&str]) {
    let output = command.env_remove("RUST_LOG").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

pub struct Server {
    client: Client,
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Server {
    pub fn start(model: &str, flags: &[&str]) -> Self {
        Self::spawn(sconce(&["serve", model, "--port", "0"]).args(flags))
    }

    pub fn on(folder: &TempDir, flags: &[&str]) -> Self {
        Self::spawn(serve(folder.path()).args(flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        // One at a time, so that two never download the same model.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut server = Self { client: Client { port: 0 }, child, log: Arc::default() };
        while server.client.port == 0 {
            let line = lines.next().unwrap_or_else(|| panic!("the server ended: {}", server.log()));
            server.client.port = line
                .split_once(" on http://127.0.0.1:")
                .map_or(0, |(_, port)| port.trim_end_matches(['"', '}']).parse().unwrap());
            server.log.lock().unwrap().push_str(&(line + "\n"));
        }
        let log = Arc::clone(&server.log);
        std::thread::spawn(move || lines.for_each(|line| log.lock().unwrap().push_str(&(line + "\n"))));
        server
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn signal(&self, name: &str) {
        let command = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    /// Waits for the process to end.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// For each thread, how often it has left a CPU.
    #[cfg(target_os = "linux")]
    pub fn switches(&self) -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let statuses =
            threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let lines = |status: String| {
            status
                .lines()
                .filter(|line| line.starts_with("State") || line.contains("ctxt_switches"))
                .collect()
        };
        statuses.map(lines).collect()
    }

    /// A size from the process's status, in bytes.
    #[cfg(target_os = "linux")]
    pub fn memory(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
