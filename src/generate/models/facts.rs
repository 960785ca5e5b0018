//! What is known of a model without reading its weights.

use std::time::SystemTime;

use crate::generate::task::ModelTask;

#[derive(Clone, Debug)]
pub struct Facts {
    pub task: ModelTask,
    /// As Transformers names it.
    pub architecture: String,
    /// Of its files.
    pub format: &'static str,
    /// Of most of its weights, once they are loaded.
    pub weight_type: String,
    pub parameters: u64,
    pub file_bytes: u64,
    pub modified: SystemTime,
    /// Its cache may turn out to hold less.
    pub context_len: usize,
    pub hidden_size: usize,
    pub sees_images: bool,
    /// The memory that it takes beside its cache.
    pub weight_bytes: u64,
}
