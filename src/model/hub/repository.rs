//! Copies a model's files from the hub to the cache. A file enters the cache only once it is verified.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::StatusCode;

use super::cache::Cache;
use super::client::{Client, RemoteFile};
use super::fault::{Fault, Retries};
use super::progress::Watcher;
use super::transfer::Transfer;
use super::{checksum, environment};

/// Few, since the first question also tells a user with no network so.
const QUESTION_RETRIES: u32 = 3;
/// How often a file may arrive with the wrong bytes.
const DOWNLOADS: usize = 3;

pub struct Repository {
    client: Client,
    pub cache: Cache,
    pub watcher: Option<Watcher>,
}

impl Repository {
    pub fn new(id: &str) -> Result<Self> {
        Ok(Self { client: Client::new(id)?, cache: Cache::of(id), watcher: None })
    }

    /// The paths of all the model's files.
    pub fn list(&self) -> Result<Vec<String>> {
        Ok(ask("the list of files", || self.client.list())?)
    }

    /// Without a `commit`, this asks about the main branch.
    pub fn describe(&self, commit: Option<&str>, name: &str) -> Result<RemoteFile> {
        ask(name, || self.client.describe(commit, name)).context(name.to_owned())
    }

    /// Downloads a file that the commit may not have, and says whether it has.
    pub fn fetch(&self, commit: &str, name: &str) -> Result<bool> {
        match self.describe(Some(commit), name) {
            Ok(remote) => self.download(&remote).map(|()| true),
            Err(error) => match error.downcast_ref() {
                Some(Fault::NoSuchFile) => {
                    self.cache.mark_absent(commit, name);
                    Ok(false)
                }
                // The next start asks again.
                Some(Fault::Status(StatusCode::NOT_FOUND)) => Ok(false),
                _ => Err(error),
            },
        }
    }

    /// Downloads a file, unless the cache has it right.
    pub fn download(&self, remote: &RemoteFile) -> Result<()> {
        self.store(remote, true)
    }

    /// Downloads a file again in place of a damaged copy.
    pub fn replace(&self, commit: &str, name: &str) -> Result<()> {
        let remote = self.describe(Some(commit), name)?;
        // Another process may have mended it by now, but only a hash can show that.
        self.store(&remote, checksum::is_hash(&remote.etag))
    }

    /// Extends `file`, which is outside the cache, to the first `len` bytes. Nothing can verify those.
    pub fn peek(&self, remote: &RemoteFile, file: &File, len: u64) -> Result<()> {
        let mut transfer = Transfer { client: &self.client, remote, file, uses_xet: false, watcher: None };
        transfer.run(Some(len)).context(remote.name.clone())
    }

    fn store(&self, remote: &RemoteFile, may_reuse: bool) -> Result<()> {
        let RemoteFile { name, commit, etag, .. } = remote;
        let is_reusable = |path: &Path| may_reuse && matches!(mismatch(path, remote), Ok(None));
        // A cache that was copied may have plain files in place of links.
        let entry = self.cache.snapshot(commit).join(name);
        if !entry.is_symlink() && is_reusable(&entry) {
            return Ok(());
        }
        let store = || {
            let _lock = self.cache.lock(etag, name)?;
            if !is_reusable(&self.cache.blob(etag)) {
                self.write_blob(remote)?;
            }
            anyhow::Ok(self.cache.link(commit, name, etag)?)
        };
        store().map_err(|error| match error.downcast::<std::io::Error>() {
            Ok(error) => anyhow!("cannot write {name} to {} ({error})", self.cache.folder().display()),
            Err(error) => error.context(name.clone()),
        })
    }

    fn write_blob(&self, remote: &RemoteFile) -> Result<()> {
        let path = self.cache.incomplete_blob(&remote.etag)?;
        // What an earlier run left is of use only if a hash will check it.
        let resumes = checksum::is_hash(&remote.etag) && remote.size.is_some();
        let file = File::options().create(true).write(true).truncate(!resumes).open(&path)?;
        let uses_xet = remote.is_on_xet && remote.size.is_some() && environment::allows_xet();
        let mut transfer =
            Transfer { client: &self.client, remote, file: &file, uses_xet, watcher: self.watcher.clone() };
        let mut downloads = 0;
        loop {
            transfer.run(remote.size)?;
            downloads += 1;
            let Some(mismatch) = mismatch(&path, remote)? else { break };
            if downloads == DOWNLOADS {
                fs::remove_file(&path)?;
                bail!("it arrived damaged {DOWNLOADS} times ({mismatch}); check HF_ENDPOINT and any proxy");
            }
            tracing::warn!("{} arrived damaged ({mismatch}); downloading it again", remote.name);
            file.set_len(0)?;
            transfer.uses_xet = false;
        }
        // Otherwise a power cut could leave the right name on the wrong bytes.
        file.sync_all()?;
        Ok(fs::rename(&path, self.cache.blob(&remote.etag))?)
    }
}

fn ask<T>(subject: &str, question: impl Fn() -> Result<T, Fault>) -> Result<T, Fault> {
    let mut retries = Retries::new(QUESTION_RETRIES);
    loop {
        match question() {
            Ok(answer) => return Ok(answer),
            Err(fault) => retries.pause(subject, fault)?,
        }
    }
}

/// How a file differs from what the hub says of it, if it does.
fn mismatch(path: &Path, remote: &RemoteFile) -> std::io::Result<Option<String>> {
    let len = path.metadata()?.len();
    if let Some(size) = remote.size.filter(|&size| size != len) {
        return Ok(Some(format!("{len} bytes in place of {size}")));
    }
    let is_wrong = checksum::is_hash(&remote.etag) && !checksum::matches(path, &remote.etag)?;
    Ok(is_wrong.then(|| format!("its hash is not {}", remote.etag)))
}
