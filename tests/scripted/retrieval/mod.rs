//! Embeddings and reranking.

mod batching;
mod embedding;
mod files;
pub mod pooled;
mod reranking;
