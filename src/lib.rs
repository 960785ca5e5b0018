//! An OpenAI-compatible inference server.

pub mod text;

#[cfg(test)]
#[path = "../tests/support/basics.rs"]
mod testing;
