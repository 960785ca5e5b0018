//! Finds a model: in a local folder, in the hub's cache, or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};

use super::config::Config;
use super::folder::{Folder, WEIGHTS, WEIGHTS_INDEX};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const OPTIONAL_FILES: [&str; 4] =
    ["tokenizer_config.json", "special_tokens_map.json", "generation_config.json", "chat_template.jinja"];

/// The folder that `model` names. A hub id is downloaded only if the cache lacks some of it.
pub fn locate(model: &str) -> Result<Folder> {
    let path = Path::new(model);
    if path.is_dir() {
        return Ok(Folder::new(path));
    }
    ensure!(!path.exists(), "{model} is a file; give the folder that holds {CONFIG} and the weights");
    ensure!(
        is_hub_id(model),
        "there is no folder {model}; give a model's folder, or a hub id such as owner/name"
    );

    let (owner, name) = hf_hub::split_id(model);
    let client =
        HFClient::builder().retry_max_attempts(3).build_sync().context("cannot set up the hub client")?;
    let repository = client.model(owner, name);
    let cached = repository.download_file().filename(CONFIG).local_files_only(true).send();
    if let Some(folder) = cached.ok().map(folder_of).filter(is_complete) {
        return Ok(folder);
    }
    ensure!(
        !is_offline(),
        "{model} is not in the hub cache and HF_HUB_OFFLINE is set; unset it to download the model"
    );
    download(&repository).map_err(|error| match error.downcast_ref() {
        Some(HFError::Request { .. }) => anyhow!(
            "cannot reach the hub to download {model} ({}); check the network and HF_ENDPOINT, or give a local folder",
            error.root_cause()
        ),
        Some(
            HFError::RepoNotFound { .. } | HFError::EntryNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. },
        ) => anyhow!(
            "{model} is neither a folder nor a model that the hub gives us; check the name, and set HF_TOKEN if it is gated or private"
        ),
        _ => error.context(format!("cannot download {model}")),
    })
}

fn is_hub_id(model: &str) -> bool {
    let is_name = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split('/').count() <= 2 && model.split('/').all(is_name)
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn folder_of(mut file: PathBuf) -> Folder {
    file.pop();
    Folder::new(file)
}

fn is_complete(folder: &Folder) -> bool {
    folder.has(TOKENIZER)
        && folder.weight_files().is_ok_and(|names| names.iter().all(|name| folder.has(name)))
}

fn download(repository: &HFRepositorySync<RepoTypeModel>) -> Result<Folder> {
    let config = repository.download_file().filename(CONFIG).send()?;
    // The folder is named after its commit, which keeps all files to one version.
    let commit = config.parent().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
    let folder = folder_of(config);
    // Refuse an unsupported model before its gigabytes are fetched.
    Config::read(&folder)?;

    let fetch = |name: &str| {
        let request = repository.download_file().filename(name).maybe_revision(commit.clone());
        match request.progress(Progress::new(name)).send() {
            Ok(_) => Ok(true),
            Err(HFError::EntryNotFound { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    };
    // A required file comes last, so that an interrupted download is never taken for a whole one.
    for name in OPTIONAL_FILES {
        fetch(name)?;
    }
    ensure!(fetch(TOKENIZER)?, "it has no {TOKENIZER}; choose a model that has one");
    if !fetch(WEIGHTS)? && !fetch(WEIGHTS_INDEX)? {
        bail!("it has no {WEIGHTS}; choose a model in the safetensors format");
    }
    for name in folder.weight_files()? {
        ensure!(fetch(&name)?, "its index names {name}, which it does not have");
    }
    Ok(folder)
}

/// A bar on a terminal, and a log line for each tenth of a large file elsewhere.
struct Progress {
    name: String,
    bar: ProgressBar,
}

impl Progress {
    const LOGGED_BYTES: u64 = 20 << 20;

    fn new(name: &str) -> Self {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { name: name.to_owned(), bar: bar.with_message(name.to_owned()) }
    }

    fn reach(&self, bytes: u64) {
        let total = self.bar.length().unwrap_or(0);
        if self.bar.is_hidden()
            && total >= Self::LOGGED_BYTES
            && bytes * 10 / total > self.bar.position() * 10 / total
        {
            tracing::info!("downloading {}: {}% of {} MB", self.name, bytes * 100 / total, total / 1_000_000);
        }
        self.bar.set_position(bytes.max(self.bar.position()));
    }
}

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.bar.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.reach(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.reach(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}
