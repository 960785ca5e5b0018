//! The real program, on real models. They are downloaded on the first run.

mod beams;
mod checkpoints;
mod commands;
mod devices;
mod disk;
mod encoders;
mod families;
mod golden;
mod hub;
mod images;
mod kv_cache;
mod memory;
mod operation;
mod process;
mod reference;
mod released;
mod repeatability;
mod rewinds;
mod run;
mod selftest;
mod sentencepiece;
mod start_up;
#[path = "../support/mod.rs"]
mod support;
