//! The disk cache as the engine's thread sees it. Nothing here waits for the disk, until the process ends.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use super::allowance::Allowance;
use super::contents::{Contents, Models};
use super::folder::{Folder, is_full};
use super::reader::{Message, PATIENCE, Reader, Watch};
use super::stats::DiskStats;
use super::writer::{Job, Writer};
use crate::engine::channel::Wake;
use crate::engine::failure::contained;
use crate::engine::hashing::Scope;
use crate::engine::scheduler::{Offer, Rank, Restore, Scheduler};
use crate::model::ModelInfo;

/// Further offers are dropped. A later request that uses their blocks makes them again.
const MOST_PENDING: u64 = 1 << 16;

#[derive(Clone)]
pub struct DiskOptions {
    pub folder: PathBuf,
    /// The most that the cache's files may take.
    pub bytes: u64,
}

pub struct DiskCache {
    folder: Arc<Folder>,
    contents: Contents,
    block_tokens: usize,
    writer: Writer,
    /// Offers that the writer has no room for yet. They hold no block, which may be evicted meanwhile.
    backlog: VecDeque<Offer>,
    for_writes: Arc<Allowance>,
    for_reads: Arc<Allowance>,
    readers: BTreeMap<Rank, Reader>,
    watches: Vec<Watch>,
    /// Whether some reader is overdue. No task waits for the disk meanwhile.
    is_stuck: bool,
}

impl DiskCache {
    pub fn open(options: &DiskOptions, models: Models, info: &ModelInfo, scope: Scope) -> Result<Self> {
        let contents = Contents::probe(models, &info.cache, scope).context("--disk-cache cannot be used")?;
        let folder = Arc::new(Folder::new(&options.folder, options.bytes, contents.format));
        let least = folder.least_limit();
        ensure!(
            options.bytes >= least,
            "--disk-cache-size must be at least {} for this model",
            HumanBytes(least)
        );
        // A full disk is the writer's to report, and may have room later.
        folder.create().or_else(|error| if is_full(&error) { Ok(()) } else { Err(error) }).with_context(
            || {
                format!(
                    "cannot use {}; give --disk-cache a folder that you can write to",
                    options.folder.display()
                )
            },
        )?;
        Ok(Self {
            writer: Writer::start(Arc::clone(&folder))?,
            folder,
            contents,
            block_tokens: info.block_tokens,
            backlog: VecDeque::new(),
            for_writes: Arc::default(),
            for_reads: Arc::default(),
            readers: BTreeMap::new(),
            watches: Vec::new(),
            is_stuck: false,
        })
    }

    pub fn scope(&self) -> Scope {
        Scope(self.contents.format.fingerprint)
    }

    pub fn stats(&self) -> &Arc<DiskStats> {
        &self.folder.stats
    }

    /// For a task that arrives now.
    pub fn stamp(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
    }

    /// Whether there is anything left to save or to restore.
    pub fn is_busy(&self) -> bool {
        !self.readers.is_empty() || self.stats().pending.load(SeqCst) > 0
    }

    /// Gives the writer as much as it has room for.
    pub fn save(&mut self, scheduler: &mut Scheduler, models: &Models) {
        let pending = &self.folder.stats.pending;
        let mut offers = scheduler.take_offers();
        offers.truncate(MOST_PENDING.saturating_sub(pending.load(SeqCst)) as usize);
        pending.fetch_add(offers.len() as u64, SeqCst);
        self.backlog.extend(self.writer.missing.try_iter().chain(offers));
        while let Some(&offer) = self.backlog.front() {
            let job = match (offer.is_new, scheduler.find(offer.key)) {
                (false, _) => Some(Job { offer, contents: None }),
                (true, None) => None,
                (true, Some(block)) => {
                    let bytes = self.contents.format.contents_bytes(offer.key.pool);
                    let Some(lease) = self.for_writes.try_take(bytes) else { break };
                    let contents = contained(|| Ok(self.contents.export(models, offer.key.pool, block)?));
                    let contents = contents.inspect_err(|failure| failure.log()).ok();
                    contents.map(|contents| Job { offer, contents: Some((contents, lease)) })
                }
            };
            self.backlog.pop_front();
            if job.is_none_or(|job| self.writer.jobs.send(job).is_err()) {
                pending.fetch_sub(1, SeqCst);
            }
        }
    }

    /// Returns false if the task should not wait for the disk after all.
    pub fn begin_restore(&mut self, restore: Restore, wake: Wake) -> bool {
        if self.is_stuck {
            return false;
        }
        let (task, folder, allowance) = (restore.task, Arc::clone(&self.folder), Arc::clone(&self.for_reads));
        let Ok((reader, watch)) = Reader::start(restore, folder, allowance, wake) else { return false };
        self.readers.insert(task, reader);
        self.watches.push(watch);
        true
    }

    fn check_watches(&mut self) {
        self.watches.retain(|watch| !watch.has_ended());
        let was_stuck = std::mem::replace(&mut self.is_stuck, self.watches.iter().any(Watch::is_overdue));
        if self.is_stuck && !was_stuck {
            self.stats().failed_reads.fetch_add(1, Relaxed);
            tracing::warn!(
                "the disk cache has not answered in {PATIENCE:?}; prompts are computed until it does"
            );
        }
    }

    /// Puts what has been read into the cache, and lets the tasks go on that have all they will get.
    pub fn restore(&mut self, scheduler: &mut Scheduler, models: &mut Models) {
        self.check_watches();
        for (task, reader) in std::mem::take(&mut self.readers) {
            if !scheduler.is_restoring(task) {
                continue;
            }
            // Collected first, so that a fast disk cannot hold up the next step for longer than one allowance.
            let seen =
                Vec::from_iter(reader.messages.try_iter()).into_iter().find_map(|message| match message {
                    Message::End(seen) => Some(seen),
                    Message::Entry(key, bytes, _lease) => {
                        let fill = |block| {
                            contained(|| Ok(self.contents.import(models, key.pool, block, &bytes)?)).is_ok()
                        };
                        (!scheduler.restore(task, key, fill)).then_some(0)
                    }
                });
            if seen.is_none() && !self.is_stuck {
                self.readers.insert(task, reader);
                continue;
            }
            let blocks = scheduler.end_restore(task, seen.unwrap_or(0)).saturating_sub(reader.usable);
            if blocks > 0 {
                let (tokens, ms) = (blocks * self.block_tokens, reader.started.elapsed().as_millis() as u64);
                self.stats().restored_tokens.fetch_add(tokens as u64, Relaxed);
                tracing::info!(tokens, ms, "restored from the disk cache");
            }
        }
    }
}
