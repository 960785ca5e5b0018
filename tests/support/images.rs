//! Chat requests with images.

use base64::Engine;
use serde_json::{Value, json};

pub fn data_url(file: &[u8]) -> String {
    format!("data:image/png;base64,{}", base64::prelude::BASE64_STANDARD.encode(file))
}

pub fn image_file(name: &str) -> Vec<u8> {
    std::fs::read(super::fixture("images").join(name)).unwrap()
}

/// A greedy request with logprobs, whose one message is these images and then `text`.
pub fn showing(urls: &[String], detail: &str, text: &str) -> Value {
    let images =
        urls.iter().map(|url| json!({"type": "image_url", "image_url": {"url": url, "detail": detail}}));
    let content: Value = images.chain([json!({"type": "text", "text": text})]).collect();
    json!({"messages": [{"role": "user", "content": content}], "temperature": 0, "logprobs": true})
}
