//! What the disk cache has done, for the metrics.

use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub struct DiskStats {
    pub restored_tokens: AtomicU64,
    pub written_bytes: AtomicU64,
    /// The folder's size, when this process last counted it.
    pub used_bytes: AtomicU64,
    /// Entries that wait to be written, or to be marked as used.
    pub pending: AtomicU64,
    pub failed_writes: AtomicU64,
    /// Entries that were damaged, or that took too long.
    pub failed_reads: AtomicU64,
}
