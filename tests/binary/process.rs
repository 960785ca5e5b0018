//! Runs `sconce`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::support::Client;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn sconce(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sconce"));
    command.args(arguments).env("RUST_LOG", "sconce=debug").stdin(Stdio::null());
    command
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

    pub fn spawn(command: &mut Command) -> Self {
        // One at a time, so that two never download the same model.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock();
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut server = Self { client: Client { port: 0 }, child, log: Arc::default() };
        while server.client.port == 0 {
            let line = lines.next().unwrap_or_else(|| panic!("the server ended: {}", server.log()));
            server.client.port =
                line.split_once(" on http://127.0.0.1:").map_or(0, |(_, port)| port.parse().unwrap());
            server.log.lock().unwrap().push_str(&(line + "\n"));
        }
        let log = Arc::clone(&server.log);
        std::thread::spawn(move || lines.for_each(|line| log.lock().unwrap().push_str(&(line + "\n"))));
        server
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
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
