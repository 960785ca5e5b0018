//! The files in which sentence-transformers says how a model's rows become a vector or a score.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::folder::Folder;
use super::pooled::Pooling;
use crate::json::{self, OneOrMany};

const MODULES: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const MODEL: &str = "config_sentence_transformers.json";

/// Each mode's name, its flag in older files, and ours if we have it.
const POOLING_MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("cls", "pooling_mode_cls_token", Some(Pooling::Cls)),
    ("max", "pooling_mode_max_tokens", Some(Pooling::Max)),
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", None),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
    ("lasttoken", "pooling_mode_lasttoken", Some(Pooling::LastToken)),
];

#[derive(Debug, Default)]
pub struct SentenceFiles {
    pub pooling: Option<Pooling>,
    /// Whether the prompt's tokens are left out of the pooling.
    pub skips_prompt: bool,
    pub normalizes: bool,
    pub max_tokens: Option<usize>,
    pub lowers_case: bool,
    pub prompts: BTreeMap<String, String>,
    /// A key of `prompts`.
    pub default_prompt: Option<String>,
    /// A cross-encoder's, as the path of a Python class.
    pub activation: Option<String>,
}

#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// The library has moved its classes between releases.
    fn name(&self) -> &str {
        let own = self.class.strip_prefix("sentence_transformers.");
        own.and_then(|path| path.rsplit('.').next()).unwrap_or(&self.class)
    }

    fn settings_file(&self) -> String {
        format!("{}/config.json", self.path)
    }
}

impl SentenceFiles {
    /// The files to download. The first names the others, so ask again once it is there.
    pub(super) fn names(folder: &Folder) -> Vec<String> {
        let mut names = vec![MODULES.to_owned()];
        if let Ok(Some(modules)) = modules(folder) {
            let with_settings =
                modules.iter().filter(|module| ["Pooling", "LogitScore"].contains(&module.name()));
            names.extend(
                with_settings.map(Module::settings_file).chain([TRANSFORMER, MODEL].map(str::to_owned)),
            );
        }
        names
    }

    /// Absent for a model that sentence-transformers did not save.
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Settings {
            max_seq_length: Option<usize>,
            do_lower_case: bool,
            prompts: BTreeMap<String, Option<String>>,
            default_prompt_name: Option<String>,
            activation_fn: Option<String>,
        }
        let Some(modules) = modules(folder)? else { return Ok(None) };
        let Settings { max_seq_length, do_lower_case, .. } =
            folder.settings(TRANSFORMER)?.unwrap_or_default();
        let Settings { prompts, default_prompt_name, activation_fn, .. } =
            folder.settings(MODEL)?.unwrap_or_default();
        if let Some(name) = default_prompt_name.as_ref().filter(|&name| !prompts.contains_key(name)) {
            bail!("{} has no prompt {name:?}, which it names as the default", folder.path(MODEL).display());
        }
        let mut files = Self {
            max_tokens: max_seq_length,
            lowers_case: do_lower_case,
            prompts: prompts.into_iter().map(|(name, text)| (name, text.unwrap_or_default())).collect(),
            default_prompt: default_prompt_name,
            activation: activation_fn,
            ..Self::default()
        };
        for module in &modules {
            match module.name() {
                "Transformer" if module.path.is_empty() => {}
                "Transformer" => bail!("a `Transformer` module in a folder of its own is not supported"),
                "Dropout" => {}
                "Normalize" => files.normalizes = true,
                "Pooling" => files.read_pooling(folder.required_settings(&module.settings_file())?)?,
                "LogitScore" => files.pooling = Some(yes_or_no(folder, &module.settings_file())?),
                name => {
                    bail!("the sentence-transformers module {name:?} is not supported; choose another model")
                }
            }
        }
        Ok(Some(files))
    }

    fn read_pooling(&mut self, settings: Map<String, Value>) -> Result<()> {
        #[derive(Deserialize)]
        struct Settings {
            pooling_mode: Option<OneOrMany<String>>,
            include_prompt: Option<bool>,
        }
        let flagged =
            POOLING_MODES.iter().filter(|(_, flag, _)| settings.get(*flag) == Some(&Value::Bool(true)));
        let flagged = Vec::from_iter(flagged.map(|&(name, ..)| name.to_owned()));
        let Settings { pooling_mode, include_prompt } = json::read(settings)?;
        let modes = if pooling_mode.is_some() { OneOrMany::list(pooling_mode) } else { flagged };
        let mode = if modes.is_empty() { "mean".to_owned() } else { modes.join(" + ") };
        let pooling = POOLING_MODES.iter().find(|(name, ..)| *name == mode).and_then(|&(.., own)| own);
        ensure!(pooling.is_some(), "the pooling mode {mode:?} is not supported; choose another model");
        (self.pooling, self.skips_prompt) = (pooling, include_prompt == Some(false));
        Ok(())
    }
}

fn modules(folder: &Folder) -> Result<Option<Vec<Module>>> {
    let parse = |text: String| {
        let modules: Vec<Module> = serde_json::from_value(json::parse(text.as_bytes())?)?;
        // A path becomes the name of a file to download.
        let is_plain = |path: &str| path.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        for module in &modules {
            let has_settings = ["Pooling", "LogitScore"].contains(&module.name());
            let is_sound = !has_settings || (is_plain(&module.path) && !module.path.is_empty());
            ensure!(is_sound, "{:?} is not a folder of the model", module.path);
        }
        Ok(modules)
    };
    let modules = folder.text(MODULES)?.map(parse).transpose();
    modules.with_context(|| {
        format!("{} is broken; mend it or download it again", folder.path(MODULES).display())
    })
}

fn yes_or_no(folder: &Folder, file: &str) -> Result<Pooling> {
    #[derive(Deserialize)]
    struct Settings {
        true_token_id: u32,
        false_token_id: Option<u32>,
    }
    let Settings { true_token_id: yes, false_token_id } = folder.required_settings(file)?;
    let no = false_token_id.context("a `LogitScore` module with no `false_token_id` is not supported")?;
    Ok(Pooling::YesNo { yes, no })
}
