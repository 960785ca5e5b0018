//! The one file through which processes share a folder: a lock for writers, and the bytes in use.
//!
//! Bytes are entered before they are written, and taken off only when the folder is counted. So after a
//! kill at any moment the figure may be too high, but never too low.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// Also a check against damage: the file holds the figure, and then the figure XOR this.
const VERSION_TAG: u64 = u64::from_le_bytes(*b"ledger 1");

/// The system gives up the lock when this is dropped, or when the process dies.
pub struct Ledger(File);

impl Ledger {
    pub fn lock(folder: &Path) -> io::Result<Self> {
        let path = folder.join("ledger");
        let file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.lock()?;
        Ok(Self(file))
    }

    /// Absent if the file is new or damaged.
    pub fn used(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.0.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [used, check] = words.map(u64::from_le_bytes);
        (used ^ VERSION_TAG == check).then_some(used)
    }

    pub fn set(&self, used: u64) -> io::Result<()> {
        self.0.write_all_at([used, used ^ VERSION_TAG].map(u64::to_le_bytes).as_flattened(), 0)
    }
}
