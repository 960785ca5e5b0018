//! The flags for serving several models, and the set that they stand for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::config;
use crate::cli::load_flags::DEFAULT_MODEL;
use crate::cli::values::bytes;
use crate::generate::{KeepAlive, ModelOptions, Offered, SetOptions, Speculate};
use crate::model::memory_limit;

/// For a model that only a request has asked for.
const CACHED_KEEP_ALIVE: KeepAlive = KeepAlive::For(Duration::from_secs(300));

#[derive(Args)]
#[command(next_help_heading = "Several models")]
pub struct SetFlags {
    /// Also offer every usable model in the hub's cache, and load each on first use
    #[arg(long)]
    all_models: bool,

    /// Let requests to /api/pull download models; this implies --all-models
    #[arg(long)]
    allow_pull: bool,

    /// A TOML file with models to serve, and settings for each
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Memory for the weights and KV caches of all models [default: 3/4 of the machine's, and no limit for one model]
    #[arg(long, value_name = "SIZE", value_parser = bytes, conflicts_with = "gpu_memory_utilization")]
    memory_budget: Option<u64>,

    /// How long an idle model stays loaded, such as 90s or 5m; -1 for no limit [default: -1, and 5m for those of --all-models]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    keep_alive: Option<KeepAlive>,
}

impl SetFlags {
    /// For the models of the command line. `flagged` has what the other flags say, and no source.
    pub fn options(&self, sources: &[String], flagged: ModelOptions) -> Result<SetOptions> {
        let mut entries = self.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
        let mut models = Vec::new();
        for source in sources {
            let own = entries.iter().position(|entry| entry.source == *source);
            models.push((source.clone(), own.map(|index| entries.remove(index))));
        }
        models.extend(entries.into_iter().map(|entry| (entry.source.clone(), Some(entry))));
        let offers_cache = self.all_models || self.allow_pull;
        if models.is_empty() && !offers_cache {
            models.push((DEFAULT_MODEL.to_owned(), None));
        }

        let (is_lone, mut first) = (models.len() == 1 && !offers_cache, flagged);
        if !is_lone {
            ensure!(
                first.weights.gpu_share.is_none(),
                "--gpu-memory-utilization is for one model; give several a --memory-budget"
            );
            first.weights.context_limit = first.weights.context_len.take();
        }
        let others = without_first_flags(&first, models.is_empty())?;
        let mut named = Vec::new();
        for (source, entry) in models {
            let options = ModelOptions { source, ..if named.is_empty() { &first } else { &others }.clone() };
            let mut offered = Offered { options, keep_alive: self.keep_alive.unwrap_or(KeepAlive::Forever) };
            entry.map(|entry| entry.apply(&mut offered)).transpose()?;
            named.push(offered);
        }
        let cached = Offered { options: others, keep_alive: self.keep_alive.unwrap_or(CACHED_KEEP_ALIVE) };
        Ok(SetOptions {
            named,
            cached: offers_cache.then_some(cached),
            allows_pull: self.allow_pull,
            budget: self.memory_budget.or_else(|| (!is_lone).then(|| memory_limit() / 4 * 3)),
        })
    }
}

/// Some flags can suit only one model, and are for the first.
fn without_first_flags(first: &ModelOptions, has_no_first: bool) -> Result<ModelOptions> {
    let mut others = first.clone();
    let has_draft = matches!(others.speculate, Speculate::DraftModel(_));
    if has_draft {
        others.speculate = Speculate::Ngram;
    }
    for (flag, is_given) in [
        ("--served-model-name", !std::mem::take(&mut others.names).is_empty()),
        ("--chat-template", others.chat_template.take().is_some()),
        ("--tool-call-parser", others.tool_format.take().is_some()),
        ("--draft-model", has_draft),
    ] {
        ensure!(
            !(is_given && has_no_first),
            "{flag} is for the first model, and none is named; name one, or drop it"
        );
    }
    Ok(others)
}
