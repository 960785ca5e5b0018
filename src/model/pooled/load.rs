//! Loads an encoder or a decoder with a pooling.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::decoder::DecoderBackbone;
use super::head::Head;
use super::interface::{PooledInfo, PooledModel, Pooling};
use super::pooler::{Pooler, most_blocks, most_passages};
use crate::model::Model;
use crate::model::config::Config;
use crate::model::device::{OnDevice, Placement, on_device};
use crate::model::encoder::{Encoder, EncoderConfig, read_encoder_config};
use crate::model::folder::Folder;
use crate::model::load::Loading;
use crate::model::options::LoadOptions;
use crate::model::weights::Weights;
use crate::ops::{Ops, Workers};

/// The bounds of [`PooledInfo::batch_tokens`]. A GPU takes the most.
const LEAST_BATCH_TOKENS: usize = 256;
const MOST_BATCH_TOKENS: usize = 4096;
/// A thread's multiplications in one batch, which other models wait for: some tens of milliseconds.
const BATCH_PRODUCTS: usize = 6 << 30;
/// A decoder keeps every layer's keys while it reads, so its inputs are no longer unless that is asked for.
pub const DECODER_TOKENS: usize = 8192;
/// As TensorFlow named them, and the first checkpoints of BERT still do.
const OLD_NORMS: [(&str, &str); 2] =
    [("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias")];

pub fn load_pooled(
    folder: &Folder,
    pooling: Pooling,
    options: &LoadOptions,
    workers: &Arc<Workers>,
) -> Result<Box<dyn PooledModel>> {
    on_device(options, workers, PooledLoading { folder, pooling, options, threads: workers.threads() })
}

pub(super) struct PooledLoading<'a> {
    pub folder: &'a Folder,
    pub pooling: Pooling,
    pub options: &'a LoadOptions,
    pub threads: usize,
}

impl OnDevice for PooledLoading<'_> {
    type Output = Box<dyn PooledModel>;

    fn run<O: Ops>(self, ops: O, placement: Placement) -> Result<Self::Output> {
        Ok(Box::new(match read_encoder_config(self.folder)? {
            Some(config) => self.encoder(ops, &config, placement)?,
            None => self.decoder(ops, placement)?,
        }))
    }
}

impl PooledLoading<'_> {
    fn encoder<O: Ops>(&self, ops: O, config: &EncoderConfig, placement: Placement) -> Result<Pooler> {
        let batch_tokens = self.batch_tokens(&placement, config.token_products());
        let (&Self { pooling, options, .. }, hidden_size) = (self, config.width());
        let mut weights = Weights::open(self.folder)?.respelled(&OLD_NORMS);
        weights.may_be_rounded = true;
        let [pooler, output] = config.names.classifier;
        let head = match pooling {
            Pooling::Classifier => Some(Head::classifier(&weights, Some(pooler), output, hidden_size)?),
            Pooling::YesNo { .. } => bail!("an encoder cannot answer yes or no; choose a cross-encoder"),
            _ => None,
        };
        let max_tokens = options.context_within(config.max_tokens);
        ensure!(
            max_tokens <= config.max_tokens,
            "--max-model-len is {max_tokens}, but the model has only {} positions; lower it",
            config.max_tokens
        );
        let (blocks, heads) = (most_blocks(batch_tokens, max_tokens), config.layer.heads);
        let work_bytes = (blocks * ops.block_bytes(heads, 1)) as u64
            + activation_bytes(max_tokens.max(batch_tokens), hidden_size, config.layer.mlp_width);
        let arithmetic = format!("{} {:?}", ops.arithmetic(), options.quantization);
        let encoder = Encoder::load(ops, config, &weights, options.quantization, blocks)?;
        let info = PooledInfo {
            width: head.as_ref().map_or(hidden_size, Head::width),
            vocab_size: config.vocab_size,
            max_tokens,
            batch_tokens,
            bytes: encoder.weight_bytes + work_bytes,
            kernels: placement.kernels,
            digest: self.digest(&[weights.digest().as_bytes(), arithmetic.as_bytes()]),
        };
        Ok(Pooler { backbone: Box::new(encoder), is_encoder: true, pooling, head, hidden_size, info })
    }

    fn decoder<O: Ops>(&self, ops: O, placement: Placement) -> Result<Pooler> {
        let Loading { mut config, weights, .. } = Loading::new(self.folder, self.options)?;
        let (weights, hidden_size) = (weights.without_towers(), config.embedding_size);
        let batch_tokens = self.batch_tokens(&placement, config.token_products());
        let head = self.decoder_head(&config, &weights)?;
        // The output layer is never run, and may be absent. Its scale would be folded into the final norm.
        config.tied_embeddings = Some(true);
        if !matches!(self.pooling, Pooling::YesNo { .. }) {
            config.scales.logits = 1.0;
        }
        let max_tokens = self.options.context_within(config.max_positions.min(DECODER_TOKENS));
        let blocks = most_blocks(batch_tokens, max_tokens.min(config.longest_context()));
        let options = &LoadOptions {
            blocks: Some(blocks),
            context_len: Some(max_tokens),
            follows: None,
            ..self.options.clone()
        };
        let mlp_width = config.layers.iter().filter_map(|layer| Some(layer.mlp?.size)).max().unwrap_or(0);
        let bytes = weights.bytes() + activation_bytes(batch_tokens, config.hidden_size, mlp_width);
        let decoder = Loading { config, vision: None, weights, options }.decoder(ops, placement)?;
        let (own, cache) = (decoder.info(), decoder.info().cache);
        let info = PooledInfo {
            width: head.as_ref().map_or(hidden_size, Head::width),
            vocab_size: own.vocab_size,
            max_tokens,
            batch_tokens,
            bytes: bytes
                + blocks as u64 * (cache.full.bytes + cache.window.bytes)
                + most_passages(batch_tokens) as u64 * cache.states.bytes,
            kernels: own.kernels.clone(),
            digest: self.digest(&[&decoder.digest()]),
        };
        let backbone = Box::new(DecoderBackbone { decoder, chunk_tokens: batch_tokens });
        Ok(Pooler { backbone, is_encoder: false, pooling: self.pooling, head, hidden_size, info })
    }

    fn decoder_head(&self, config: &Config, weights: &Weights) -> Result<Option<Head>> {
        let width = config.embedding_size;
        let metadata = self.folder.gguf().map(|gguf| gguf.metadata()).transpose()?;
        // Conversion keeps just these two rows of a reranker's output layer.
        let is_yes_no =
            metadata.is_some_and(|own| *own.raw("classifier.output_labels") == json!(["yes", "no"]));
        Ok(Some(match self.pooling {
            Pooling::Classifier if is_yes_no => Head::difference(weights, "score", [2, width], [0, 1])?,
            Pooling::Classifier => Head::classifier(weights, None, "score", width)?,
            Pooling::YesNo { yes, no } => {
                ensure!(config.logit_cap.is_none(), "a model that caps its logits cannot rerank");
                let is_tied = config.tied_embeddings.unwrap_or(weights.prefix_of("lm_head.weight").is_none());
                let module = if is_tied { config.names.embeddings } else { "lm_head" };
                Head::difference(weights, module, [config.vocab_size, width], [yes, no])?
            }
            _ => return Ok(None),
        }))
    }

    fn batch_tokens(&self, placement: &Placement, token_products: usize) -> usize {
        let fitting = (BATCH_PRODUCTS / token_products.max(1)).saturating_mul(self.threads);
        if placement.gpu.is_some() {
            MOST_BATCH_TOKENS
        } else {
            fitting.clamp(LEAST_BATCH_TOKENS, MOST_BATCH_TOKENS)
        }
    }

    fn digest(&self, parts: &[&[u8]]) -> [u8; 32] {
        blake3::hash(&[&parts.concat(), format!("{:?}", self.pooling).as_bytes()].concat()).into()
    }
}

/// A generous count of the floats that a layer holds at once.
fn activation_bytes(rows: usize, width: usize, mlp_width: usize) -> u64 {
    (rows * (10 * width + 4 * mlp_width) * size_of::<f32>()) as u64
}
