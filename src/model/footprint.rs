//! What a model is and how much memory it will take, from its settings and the headers of its files.

use std::time::SystemTime;

use anyhow::Result;

use super::encoder::{EncoderConfig, read_encoder_config};
use super::family::read_config;
use super::folder::Folder;
use super::layout::Layout;
use super::options::{Kernels, LoadOptions};
use super::pooled::DECODER_TOKENS;
use super::summary::Summary;
use super::vision::Vision;
use super::weights::Weights;
use crate::ops::{BLOCK_TOKENS, Quantization};

pub struct Footprint {
    /// As Transformers names it.
    pub architecture: String,
    /// Of its files.
    pub format: &'static str,
    /// Of most of its weights, once they are loaded.
    pub weight_type: String,
    pub parameters: u64,
    pub file_bytes: u64,
    pub modified: SystemTime,
    /// Where the cache holds that much.
    pub context_len: usize,
    pub hidden_size: usize,
    pub sees_images: bool,
    /// Of its weights, once they are loaded.
    pub bytes: u64,
}

impl Footprint {
    /// `pools` is for a model that embeds or reranks, whose cache is part of it.
    pub fn read(folder: &Folder, options: &LoadOptions, pools: bool) -> Result<Self> {
        let weights = Weights::open(folder)?;
        let parameters = weights.elements();
        let Shape { positions, hidden_size, sees_images, bytes, block_bytes } =
            match read_encoder_config(folder)? {
                Some(config) => Shape::of_encoder(&config, &weights, options),
                None => Shape::of_decoder(folder, weights, options, pools)?,
            };
        let context_len = options.context_within(positions);
        let cache_bytes =
            if pools { block_bytes.saturating_mul(context_len.div_ceil(BLOCK_TOKENS) as u64) } else { 0 };
        let Summary { architecture, format, types, .. } = Summary::read(folder)?;
        let names = if folder.gguf().is_some() { vec![String::new()] } else { folder.weight_files()? };
        let files = Vec::from_iter(names.iter().filter_map(|name| folder.path(name).metadata().ok()));
        Ok(Self {
            architecture,
            format,
            weight_type: (options.quantization.map(|kind| format!("{kind:?}")).or(types.into_iter().next()))
                .unwrap_or_default(),
            parameters,
            // Of a GGUF model in shards, only the first file is at hand.
            file_bytes: files.iter().map(std::fs::Metadata::len).sum(),
            modified: files
                .iter()
                .filter_map(|file| file.modified().ok())
                .max()
                .unwrap_or(SystemTime::UNIX_EPOCH),
            context_len,
            hidden_size,
            sees_images,
            bytes: bytes.saturating_add(cache_bytes),
        })
    }
}

/// Where encoders and decoders differ.
struct Shape {
    positions: usize,
    hidden_size: usize,
    sees_images: bool,
    bytes: u64,
    /// Of one block of keys and values.
    block_bytes: u64,
}

impl Shape {
    /// Its weights are counted at the most that they can take.
    fn of_encoder(config: &EncoderConfig, weights: &Weights, options: &LoadOptions) -> Self {
        let is_portable = matches!(options.kernels, Kernels::Portable);
        Self {
            positions: config.max_tokens,
            hidden_size: config.width(),
            sees_images: false,
            bytes: if is_portable { weights.elements().saturating_mul(4) } else { weights.bytes() },
            block_bytes: config.layer.heads.block_bytes(1) as u64,
        }
    }

    fn of_decoder(folder: &Folder, weights: Weights, options: &LoadOptions, pools: bool) -> Result<Self> {
        let (config, sees_images) = (read_config(folder)?, Vision::read(folder)?.is_some());
        let (all_bytes, text) = (weights.bytes(), weights.without_towers());
        let tables = if text.prefix_of("lm_head.weight").is_some() { 2 } else { 1 };
        let in_tables = text.elements().min(tables * config.vocab_size as u64 * config.embedding_size as u64);
        // Of each 32 weights, with their scale. Tables keep 8 bits.
        let block_bytes = |elements: u64, bytes| elements / 32 * bytes;
        let text_bytes = match options.quantization {
            _ if matches!(options.kernels, Kernels::Portable) => text.elements().saturating_mul(4),
            Some(Quantization::Q8) => block_bytes(text.elements(), 34),
            Some(Quantization::Q4) => {
                block_bytes(text.elements() - in_tables, 18) + block_bytes(in_tables, 34)
            }
            None => text.bytes(),
        };
        let caches = Layout::new(&config, None).caches;
        Ok(Self {
            positions: if pools { config.max_positions.min(DECODER_TOKENS) } else { config.max_positions },
            hidden_size: config.hidden_size,
            sees_images,
            bytes: text_bytes.saturating_add(if sees_images { all_bytes - text.bytes() } else { 0 }),
            block_bytes: caches.iter().map(|cache| cache.heads.block_bytes(cache.layers) as u64).sum(),
        })
    }
}
