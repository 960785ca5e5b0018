//! The file that `--config` names, with settings for each model.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::cli::values::{bytes, read_text};
use crate::generate::{
    KeepAlive, Offered, SamplingDefaults, Speculate, template_variables, tool_format_names,
};
use crate::model::Quantization;

const VERSION: i64 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    model: Vec<Entry>,
}

/// A key has the name of the flag that it overrides, where there is one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub source: String,
    alias: Option<Aliases>,
    quantize: Option<String>,
    max_model_len: Option<std::num::NonZeroU32>,
    kv_cache_size: Option<String>,
    keep_alive: Option<Time>,
    chat_template: Option<String>,
    chat_template_kwargs: Option<Map<String, Value>>,
    system: Option<String>,
    tool_call_parser: Option<String>,
    draft_model: Option<String>,
    #[serde(default)]
    sampling: Sampling,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names")]
enum Aliases {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a time such as \"5m\", or a number of seconds")]
enum Time {
    Text(String),
    Seconds(f64),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sampling {
    temperature: Option<f64>,
    top_p: Option<f64>,
    top_k: Option<i64>,
    min_p: Option<f64>,
    repetition_penalty: Option<f64>,
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = read_text(path)?.replace("\r\n", "\n");
    let mut entries = parse(&text).with_context(|| format!("cannot use {}", path.display()))?;
    // A file is found beside the settings, wherever the server is started.
    let folder = path.parent().unwrap_or(path);
    for Entry { source, chat_template, draft_model, .. } in &mut entries {
        for name in [source].into_iter().chain(chat_template).chain(draft_model) {
            if let Some(beside) = folder.join(&name).to_str().filter(|beside| Path::new(beside).exists()) {
                *name = beside.to_owned();
            }
        }
    }
    Ok(entries)
}

fn parse(text: &str) -> Result<Vec<Entry>> {
    let located = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!("line {}: ", before.split('\n').count()));
        anyhow!("{}{}", line.unwrap_or_default(), error.message())
    };
    // First, since another version may have other keys.
    match toml::from_str::<Versioned>(text).map_err(located)?.version {
        Some(toml::Value::Integer(VERSION)) => {}
        Some(toml::Value::Integer(other)) => {
            bail!("it has version {other}, and this Sconce reads version {VERSION}")
        }
        _ => bail!("its first line must be `version = {VERSION}`"),
    }
    Ok(toml::from_str::<File>(text).map_err(located)?.model)
}

impl Entry {
    /// Changes what the flags have set.
    pub fn apply(self, offered: &mut Offered) -> Result<()> {
        let context = format!("the settings of {} are wrong", self.source);
        self.set(offered).context(context)
    }

    fn set(self, Offered { options, keep_alive }: &mut Offered) -> Result<()> {
        let Self {
            source: _,
            alias,
            quantize,
            max_model_len,
            kv_cache_size,
            keep_alive: time,
            chat_template,
            chat_template_kwargs,
            system,
            tool_call_parser,
            draft_model,
            sampling: Sampling { temperature, top_p, top_k, min_p, repetition_penalty },
        } = self;
        match alias {
            Some(Aliases::One(name)) => options.names = vec![name],
            Some(Aliases::Many(names)) => options.names = names,
            None => {}
        }
        ensure!(options.names.iter().all(|name| !name.trim().is_empty()), "`alias`: must not be empty");
        if let Some(name) = quantize {
            let kind = (name != "none").then(|| Quantization::from_str(&name, true)).transpose();
            options.weights.quantization =
                kind.map_err(|_| anyhow!("`quantize`: expected q8, q4 or none"))?;
        }
        if let Some(tokens) = max_model_len {
            options.weights.context_len = Some(tokens.get() as usize);
        }
        if let Some(size) = kv_cache_size {
            options.weights.cache_bytes =
                Some(bytes(&size).map_err(|problem| anyhow!("`kv_cache_size`: {problem}"))?);
        }
        match time {
            Some(Time::Text(text)) => {
                *keep_alive = text.parse().map_err(|problem| anyhow!("`keep_alive`: {problem}"))?
            }
            Some(Time::Seconds(seconds)) => *keep_alive = KeepAlive::from_seconds(seconds),
            None => {}
        }
        options.chat_template = chat_template.or(options.chat_template.take());
        if let Some(variables) = chat_template_kwargs {
            let variables = template_variables(&Value::Object(variables).to_string());
            options
                .template_variables
                .extend(variables.map_err(|problem| anyhow!("`chat_template_kwargs`: {problem}"))?);
        }
        options.system_prompt = system;
        if let Some(name) = tool_call_parser {
            let known = tool_format_names();
            ensure!(
                known.contains(&name.as_str()),
                "`tool_call_parser`: expected one of {}",
                known.join(", ")
            );
            options.tool_format = Some(name);
        }
        if let Some(name) = draft_model {
            let pulls = options.transfer.as_ref().is_some_and(|transfer| !transfer.peers.is_empty());
            ensure!(!pulls, "`draft_model`: cannot be used with --kv-peers");
            options.speculate = Speculate::DraftModel(name);
        }
        options.sampling = SamplingDefaults { temperature, top_p, top_k, min_p, repetition_penalty };
        options.sampling.check().map_err(|problem| anyhow!(problem))
    }
}
