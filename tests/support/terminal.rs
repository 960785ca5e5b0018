//! Runs a command in a pseudo-terminal, as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use nix::pty::{Winsize, openpty};

use super::eventually;

/// Only so that a fault cannot hang the tests.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    /// Takes the command's program, arguments and environment.
    pub fn start(command: &Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        // Ctrl-C reaches only a session that has this as its controlling terminal.
        let mut session = Command::new("setsid");
        session.arg("--ctty").arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => session.env(name, value),
                None => session.env_remove(name),
            };
        }
        let end = || pty.slave.try_clone().unwrap();
        session.env("TERM", "xterm").env_remove("RUST_LOG").stdin(end()).stdout(end()).stderr(end());
        let (keyboard, (sender, screen)) = (File::from(pty.master), mpsc::channel());
        let mut output = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                let _ = sender.send(bytes[..len].to_vec());
            }
        });
        Self { child: session.spawn().unwrap(), keyboard, screen, unread: Vec::new() }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until `text` is shown, and gives what came since the last call.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(start) = self.unread.windows(text.len()).position(|bytes| bytes == text.as_bytes()) {
                return String::from_utf8_lossy(self.unread.drain(..start + text.len()).as_slice())
                    .into_owned();
            }
            let Ok(bytes) = self.screen.recv_timeout(PATIENCE) else {
                panic!("{text:?} is not in {:?}", String::from_utf8_lossy(&self.unread));
            };
            self.unread.extend(bytes);
        }
    }

    /// Types at a chat's next prompt.
    #[track_caller]
    pub fn say(&mut self, keys: &str) {
        self.until("> ");
        self.press(keys);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
