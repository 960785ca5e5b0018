// Each test binary uses its own part of these.
#![allow(dead_code)]

mod basics;
mod client;
mod images;
#[cfg(target_os = "linux")]
pub mod terminal;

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

/// The lines of a list in `tests/fixtures/released`, without blank ones and comments.
pub fn released(name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(fixture("released").join(name)).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines = Vec::from_iter(lines.map(str::to_owned));
    assert!(!lines.is_empty(), "{name} lists nothing");
    lines
}
