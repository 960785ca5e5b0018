//! What a model's small files say about its task, and about the way from a text to its result.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::qwen;
use crate::generate::task::ModelTask;
use crate::model::{Folder, Nature, Pooling, SentenceFiles, TOKENIZER};
use crate::text::{Frame, PassageTokenizer};

pub struct Recipe {
    pub task: ModelTask,
    pub pooling: Pooling,
    pub tokenizer: PassageTokenizer,
    /// For one text if the model embeds, and for a pair if it reranks.
    pub frame: Frame,
    /// Whether that pair is written as Qwen3-Reranker's prompt.
    pub is_instructed: bool,
    pub max_tokens: Option<usize>,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
    pub skips_prompt: bool,
    pub normalizes: bool,
    pub has_sigmoid: bool,
}

/// What can be told without the tokenizer.
pub struct Signs {
    /// The limit that the model was trained for, which may be below its number of positions.
    pub max_tokens: Option<usize>,
    files: Option<SentenceFiles>,
    config: Value,
    is_encoder: bool,
    /// From the sentence-transformers files, or else from the model's own.
    pooling: Option<Pooling>,
    is_qwen_reranker: bool,
}

impl Signs {
    /// `source` is what the user called the model.
    pub fn read(folder: &Folder, source: &str) -> Result<Self> {
        let (nature, files) = (Nature::read(folder)?, SentenceFiles::read(folder)?);
        let config: Value = folder.required_settings("config.json")?;
        let pooling = files.as_ref().and_then(|files| files.pooling).or(nature.pooling);
        let is_qwen_reranker = config["model_type"] == qwen::MODEL_TYPE
            && match pooling {
                Some(Pooling::Classifier) => true,
                None | Some(Pooling::YesNo { .. }) => qwen::is_reranker(folder, source)?,
                Some(_) => false,
            };
        let max_tokens = files.as_ref().and_then(|files| files.max_tokens);
        let mut signs =
            Self { max_tokens, files, config, is_encoder: nature.is_encoder, pooling, is_qwen_reranker };
        if max_tokens.is_none() && signs.task() != ModelTask::Generate {
            let settings: Value = folder.settings("tokenizer_config.json")?.unwrap_or_default();
            // Transformers writes 1e30 for no limit, which the cast saturates.
            signs.max_tokens = settings["model_max_length"].as_f64().map(|tokens| tokens as usize);
        }
        Ok(signs)
    }

    pub fn task(&self) -> ModelTask {
        match self.pooling {
            Some(Pooling::Classifier | Pooling::YesNo { .. }) => ModelTask::Rerank,
            None if self.is_qwen_reranker => ModelTask::Rerank,
            None if !self.is_encoder => ModelTask::Generate,
            _ => ModelTask::Embed,
        }
    }
}

impl Recipe {
    pub fn read(folder: &Folder, source: &str, trusts_tokens: bool) -> Result<Self> {
        let signs = Signs::read(folder, source)?;
        let task = signs.task();
        ensure!(task != ModelTask::Generate, "it neither embeds nor reranks");
        let Signs { max_tokens, files, config, pooling, is_qwen_reranker, .. } = signs;
        // Clients of OpenAI's route take vectors to have a length of 1.
        let mut files =
            files.unwrap_or_else(|| SentenceFiles { normalizes: true, ..SentenceFiles::default() });
        let advice =
            || format!("cannot use {}; download it again if it is broken", folder.path(TOKENIZER).display());
        let mut tokenizer = PassageTokenizer::from_json(&folder.required_text(TOKENIZER)?, files.lowers_case)
            .with_context(advice)?;

        let pooling = match pooling {
            Some(pooling) => pooling,
            None if is_qwen_reranker => qwen::yes_or_no(&tokenizer)?,
            None => {
                tracing::warn!("the files of {source} name no pooling; taking the mean of its tokens");
                Pooling::Mean
            }
        };
        ensure!(
            is_qwen_reranker || !matches!(pooling, Pooling::YesNo { .. }),
            "the sentence-transformers module \"LogitScore\" is supported only with Qwen3-Reranker's prompt"
        );
        let frame = match is_qwen_reranker {
            true => qwen::frame(&tokenizer)?,
            false => tokenizer.frame(task == ModelTask::Rerank).with_context(advice)?,
        };
        if is_qwen_reranker && !trusts_tokens {
            tokenizer.distrust_texts();
        }
        if config["model_type"] == qwen::MODEL_TYPE
            && pooling == Pooling::LastToken
            && files.prompts.is_empty()
        {
            files.prompts.insert("query".to_owned(), qwen::query_prompt());
        }
        Ok(Self {
            task,
            pooling,
            tokenizer,
            frame,
            is_instructed: is_qwen_reranker,
            max_tokens,
            has_sigmoid: task == ModelTask::Rerank && has_sigmoid(files.activation.as_deref(), &config)?,
            default_prompt: files.default_prompt.and_then(|name| files.prompts.get(&name).cloned()),
            prompts: files.prompts,
            skips_prompt: files.skips_prompt,
            normalizes: files.normalizes,
        })
    }
}

/// sentence-transformers has kept a cross-encoder's activation in three places over time.
fn has_sigmoid(activation: Option<&str>, config: &Value) -> Result<bool> {
    let class = activation
        .or(config["sentence_transformers"]["activation_fn"].as_str())
        .or(config["sbert_ce_default_activation_function"].as_str());
    match class.and_then(|path| path.rsplit('.').next()) {
        None | Some("Sigmoid") => Ok(true),
        Some("Identity") => Ok(false),
        Some(name) => bail!("the cross-encoder's activation {name:?} is not supported"),
    }
}
