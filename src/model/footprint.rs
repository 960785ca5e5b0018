//! What a model is and how much memory it will take, from its settings and the headers of its files.

use std::time::SystemTime;

use anyhow::Result;

use super::family::read_config;
use super::folder::Folder;
use super::options::{Kernels, LoadOptions};
use super::summary::Summary;
use super::vision::Vision;
use super::weights::Weights;
use crate::ops::Quantization;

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
    pub fn read(folder: &Folder, options: &LoadOptions) -> Result<Self> {
        let (config, sees_images) = (read_config(folder)?, Vision::read(folder)?.is_some());
        let weights = Weights::open(folder)?;
        let (parameters, all_bytes) = (weights.elements(), weights.bytes());
        let text = weights.without_towers();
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
        let Summary { architecture, format, types, .. } = Summary::read(folder)?;
        let names = if folder.gguf().is_some() { vec![String::new()] } else { folder.weight_files()? };
        let files = Vec::from_iter(names.iter().filter_map(|name| folder.path(name).metadata().ok()));
        let longest = options.context_limit.unwrap_or(usize::MAX).min(config.max_positions);
        Ok(Self {
            architecture: architecture.to_owned(),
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
            context_len: options.context_len.unwrap_or(longest),
            hidden_size: config.hidden_size,
            sees_images,
            bytes: text_bytes.saturating_add(if sees_images { all_bytes - text.bytes() } else { 0 }),
        })
    }
}
