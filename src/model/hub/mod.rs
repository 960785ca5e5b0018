//! Finds a model: in a local folder or GGUF file, in the hub's cache, or on the hub.
//!
//! [`checkpoint`] and [`quant`] know which files a model needs. [`repository`] puts each into the
//! [`cache`], once [`transfer`] has brought its bytes and [`checksum`] has checked them. [`listing`] and
//! [`removal`] work on the cache alone.

mod cache;
mod checkpoint;
mod checksum;
mod client;
mod environment;
mod fault;
mod hints;
mod listing;
mod name;
mod progress;
mod quant;
mod removal;
mod repository;
mod support;
mod transfer;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::cache::Cache;
use self::environment::is_offline;
use self::fault::Fault;
pub use self::hints::names_alike;
pub use self::listing::{CachedModel, cached_models};
use self::name::HubName;
use self::progress::Watcher;
use self::repository::Repository;
use super::folder::Folder;

/// The folder that `model` names. A hub id is downloaded only where the cache lacks it or has it damaged.
pub fn locate(model: &str) -> Result<Folder> {
    let path = Path::new(model);
    if path.is_dir() {
        return Ok(Folder::new(path));
    }
    if path.exists() {
        return Folder::of_gguf(path);
    }
    let source = Source::new(model)?;
    source.name.quant.map_or_else(|| source.checkpoint(), |quant| source.gguf(quant))
}

/// Brings the hub's latest version of a model into the cache. Cached files are checked by their hashes.
pub fn pull(model: &str) -> Result<()> {
    let is_local = HubName::parse(model).is_none() && Path::new(model).exists();
    ensure!(!is_local, "{model} is on this machine already, and needs no download");
    pull_watched(model, None)
}

/// As [`pull`], for a name that came from a request.
pub fn pull_watched(model: &str, watcher: Option<Watcher>) -> Result<()> {
    let source = Source { watcher, ..Source::new(model)? };
    ensure!(!is_offline(), "HF_HUB_OFFLINE is set; unset it to download {model}");
    match source.name.quant {
        Some(quant) => source.download(|repository| quant::download(repository, quant)).map(drop),
        None => source.download(checkpoint::download).map(drop),
    }
}

/// The cached model of this name.
pub fn find_cached(model: &str) -> Result<CachedModel> {
    let as_listed = || cached_models().into_iter().find(|cached| cached.name == model);
    HubName::parse(model).and_then(listing::find).or_else(as_listed).with_context(|| {
        let hint = hints::cached_alike(model).unwrap_or("`sconce list` shows what it has".into());
        format!("the cache has no model named {model}; {hint}")
    })
}

/// A model on the hub.
struct Source<'a> {
    /// As the user wrote it.
    model: &'a str,
    name: HubName<'a>,
    cache: Cache,
    watcher: Option<Watcher>,
}

impl<'a> Source<'a> {
    fn new(model: &'a str) -> Result<Self> {
        if let Some(problem) = hints::misnamed(model) {
            bail!(problem);
        }
        let name = HubName::parse(model).with_context(|| hints::no_such_path(model))?;
        Ok(Self { model, name, cache: Cache::of(name.id), watcher: None })
    }

    fn checkpoint(&self) -> Result<Folder> {
        let Some(commit) = checkpoint::cached(&self.cache) else {
            return self.download(checkpoint::download);
        };
        let folder = Folder::new(self.cache.snapshot(&commit));
        self.mend(&commit, &checkpoint::damaged(&folder))?;
        if !is_offline() {
            checkpoint::top_up(self.name.id, &self.cache, commit);
        }
        Ok(folder)
    }

    fn gguf(&self, quant: &str) -> Result<Folder> {
        let Some((commit, shards)) = quant::cached(&self.cache, quant) else {
            return Folder::of_gguf(self.download(|repository| quant::download(repository, quant))?);
        };
        let snapshot = self.cache.snapshot(&commit);
        let open = || Folder::of_gguf(snapshot.join(&shards[0]));
        open().or_else(|_| {
            self.mend(&commit, &quant::damaged(&snapshot, &shards))?;
            open()
        })
    }

    fn mend(&self, commit: &str, damaged: &[String]) -> Result<()> {
        if damaged.is_empty() {
            return Ok(());
        }
        let trouble = format!("the cached {} of {} is damaged or altered", damaged.join(", "), self.model);
        ensure!(!is_offline(), "{trouble}, and HF_HUB_OFFLINE is set; unset it to download that again");
        tracing::warn!("{trouble}; downloading that again");
        self.download(|repository| damaged.iter().try_for_each(|name| repository.replace(commit, name)))
    }

    fn repository(&self) -> Result<Repository> {
        let mut repository = Repository::new(self.name.id)?;
        repository.watcher.clone_from(&self.watcher);
        Ok(repository)
    }

    /// Runs a download if that is allowed, and says what to do if it fails.
    fn download<T: Send>(&self, work: impl FnOnce(&Repository) -> Result<T> + Send) -> Result<T> {
        let model = self.model;
        let alike = || hints::cached_alike(model).map(|question| format!("; {question}")).unwrap_or_default();
        ensure!(
            !is_offline(),
            "{model} is not in the hub cache and HF_HUB_OFFLINE is set; unset it to download the model{}",
            alike()
        );
        // The caller may be within an async runtime, where the client could not start its own.
        let outcome = std::thread::scope(|scope| scope.spawn(|| work(&self.repository()?)).join());
        let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.map_err(|error| match error.downcast_ref() {
            Some(Fault::Unreachable(cause)) => anyhow!(
                "cannot reach the hub to download {model} ({cause}); check the network and HF_ENDPOINT, or give a local folder{}",
                alike()
            ),
            Some(Fault::Cut(_) | Fault::Stalled(_)) => anyhow!(
                "cannot download {model}: {error:#}; check the network and HF_ENDPOINT, and start again to resume"
            ),
            Some(fault) if fault.is_denial() && !self.name.has_owner() => anyhow!(
                "{model} is neither a folder nor a model that the hub gives us, whose names have an owner; {}",
                hints::cached_alike(model).unwrap_or_else(|| hints::search_advice(model))
            ),
            Some(fault) if fault.is_denial() => anyhow!(
                "{model} is neither a folder nor a model that the hub gives us; check the name, add a quantization such as :Q4_K_M for GGUF, and set HF_TOKEN if it is gated or private{}",
                alike()
            ),
            _ => error.context(format!("cannot download {model}")),
        })
    }
}
