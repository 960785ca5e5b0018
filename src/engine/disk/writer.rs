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
    for Job { offer, contents } in jobs {
        let time = UNIX_EPOCH + Duration::from_micros(offer.stamp);
        if let Some((contents, _lease)) = contents {
            let write = || folder.write(offer.key, time, &contents);
            // A write that finds the disk full makes room if it can.
            let outcome = write().or_else(|error| {
                if is_full(&error) {
                    fail(error);
                    write()
                } else {
                    Err(error)
                }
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
