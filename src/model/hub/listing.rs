//! The models that the cache has, whichever program put them there. Nothing here uses the network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::cache::{Cache, StoredFile};
use super::name::HubName;
use super::support::{check_config, check_supported};
use super::{checkpoint, quant};
use crate::model::folder::Folder;

const INCOMPLETE: &str = "some of its files are missing; `sconce pull` fetches them";

/// One GGUF model of a repository, or all that the repository has beside those. Every revision counts.
#[derive(Clone)]
pub struct CachedModel {
    /// `owner/name`, or `owner/name:QUANT`.
    pub name: String,
    pub bytes: u64,
    /// When its newest file was written.
    pub modified: SystemTime,
    pub(super) cache: Cache,
    pub(super) files: Vec<StoredFile>,
    quant: Option<String>,
}

/// In order of name. This only lists folders, and passes over those that cannot be read.
pub fn cached_models() -> Vec<CachedModel> {
    let mut models = Vec::from_iter(Cache::ids().iter().flat_map(|id| models_of(id)));
    models.sort_by_key(|model| model.name.to_lowercase());
    models
}

/// The model that is listed under this name, or else the only one that its quantization can mean.
pub(super) fn find(name: HubName) -> Option<CachedModel> {
    let mut models = models_of(name.id);
    let lowercase = |quant: Option<&str>| quant.map(str::to_lowercase);
    match models.iter().find(|model| lowercase(model.quant.as_deref()) == lowercase(name.quant)) {
        Some(listed) => Some(listed.clone()),
        None => {
            let quant = name.quant?;
            let has_word =
                |file: &StoredFile| quant::is_model(&file.name) && quant::has_word(&file.name, quant);
            models.retain(|model| model.files.iter().any(has_word));
            models.pop().filter(|_| models.is_empty())
        }
    }
}

fn models_of(id: &str) -> Vec<CachedModel> {
    let cache = Cache::of(id);
    let files = cache.files();
    let names = Vec::from_iter(files.iter().map(|file| file.name.clone()));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let quant = quant::is_model(&file.name).then(|| quant::name_of(&file.name, &names));
        groups.entry(quant).or_default().push(file);
    }
    let model = |(quant, files): (Option<String>, Vec<StoredFile>)| {
        // Revisions share the files that did not change.
        let contents = BTreeSet::<&PathBuf>::from_iter(files.iter().map(StoredFile::content));
        let stats = Vec::from_iter(contents.into_iter().filter_map(|path| Path::metadata(path).ok()));
        let modified = stats.iter().filter_map(|stat| stat.modified().ok()).max();
        CachedModel {
            name: quant.as_ref().map_or(id.to_owned(), |quant| format!("{id}:{quant}")),
            bytes: stats.iter().map(std::fs::Metadata::len).sum(),
            modified: modified.unwrap_or(SystemTime::UNIX_EPOCH),
            cache: cache.clone(),
            files,
            quant,
        }
    };
    groups.into_iter().map(model).collect()
}

impl CachedModel {
    /// Opens it as it is, where [`locate`](super::locate) would download what is missing or damaged.
    pub fn folder(&self) -> Result<Folder> {
        ensure!(HubName::parse(&self.name).is_some(), "its name cannot be given as a model; give its path");
        let Some(quant) = &self.quant else {
            let commit = checkpoint::cached(&self.cache).context(INCOMPLETE)?;
            return Ok(Folder::new(self.cache.snapshot(&commit)));
        };
        let (commit, shards) = quant::cached(&self.cache, quant).context(INCOMPLETE)?;
        Folder::of_gguf(self.cache.snapshot(&commit).join(&shards[0]))
    }

    /// Says why Sconce cannot use it, if it cannot. No weights are read.
    pub fn check(&self) -> Result<()> {
        // Where the architecture is the reason, more files would not help.
        let commit = self.cache.main_commit().or_else(|| self.cache.commits().into_iter().next());
        if let Some(commit) = commit.filter(|_| self.quant.is_none()) {
            let folder = Folder::new(self.cache.snapshot(&commit));
            ensure!(folder.has(checkpoint::CONFIG), "it has no {}", checkpoint::CONFIG);
            check_config(&folder)?;
        }
        check_supported(&self.folder()?)
    }
}
