//! The real program, on real models. They are downloaded on the first run.

mod commands;
mod hub;
mod process;
mod reference;
mod repeatability;
mod run;
mod start_up;
#[path = "../support/mod.rs"]
mod support;
