//! The thread that writes entries, and marks them as used.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, UNIX_EPOCH};

use super::allowance::Lease;
use super::folder::{Folder, is_full};
use crate::engine::scheduler::Offer;

pub struct Job {
    pub offer: Offer,
    /// Absent for an entry that only needs to be marked.
    pub contents: Option<(Vec<u8>, Lease)>,
}

pub struct Writer {
    pub jobs: Sender<Job>,
    /// Entries that were to be marked, and that the disk turned out to lack. They are still pending.
    pub missing: Receiver<Offer>,
}

impl Writer {
    /// The thread ends when this is dropped, once it has done its jobs.
    pub fn start(folder: Arc<Folder>) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, missing)) = (channel(), channel());
        std::thread::Builder::new()
            .name("disk writer".to_owned())
            .spawn(move || run(&folder, inbox, &outbox))?;
        Ok(Self { jobs, missing })
    }
}

fn run(folder: &Folder, jobs: Receiver<Job>, missing: &Sender<Offer>) {
    let stats = &folder.stats;
    let fail = |error: io::Error| {
        if stats.failed_writes.fetch_add(1, Relaxed) == 0 {
            tracing::warn!(
                "cannot write to the disk cache ({error}); what is not saved will be computed again"
            );
        }
    };
    folder.trim().unwrap_or_else(fail);
    // While nothing can be written, each request has the engine copy only one old entry to try it with.
    let (mut is_refusing, mut latest_missing) = (false, None);
    let mut room = Room::default();
    for Job { offer, contents } in jobs {
        let time = UNIX_EPOCH + Duration::from_micros(offer.stamp);
        if let Some((contents, _lease)) = contents {
            let write = || folder.write(offer.key, time, &contents);
            let outcome = room.write(write, |error| {
                fail(error);
                folder.make_room(offer.key, time).unwrap_or_else(fail);
            });
            is_refusing = !outcome.map_err(fail).unwrap_or(false);
            stats.written_bytes.fetch_add(if is_refusing { 0 } else { contents.len() as u64 }, Relaxed);
        } else if !folder.touch(offer.key, time)
            && (latest_missing.replace(offer.stamp) != Some(offer.stamp) || !is_refusing)
        {
            let _ = missing.send(Offer { is_new: true, ..offer });
            continue;
        }
        stats.pending.fetch_sub(1, SeqCst);
    }
}

/// Decides whether a write that finds the disk full may evict. Where files have snapshots, or another program
/// takes all that is freed, it would otherwise empty the cache and gain nothing.
#[derive(Default)]
struct Room {
    eviction_failed: bool,
}

impl Room {
    fn write(
        &mut self,
        write: impl Fn() -> io::Result<bool>,
        evict: impl FnOnce(io::Error),
    ) -> io::Result<bool> {
        let outcome = match write() {
            Err(error) if is_full(&error) && !self.eviction_failed => {
                evict(error);
                self.eviction_failed = true;
                write()
            }
            outcome => outcome,
        };
        self.eviction_failed &= !matches!(outcome, Ok(true));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn an_eviction_that_frees_nothing_is_not_repeated_until_a_write_succeeds() {
        let (mut room, evictions) = (Room::default(), Cell::new(0));
        let mut evictions_after = |has_room: bool| {
            let write = || if has_room { Ok(true) } else { Err(io::ErrorKind::StorageFull.into()) };
            assert_eq!(room.write(write, |_| evictions.set(evictions.get() + 1)).is_ok(), has_room);
            evictions.get()
        };
        assert_eq!([false, false, false, true, false, false].map(&mut evictions_after), [1, 1, 1, 1, 2, 2]);
    }
}
