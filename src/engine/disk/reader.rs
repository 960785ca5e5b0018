//! Reads what the disk has of one task's prefix, on a thread of its own, so that no task waits for another's.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::allowance::{Allowance, Lease};
use super::folder::Folder;
use crate::engine::channel::Wake;
use crate::engine::scheduler::{Key, Restore};

/// How long the disk may take over one file.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub enum Message {
    Entry(Key, Vec<u8>, Lease),
    /// With the number of full blocks that the disk has, whether a checkpoint follows them or not.
    End(usize),
}

/// Dropping it stops the thread, at its next entry.
pub struct Reader {
    pub messages: Receiver<Message>,
    pub started: Instant,
    /// As in [`Restore`].
    pub usable: usize,
}

/// Tells whether a reader's thread is stuck, even after its task has gone.
#[derive(Clone, Default)]
pub struct Watch {
    /// When the thread turned to its current file. Absent while it waits for the engine instead.
    since: Arc<Mutex<Option<Instant>>>,
}

impl Reader {
    pub fn start(
        restore: Restore,
        folder: Arc<Folder>,
        allowance: Arc<Allowance>,
        wake: Wake,
    ) -> io::Result<(Self, Watch)> {
        let ((outbox, messages), watch, usable) = (channel(), Watch::default(), restore.usable);
        let reading = Reading { folder, allowance, outbox, wake, watch: watch.clone() };
        std::thread::Builder::new().name("disk reader".to_owned()).spawn(move || {
            reading.run(&restore).and_then(|seen| reading.send(Message::End(seen)));
        })?;
        Ok((Self { messages, started: Instant::now(), usable }, watch))
    }
}

impl Watch {
    pub fn has_ended(&self) -> bool {
        Arc::strong_count(&self.since) == 1
    }

    pub fn is_overdue(&self) -> bool {
        self.lock().is_some_and(|since| since.elapsed() > PATIENCE)
    }

    fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.lock() = Some(Instant::now());
        let outcome = work();
        *self.lock() = None;
        outcome
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.since.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Its methods return `None` once the engine no longer listens.
struct Reading {
    folder: Arc<Folder>,
    allowance: Arc<Allowance>,
    outbox: Sender<Message>,
    wake: Wake,
    watch: Watch,
}

impl Reading {
    /// Sends the longest prefix that has a checkpoint, and falls back to a shorter one at a bad entry.
    fn run(&self, &Restore { ref config, ref hashes, usable, held, .. }: &Restore) -> Option<usize> {
        let has = |key| self.watch.time(|| self.folder.has(key));
        let checkpoint = |blocks| Key::checkpoint(config, &hashes[..blocks]);
        let seen =
            (held..hashes.len()).find(|&number| !has(Key::full(hashes, number))).unwrap_or(hashes.len());
        let (mut sent, mut most) = (held, seen);
        'shorter: while let Some(end) = (usable + 1..=most).rfind(|&blocks| checkpoint(blocks).rev().all(has))
        {
            while sent < end {
                if !self.pass_on(Key::full(hashes, sent))? {
                    most = sent;
                    continue 'shorter;
                }
                sent += 1;
            }
            for key in checkpoint(end) {
                if !self.pass_on(key)? {
                    most = end - 1;
                    continue 'shorter;
                }
            }
            break;
        }
        Some(seen)
    }

    /// Returns whether the entry was good.
    fn pass_on(&self, key: Key) -> Option<bool> {
        let lease = self.allowance.take(self.folder.format.contents_bytes(key.pool));
        match self.watch.time(|| self.folder.read(key)) {
            Ok(contents) => return self.send(Message::Entry(key, contents, lease)).map(|()| true),
            // It has just been evicted.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                if self.folder.stats.failed_reads.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!("cannot read an entry of the disk cache ({error}); it is computed again");
                }
            }
        }
        Some(false)
    }

    fn send(&self, message: Message) -> Option<()> {
        self.outbox.send(message).ok().map(|()| (self.wake)())
    }
}
