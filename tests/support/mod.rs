// Each test binary uses its own part of these.
#![allow(dead_code)]

mod basics;
mod client;
mod images;

#[allow(unused_imports)]
pub use basics::*;
pub use client::*;
pub use images::*;

pub fn fixture(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn fixture_json(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}
