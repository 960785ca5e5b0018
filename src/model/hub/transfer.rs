//! Brings a file's bytes to disk, going on from where it stopped if the connection breaks or stalls.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use super::client::{Client, RemoteFile};
use super::fault::{Fault, Retries};
use super::progress::{Progress, Watcher};

/// Of tries in a row that get no further. There is no limit on those that do.
const RETRIES: u32 = 5;

pub struct Transfer<'a> {
    pub client: &'a Client,
    pub remote: &'a RemoteFile,
    /// Holds the bytes that have come so far.
    pub file: &'a File,
    /// Turned off once Xet has failed.
    pub uses_xet: bool,
    pub watcher: Option<Watcher>,
}

impl Transfer<'_> {
    /// Appends until the file has `end` bytes, or until the hub ends its reply in good order.
    pub fn run(&mut self, end: Option<u64>) -> Result<(), Fault> {
        let (name, mut retries, mut furthest) = (&self.remote.name, Retries::new(RETRIES), self.len()?);
        let progress = Progress::new(name, furthest, end, self.watcher.clone());
        loop {
            let Err(fault) = self.append(end, &progress) else { return Ok(()) };
            if self.len()? > furthest {
                furthest = self.len()?;
                retries.reset();
            }
            if self.uses_xet && !matches!(fault, Fault::Disk(_)) {
                tracing::warn!("{name} did not come by Xet ({fault}); using a plain download");
                self.uses_xet = false;
            } else {
                retries.pause(name, fault)?;
            }
        }
    }

    fn append(&mut self, end: Option<u64>, progress: &Progress) -> Result<(), Fault> {
        let is_done = |len| end.is_some_and(|end| len >= end);
        let start = self.len()?;
        if is_done(start) {
            return Ok(());
        }
        let mut body = match end.filter(|_| self.uses_xet) {
            Some(end) => self.client.get_by_xet(self.remote, start, end)?,
            None => self.client.get(self.remote, start, end)?,
        };
        let mut len = body.start;
        self.file.set_len(len).and_then(|()| self.file.seek(SeekFrom::Start(len))).map_err(Fault::Disk)?;
        while !is_done(len)
            && let Some(chunk) = self.client.next_chunk(&mut body)?
        {
            self.file.write_all(&chunk).map_err(Fault::Disk)?;
            len += chunk.len() as u64;
            progress.reach(len);
        }
        Ok(())
    }

    fn len(&self) -> Result<u64, Fault> {
        Ok(self.file.metadata().map_err(Fault::Disk)?.len())
    }
}
