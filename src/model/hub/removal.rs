//! Takes a model out of the cache, and leaves all else as it was.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::cache::Cache;
use super::listing::CachedModel;

impl CachedModel {
    /// Deletes its files. A blob that another model of the repository has too is kept.
    pub fn remove(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            !self.cache.is_being_written(),
            "another process is downloading {name}; try again when it is done"
        );
        self.remove_files()
            .with_context(|| format!("cannot remove {name} from {}", self.cache.folder().display()))
    }

    fn remove_files(&self) -> io::Result<()> {
        let own = BTreeSet::from_iter(self.files.iter().map(|file| &file.path));
        let others = Vec::from_iter(self.cache.files().into_iter().filter(|file| !own.contains(&file.path)));
        let kept = BTreeSet::from_iter(others.iter().filter_map(|file| file.blob.as_ref()));
        let blobs =
            self.files.iter().filter_map(|file| file.blob.as_ref()).filter(|blob| !kept.contains(blob));
        // Links go first, so that an interruption leaves none that leads nowhere.
        for path in own.into_iter().chain(blobs) {
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        tidy(&self.cache);
        Ok(())
    }
}

/// Drops the records of revisions that have no files left, which other programs would take for damage.
/// What cannot be dropped does no harm to Sconce.
fn tidy(cache: &Cache) {
    let folder = cache.folder();
    let commits = cache.commits();
    remove_empty_folders(&folder.join("snapshots"));
    for commit in commits.iter().filter(|commit| !cache.snapshot(commit).exists()) {
        let _ = fs::remove_dir_all(folder.join(".no_exist").join(commit));
        let _ = fs::remove_file(folder.join("trees").join(format!("{commit}.json")));
        let is_its = |path: &Path| fs::read_to_string(path).is_ok_and(|named| named.trim() == commit);
        cache.refs().iter().filter(|path| is_its(path)).for_each(|path| _ = fs::remove_file(path));
    }
    if cache.files().is_empty() {
        remove_empty_folders(folder);
    }
}

/// Follows no link.
fn remove_empty_folders(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_empty_folders(&entry.path());
        }
    }
    let _ = fs::remove_dir(folder);
}
