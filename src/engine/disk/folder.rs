//! The entries' files: their names, their ages, and the limit on their size.
//!
//! A file appears whole, by a rename, so readers take no lock. Nothing is synced: what a power cut spoils
//! fails its checksum. A file's time is that of the latest request that needed it. Among equals the last
//! block goes first, so that a prefix outlives what follows it.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::entry::EntryFormat;
use super::ledger::Ledger;
use super::stats::DiskStats;
use crate::engine::scheduler::{Key, PoolName};

/// Our own folder within the operator's, which may have other files and other permissions.
const SUBFOLDER: &str = "sconce-kv";
/// The entry that is being written. Writers take turns, so one name does for all.
const PARTIAL: &str = "partial";
const EXTENSIONS: [&str; 3] = ["full", "window", "state"];
/// A file takes whole blocks of the disk, and a line in its folder.
const DISK_BLOCK: u64 = 4096;
const LINE_BYTES: u64 = 256;
/// For the ledger, the operator's folder, and the steps in which a folder grows.
const SPARE_BYTES: u64 = 5 * DISK_BLOCK;
/// Eviction frees one part in this many, so that the folder is seldom counted.
const EVICTED_SHARE: u64 = 10;

/// The least is evicted first.
type Worth = (SystemTime, Reverse<usize>);

pub struct Folder {
    path: PathBuf,
    limit: u64,
    pub format: EntryFormat,
    pub stats: Arc<DiskStats>,
}

impl Folder {
    pub fn new(parent: &Path, limit: u64, format: EntryFormat) -> Self {
        Self { path: parent.join(SUBFOLDER), limit, format, stats: Arc::default() }
    }

    /// The smallest limit that has room for one entry of each kind.
    pub fn least_limit(&self) -> u64 {
        let pools = [PoolName::Full, PoolName::Window, PoolName::States];
        SPARE_BYTES + DISK_BLOCK + pools.map(|pool| charge(self.format.file_bytes(pool))).iter().sum::<u64>()
    }

    /// Makes the folder if it is not there, for its owner alone.
    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        fs::set_permissions(&self.path, Permissions::from_mode(0o700))
    }

    fn path_of(&self, Key { pool, number, hash }: Key) -> PathBuf {
        self.path.join(format!("{hash:032x}-{number}.{}", EXTENSIONS[pool as usize]))
    }

    pub fn has(&self, key: Key) -> bool {
        self.path_of(key).exists()
    }

    /// An entry that is damaged is removed.
    pub fn read(&self, key: Key) -> io::Result<Vec<u8>> {
        let path = self.path_of(key);
        self.format.read(File::open(&path)?, key).inspect_err(|_| _ = fs::remove_file(&path))
    }

    /// Marks an entry as used. Returns false if it has to be written.
    pub fn touch(&self, key: Key, time: SystemTime) -> bool {
        let path = self.path_of(key);
        let Ok(metadata) = fs::metadata(&path) else { return false };
        metadata.len() == self.format.file_bytes(key.pool)
            && (last_used(&metadata) >= time
                || File::open(path).and_then(|file| file.set_modified(time)).is_ok())
    }

    /// Counts the folder, and brings it within the limit, which may be lower than it was.
    pub fn trim(&self) -> io::Result<()> {
        let ledger = Ledger::lock(&self.path)?;
        self.enter(&ledger, self.evict(None, |_| self.limit)?)
    }

    /// Returns false if all that could make room for the entry is worth more.
    pub fn write(&self, key: Key, time: SystemTime, contents: &[u8]) -> io::Result<bool> {
        // Deleting the folder is how an operator empties the cache.
        let ledger =
            Ledger::lock(&self.path).or_else(|_| self.create().and_then(|()| Ledger::lock(&self.path)))?;
        let path = self.path_of(key);
        let time = fs::metadata(&path).map_or(time, |old| last_used(&old).max(time));
        let (bytes, worth) = (charge(self.format.file_bytes(key.pool)), Some((time, Reverse(key.number))));
        let used = match ledger.used() {
            Some(used) if used.saturating_add(bytes) <= self.limit => used,
            _ => self.evict(worth, |_| with_room(self.limit, bytes))?,
        };
        if used + bytes > self.limit {
            return self.enter(&ledger, used).map(|()| false);
        }
        self.enter(&ledger, used + bytes)?;
        self.put(&path, key, time, contents).map(|()| true).inspect_err(|_| {
            let _ = fs::remove_file(self.path.join(PARTIAL)).and_then(|()| self.enter(&ledger, used));
        })
    }

    /// For a disk that is smaller than the limit, where old entries would otherwise keep out new ones for good.
    pub fn make_room(&self, key: Key, time: SystemTime) -> io::Result<()> {
        let (ledger, bytes) = (Ledger::lock(&self.path)?, charge(self.format.file_bytes(key.pool)));
        self.enter(&ledger, self.evict(Some((time, Reverse(key.number))), |size| with_room(size, bytes))?)
    }

    fn put(&self, path: &Path, key: Key, time: SystemTime, contents: &[u8]) -> io::Result<()> {
        let partial = self.path.join(PARTIAL);
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        self.format.write(&file, key, contents)?;
        file.set_modified(time)?;
        fs::rename(partial, path)
    }

    fn enter(&self, ledger: &Ledger, used: u64) -> io::Result<()> {
        self.stats.used_bytes.store(used, Relaxed);
        ledger.set(used)
    }

    /// Removes entries that are worth less than a `newcomer`, until the folder is no larger than what
    /// `goal` makes of its size. Returns its new size. The caller has the lock.
    fn evict(&self, newcomer: Option<Worth>, goal: impl Fn(u64) -> u64) -> io::Result<u64> {
        let _ = fs::remove_file(self.path.join(PARTIAL));
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.path)? {
            let file = file?;
            if let (Some(number), Ok(metadata)) =
                (file.file_name().to_str().and_then(number_in), file.metadata())
            {
                entries.push(((last_used(&metadata), Reverse(number)), charge(metadata.len()), file.path()));
            }
        }
        entries.sort_unstable();
        let mut used = SPARE_BYTES + fs::metadata(&self.path)?.len();
        used += entries.iter().map(|(_, bytes, _)| bytes).sum::<u64>();
        let goal = goal(used);
        for (worth, bytes, path) in entries {
            if used <= goal || newcomer.is_some_and(|newcomer| worth >= newcomer) {
                break;
            }
            if fs::remove_file(path).is_ok() {
                used -= bytes;
            }
        }
        Ok(used)
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// What to shrink a folder of `size` to, before it takes so many `bytes` more.
fn with_room(size: u64, bytes: u64) -> u64 {
    (size - size / EVICTED_SHARE).saturating_sub(bytes)
}

fn charge(file_bytes: u64) -> u64 {
    file_bytes.next_multiple_of(DISK_BLOCK) + LINE_BYTES
}

/// A time far ahead comes from a wrong clock, and would keep its entry for good.
fn last_used(metadata: &Metadata) -> SystemTime {
    let latest = SystemTime::now() + Duration::from_secs(3600);
    metadata.modified().ok().filter(|&time| time <= latest).unwrap_or(UNIX_EPOCH)
}

/// The block's number in an entry's name. Files with other names are not ours, and are left alone.
fn number_in(name: &str) -> Option<usize> {
    let (hash, rest) = name.split_once('-')?;
    let (number, extension) = rest.split_once('.')?;
    let is_ours =
        hash.len() == 32 && u128::from_str_radix(hash, 16).is_ok() && EXTENSIONS.contains(&extension);
    number.parse().ok().filter(|_| is_ours)
}
