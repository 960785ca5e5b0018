//! The files of a model in Transformers' layout: which it needs, and whether the cache has them right.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::cache::{Cache, is_intact};
use super::repository::Repository;
use super::support::check_config;
use crate::model::folder::{Folder, TOKENIZER, VOCABULARY, WEIGHTS};
use crate::model::sentence_files::SentenceFiles;
use crate::model::vision::Vision;
use crate::model::weights;

pub const CONFIG: &str = "config.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const OPTIONAL_FILES: [&str; 6] = [
    TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
];
const TOP_UP_PATIENCE: Duration = Duration::from_secs(5);

/// The commit in use, if the cache has all that the model needs to run.
pub fn cached(cache: &Cache) -> Option<String> {
    let commit = cache.main_commit()?;
    let folder = Folder::new(cache.snapshot(&commit));
    let is_complete = folder.has(CONFIG)
        && (folder.has(TOKENIZER) || VOCABULARY.iter().all(|name| folder.has(name)))
        && folder.weight_files().is_ok_and(|names| names.iter().all(|name| folder.has(name)));
    is_complete.then_some(commit)
}

/// The cached files that must be downloaded again.
///
/// Small files are hashed, since an error page in place of a template would still be read. Hashing the
/// weights would slow every start, so that is done only if they cannot be read.
pub fn damaged(folder: &Folder) -> Vec<String> {
    let optional = optional_files(folder);
    let small =
        [CONFIG, ADDED_TOKENS].into_iter().chain(VOCABULARY).chain(optional.iter().map(String::as_str));
    let small = small.chain(WEIGHTS.into_iter().filter(|name| name.ends_with(".json")));
    let is_sound = |name: &str| is_intact(&folder.path(name)).unwrap_or_else(|| is_readable(folder, name));
    let small = small.filter(|name| folder.has(name) && !is_sound(name));
    let weights = folder.weight_files().unwrap_or_default().into_iter().filter(|name| {
        let path = folder.path(name);
        !weights::is_readable(&path) && is_intact(&path) != Some(true)
    });
    small.map(str::to_owned).chain(weights).collect()
}

/// All that can be told of a small file that has no hash.
fn is_readable(folder: &Folder, name: &str) -> bool {
    let Ok(text) = folder.required_text(name) else { return false };
    // The first parse is quick, even of a tokenizer. The second also takes what Python writes beyond JSON.
    !name.ends_with(".json")
        || serde_json::from_str::<IgnoredAny>(&text).is_ok()
        || folder.settings::<Value>(name).is_ok()
}

pub fn download(repository: &Repository) -> Result<Folder> {
    let config = repository.describe(None, CONFIG)?;
    repository.download(&config)?;
    // All files come from this commit, even if the model is updated meanwhile.
    let commit = &config.commit;
    let folder = Folder::new(repository.cache.snapshot(commit));
    let fetch = |name: &str| repository.fetch(commit, name);

    // The weights come last, so that an unsupported model is refused without them.
    check_config(&folder)?;
    fetch_optional(repository, commit, &folder, |_| true)?;
    SentenceFiles::read(&folder)?;
    if !folder.has(TOKENIZER) {
        for name in VOCABULARY {
            ensure!(
                fetch(name)?,
                "it has neither {TOKENIZER} nor {name}; choose a model that has a tokenizer"
            );
        }
        fetch(ADDED_TOKENS)?;
    }
    Vision::read(&folder)?;

    let found = WEIGHTS.into_iter().find_map(|name| fetch(name).map(|has| has.then_some(name)).transpose());
    let first =
        found.context("it has no model.safetensors or pytorch_model.bin; choose a model that has")??;
    for name in folder.weight_files()?.into_iter().filter(|name| name != first) {
        ensure!(fetch(&name)?, "its index names {name}, which it does not have");
    }
    repository.cache.set_main_commit(commit).context("cannot write to the cache")?;
    Ok(folder)
}

/// Another program may have cached only some files. Without the hub, the model runs on those.
pub fn top_up(id: &str, cache: &Cache, commit: String) {
    let folder = Folder::new(cache.snapshot(&commit));
    let (cache, own) = (cache.clone(), commit.clone());
    let is_unknown =
        move |name: &str| !cache.snapshot(&own).join(name).is_file() && !cache.is_absent(&own, name);
    let mut unknown = optional_files(&folder);
    unknown.retain(|name| is_unknown(name));
    if unknown.is_empty() {
        return;
    }
    let ((sender, outcome), id, names) = (mpsc::channel(), id.to_owned(), unknown.join(", "));
    std::thread::spawn(move || {
        let fetch_all = |repository| fetch_optional(&repository, &commit, &folder, is_unknown);
        sender.send(Repository::new(&id).and_then(fetch_all).is_ok())
    });
    if outcome.recv_timeout(TOP_UP_PATIENCE) != Ok(true) {
        tracing::warn!("the hub did not say whether this model has {names}; going on with the cached files");
    }
}

/// One file may name further ones.
fn fetch_optional(
    repository: &Repository,
    commit: &str,
    folder: &Folder,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut asked = Vec::new();
    while let Some(name) =
        optional_files(folder).into_iter().find(|name| !asked.contains(name) && is_wanted(name))
    {
        repository.fetch(commit, &name)?;
        asked.push(name);
    }
    Ok(())
}

fn optional_files(folder: &Folder) -> Vec<String> {
    let fixed = OPTIONAL_FILES.into_iter().chain(Vision::files(folder)).map(str::to_owned);
    fixed.chain(SentenceFiles::names(folder)).collect()
}
