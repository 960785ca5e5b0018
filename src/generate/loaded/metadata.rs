//! What a model's folder says about its text: tokenizer, endings, templates and sampling defaults.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::defaults::{GENERATION_CONFIG, SamplingDefaults};
use super::tokenizer_files::spelling;
use crate::chat::TemplateSources;
use crate::json::OneOrMany;
use crate::model::Folder;
use crate::text::{TokenId, Tokenizer};

pub struct Metadata {
    pub tokenizer: Tokenizer,
    pub eos: Vec<TokenId>,
    pub templates: TemplateSources,
    pub defaults: SamplingDefaults,
}

impl Metadata {
    pub fn read(folder: &Folder, tokenizer: Tokenizer) -> Result<Self> {
        let mut config: Map<String, Value> = folder.settings("special_tokens_map.json")?.unwrap_or_default();
        let mut eos =
            Vec::from_iter(config.get("eos_token").and_then(spelling).and_then(|text| tokenizer.id_of(text)));
        config.extend(folder.settings::<Map<_, _>>("tokenizer_config.json")?.unwrap_or_default());
        eos.extend(config.get("eos_token").and_then(spelling).and_then(|text| tokenizer.id_of(text)));
        for file in ["config.json", GENERATION_CONFIG] {
            eos.extend(eos_ids(folder, file)?.filter(|&id| (id as usize) < tokenizer.vocab_size()));
        }
        eos.sort_unstable();
        eos.dedup();

        let defaults = SamplingDefaults::read(folder)?;
        Ok(Self { tokenizer, eos, templates: templates(folder, &config)?, defaults })
    }
}

fn eos_ids(folder: &Folder, file: &str) -> Result<impl Iterator<Item = TokenId>> {
    #[derive(Deserialize)]
    struct Fields {
        eos_token_id: Option<OneOrMany<i64>>,
    }
    let ids = folder.settings::<Fields>(file)?.and_then(|fields| fields.eos_token_id);
    Ok(OneOrMany::list(ids).into_iter().filter_map(|id| id.try_into().ok()))
}

/// Where a vision model's processor kept its template before `chat_template.jinja`.
fn processor_template(folder: &Folder) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Fields {
        chat_template: Option<String>,
    }
    Ok(folder.settings::<Fields>("chat_template.json")?.and_then(|fields| fields.chat_template))
}

fn templates(folder: &Folder, config: &Map<String, Value>) -> Result<TemplateSources> {
    let in_config = |name: &str| match config.get("chat_template")? {
        Value::Array(list) => {
            list.iter().find(|entry| entry["name"] == name)?["template"].as_str().map(str::to_owned)
        }
        template => template.as_str().filter(|_| name == "default").map(str::to_owned),
    };
    let (default, tool_use) = match folder.text("chat_template.jinja")? {
        Some(template) => (Some(template), folder.text("additional_chat_templates/tool_use.jinja")?),
        None => (processor_template(folder)?.or_else(|| in_config("default")), in_config("tool_use")),
    };
    let tokens = config.iter().filter(|(name, _)| name.ends_with("_token"));
    let special_tokens =
        tokens.filter_map(|(name, token)| Some((name.clone(), spelling(token)?.into()))).collect();
    Ok(TemplateSources { default, tool_use, special_tokens })
}
