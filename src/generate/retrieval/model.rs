//! A retrieval model that is ready for requests.

use std::sync::Arc;

use anyhow::ensure;

use super::batches::Batcher;
use super::inputs::checked_ids;
use super::metrics::Metrics;
use super::recipe::Recipe;
use crate::generate::error::{Error, Field, Result};
use crate::generate::loaded::ModelOptions;
use crate::generate::task::ModelTask;
use crate::model::{Folder, LoadOptions, PooledInfo, PooledModel, Pooling, Workers, load_pooled};
use crate::text::TokenId;

pub struct RetrievalModel {
    name: String,
    /// A hash of all that decides a result.
    pub fingerprint: String,
    pub task: ModelTask,
    pub info: PooledInfo,
    context_len: usize,
    pub(super) metrics: Metrics,
    pub(in crate::generate) recipe: Arc<Recipe>,
    pub(in crate::generate) batcher: Batcher,
}

impl RetrievalModel {
    pub fn load(options: &ModelOptions, folder: &Folder, workers: &Arc<Workers>) -> anyhow::Result<Self> {
        Self::assemble(options, folder, workers, |pooling, weights| {
            load_pooled(folder, pooling, weights, workers)
        })
    }

    /// From the text files of `folder`, and the weights that `load` gives.
    pub fn assemble(
        options: &ModelOptions,
        folder: &Folder,
        workers: &Arc<Workers>,
        load: impl FnOnce(Pooling, &LoadOptions) -> anyhow::Result<Box<dyn PooledModel>>,
    ) -> anyhow::Result<Self> {
        let recipe = Recipe::read(folder, &options.source, options.trusts_message_tokens)?;
        let weights =
            options.weights.calibrated(|text| recipe.tokenizer.encode(text))?.limited(recipe.max_tokens);
        let model = load(recipe.pooling, &weights)?;
        let info = model.info().clone();
        ensure!(
            recipe.task == ModelTask::Embed || info.width == 1,
            "{} is a classifier with {} labels, and a reranker has one; choose another model",
            options.source,
            info.width
        );
        let context_len = weights.context_within(info.max_tokens);
        let own_tokens = recipe.frame.own_tokens();
        ensure!(
            context_len > own_tokens,
            "this model adds {own_tokens} tokens to each input, so {context_len} leave no room; raise --max-model-len"
        );
        Ok(Self {
            metrics: Metrics::new(options.name()),
            name: options.name().to_owned(),
            fingerprint: fingerprint(folder, &recipe, &info)?,
            task: recipe.task,
            info,
            context_len,
            recipe: Arc::new(recipe),
            batcher: Batcher::start(model, Arc::clone(workers))?,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The most tokens of one input.
    pub fn context_len(&self) -> usize {
        self.context_len
    }

    pub fn dimensions(&self) -> usize {
        self.info.width
    }

    /// The metrics as of now, in Prometheus's text format.
    pub fn report_metrics(&self) -> String {
        self.metrics.text()
    }

    pub fn is_alive(&self) -> bool {
        self.batcher.is_alive()
    }

    /// Fails every request, now and later.
    pub fn halt(&self) {
        self.batcher.halt();
    }

    /// A text's tokens, however many they are, without any prompt.
    pub(in crate::generate) fn tokenize(&self, text: &str, add_special_tokens: bool) -> Result<Vec<TokenId>> {
        let tokenizer = &self.recipe.tokenizer;
        let encode = || {
            let tokens = tokenizer.encode(text)?;
            anyhow::Ok(if add_special_tokens { tokenizer.frame(false)?.around(&[&tokens]).0 } else { tokens })
        };
        encode().map_err(|error| Error::invalid(Field::Input, error))
    }

    pub fn token_entry(&self, token: TokenId) -> Option<String> {
        self.recipe.tokenizer.entry(token)
    }

    pub fn detokenize(&self, ids: Vec<i64>) -> Result<String> {
        let ids = checked_ids(&"tokens".into(), ids.into_iter(), self.info.vocab_size)?;
        self.recipe.tokenizer.decode(&ids).map_err(|error| Error::invalid("tokens", error))
    }
}

fn fingerprint(folder: &Folder, recipe: &Recipe, info: &PooledInfo) -> anyhow::Result<String> {
    let Recipe { pooling, prompts, default_prompt, skips_prompt, normalizes, has_sigmoid, .. } = recipe;
    let mut hasher = blake3::Hasher::new();
    hasher.update(env!("CARGO_PKG_VERSION").as_bytes()).update(&info.digest);
    hasher.update(folder.required_text("config.json")?.as_bytes());
    hasher.update(
        format!("{:?}", (pooling, prompts, default_prompt, skips_prompt, normalizes, has_sigmoid)).as_bytes(),
    );
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}
