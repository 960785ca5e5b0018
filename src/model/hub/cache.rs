//! One model's place in Hugging Face's standard cache, which other programs share.
//!
//! A file's content is in `blobs/ETAG`, and `snapshots/COMMIT/NAME` is a link to that. `refs/main` holds
//! the commit in use.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::Result;
use std::path::{Path, PathBuf};

use super::checksum;

const PREFIX: &str = "models--";

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// A file of a snapshot, or a blob that is in none, such as a download that was broken off.
#[derive(Clone)]
pub struct StoredFile {
    /// Its path within its snapshot, and empty if it is in none.
    pub name: String,
    pub path: PathBuf,
    /// Absent unless it is a link to one of this model's own blobs.
    pub blob: Option<PathBuf>,
}

impl StoredFile {
    pub fn content(&self) -> &PathBuf {
        self.blob.as_ref().unwrap_or(&self.path)
    }
}

impl Cache {
    /// Of the models that have a folder.
    pub fn ids() -> Vec<String> {
        let entries = hf_hub::resolve_cache_dir().read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter_map(|name| Some(name.strip_prefix(PREFIX)?.replacen("--", "/", 1))).collect()
    }

    pub fn of(id: &str) -> Self {
        let (root, name) = (hf_hub::resolve_cache_dir(), format!("{PREFIX}{}", id.replace('/', "--")));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn main_commit(&self) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs/main")).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| !commit.is_empty())
    }

    pub fn set_main_commit(&self, commit: &str) -> Result<()> {
        fs::write(with_parents(self.folder.join("refs/main"))?, commit)
    }

    /// The commits that have a snapshot, the latest first.
    pub fn commits(&self) -> Vec<String> {
        let mut snapshots =
            Vec::from_iter(self.folder.join("snapshots").read_dir().into_iter().flatten().flatten());
        snapshots.sort_by_key(|snapshot| snapshot.metadata().and_then(|metadata| metadata.modified()).ok());
        snapshots.iter().rev().filter_map(|snapshot| snapshot.file_name().into_string().ok()).collect()
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Of every snapshot.
    pub fn files(&self) -> Vec<StoredFile> {
        let (blobs, mut files) = (self.folder.join("blobs"), Vec::new());
        let real_blobs = blobs.canonicalize().ok();
        let blob_of = |link: &Path| {
            let target = link.parent()?.join(link.read_link().ok()?);
            let is_own = target.parent()?.canonicalize().ok()? == *real_blobs.as_ref()?;
            target.file_name().filter(|_| is_own).map(|name| blobs.join(name))
        };
        for path in files_under(&self.folder.join("snapshots")) {
            let within = path.strip_prefix(&self.folder).unwrap_or(&path).iter().skip(2);
            let name = PathBuf::from_iter(within).to_string_lossy().into_owned();
            files.push(StoredFile { name, blob: blob_of(&path), path });
        }
        let linked = BTreeSet::from_iter(files.iter().filter_map(|file| file.blob.clone()));
        let loose = files_under(&blobs).into_iter().filter(|blob| !linked.contains(blob));
        files.extend(loose.map(|path| StoredFile { name: String::new(), path, blob: None }));
        files
    }

    /// The files that each name a commit, such as `refs/main`.
    pub fn refs(&self) -> Vec<PathBuf> {
        files_under(&self.folder.join("refs"))
    }

    /// Whether some process holds the lock of a blob.
    pub fn is_being_written(&self) -> bool {
        let mut locks = files_under(&self.locks).into_iter().filter_map(|path| File::open(path).ok());
        locks.any(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    /// Where a blob is written until it is whole and verified.
    pub fn incomplete_blob(&self, etag: &str) -> Result<PathBuf> {
        with_parents(self.blob(&format!("{etag}.incomplete")))
    }

    /// Waits for the right to write a blob, which lasts until the result is dropped.
    pub fn lock(&self, etag: &str, name: &str) -> Result<File> {
        let lock = File::create(with_parents(self.locks.join(format!("{etag}.lock")))?)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                tracing::warn!("another process is downloading {name}; waiting for it");
                lock.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(lock)
    }

    /// Makes a blob part of a snapshot. The link is relative, so that the cache can be moved.
    pub fn link(&self, commit: &str, name: &str, etag: &str) -> Result<()> {
        let link = with_parents(self.snapshot(commit).join(name))?;
        let target = PathBuf::from(format!("../{}blobs/{etag}", "../".repeat(name.split('/').count())));
        if link.read_link().is_ok_and(|own| own == target) {
            return Ok(());
        }
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link)?;
        }
        std::os::unix::fs::symlink(target, link)
    }

    /// Whether the hub has said that the commit has no such file.
    pub fn is_absent(&self, commit: &str, name: &str) -> bool {
        self.absence_marker(commit, name).exists()
    }

    pub fn mark_absent(&self, commit: &str, name: &str) {
        // If this fails, the next start only asks again.
        let _ = with_parents(self.absence_marker(commit, name)).and_then(File::create);
    }

    fn absence_marker(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }
}

/// Whether a snapshot's file has the hash that its blob is named after. Absent if it has no such name.
pub fn is_intact(file: &Path) -> Option<bool> {
    let blob = file.read_link().ok()?;
    let hash = blob.file_name()?.to_str().filter(|etag| checksum::is_hash(etag))?;
    Some(checksum::matches(file, hash).unwrap_or(false))
}

/// At any depth. A link counts as a file, and is not followed.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    entries
        .flat_map(|entry| if is_folder(&entry) { files_under(&entry.path()) } else { vec![entry.path()] })
        .collect()
}

fn with_parents(path: PathBuf) -> Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(path)
}
