//! Seeded replies, to the last bit of every logprob. The same files hold for every level on every CPU.
//!
//! A better kernel may change the low bits. Then run these tests with `RECORD_GOLDEN=1`, and change the name of
//! the arithmetic in `Ops::arithmetic`, so that the fingerprint changes too.

mod encoders;

use std::path::Path;

use sconce::internal::Level;
use serde_json::{Value, json};

use crate::process::{SMOLLM2, Server, configure, tiny};
use crate::support::{CHAT, COMPLETIONS, data_url, fixture, image_file, showing, with};

/// Compares the lines that `ask` gives on each level, with each set of flags, with the file of this name.
fn check(name: &str, model: &Path, variants: &[&[&str]], ask: impl Fn(&Server) -> Vec<String>) {
    let file = fixture("golden").join(format!("{name}.txt"));
    // An emulator is slow, and is there for its own level. The kernels' tests compare that with `generic`.
    let levels = if std::env::var_os("TEST_EMULATOR").is_some() { 1 } else { usize::MAX };
    for (index, level) in Level::available().iter().take(levels).map(Level::to_string).enumerate() {
        let mut lines = Vec::new();
        for flags in variants {
            let common = ["--kernels", &level, "--threads", "2", "--kv-cache-size", "64MB"];
            let server = Server::start(model.to_str().unwrap(), &[&common, *flags].concat());
            lines.push([&["# sconce serve", name], *flags].concat().join(" "));
            lines.extend(ask(&server));
            assert!(!server.log().contains("falling back"), "{}", server.log());
        }
        if index == 0 && std::env::var_os("RECORD_GOLDEN").is_some() {
            std::fs::write(&file, lines.join("\n") + "\n").unwrap();
        }
        let golden = std::fs::read_to_string(&file).unwrap();
        assert_eq!(lines, Vec::from_iter(golden.lines()), "{name} on {level}");
    }
}

/// A reply's tokens and their logprobs.
fn line(server: &Server, route: &str, request: &Value) -> String {
    let choice = server.generate(route, request).choices.remove(0);
    format!("{:?} {:?}", choice.token_ids, Vec::from_iter(choice.logprobs.iter().flatten()))
}

fn replies(server: &Server, prompt: &Value, max_tokens: usize) -> Vec<String> {
    let request = json!({"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": true, "seed": 7, "logprobs": 0,
                         "return_token_ids": true});
    let controls = json!({"temperature": 1.3, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.2});
    vec![line(server, COMPLETIONS, &with(&request, controls)), line(server, COMPLETIONS, &request)]
}

fn with_llama_samplers(server: &Server, prompt: &Value) -> String {
    let request = json!({"prompt": prompt, "max_tokens": 12, "ignore_eos": true, "seed": 7, "logprobs": 0,
                         "return_token_ids": true, "temperature": 1.3, "top_n_sigma": 2.5, "typical_p": 0.9,
                         "xtc_probability": 0.5, "xtc_threshold": 0.05, "dry_multiplier": 0.8});
    line(server, COMPLETIONS, &request)
}

fn check_tiny(names: &[&str], variants: &[&[&str]], prompt_len: u32) {
    let prompt = json!(Vec::from_iter((0..prompt_len).map(|index| 3 + index * index % 90)));
    for name in names {
        let folder = tiny(name);
        if prompt_len > 100 {
            configure(&folder, json!({"max_position_embeddings": 2048}));
        }
        check(name, folder.path(), variants, |server| replies(server, &prompt, 8));
    }
}

const WEIGHTS: &[&[&str]] = &[&[], &["--quantize", "q8"], &["--quantize", "q4"]];

#[test]
fn dense_models() {
    check_tiny(&["gemma4", "gpt2", "rope-yarn"], WEIGHTS, 40);
}

#[test]
fn models_with_experts() {
    check_tiny(&["qwen3-moe", "gpt-oss", "lfm2-moe"], WEIGHTS, 40);
}

#[test]
fn hybrid_models() {
    check_tiny(&["qwen3.5", "granite-h", "mamba"], WEIGHTS, 40);
}

#[test]
fn a_context_of_several_splits_in_either_cache() {
    check_tiny(&["llama"], &[&[], &["--kv-cache-dtype", "int8"]], 1100);
}

#[test]
fn a_quantized_gguf_file() {
    let prompt = json!([5, 9, 14, 3, 7, 8]);
    // Its layers are wide enough for super-blocks.
    check("quantized.gguf", &fixture("gguf/quantized.gguf"), &[&[], &["--quantize", "q4"]], |server| {
        [replies(server, &prompt, 8), vec![with_llama_samplers(server, &prompt)]].concat()
    });
}

#[test]
fn images_in_each_format() {
    let urls = ["stop.jpg", "house.png", "banner.webp"].map(|name| data_url(&image_file(name)));
    let request =
        with(&showing(&urls, "low", "What is it?"), json!({"max_tokens": 4, "return_token_ids": true}));
    check("idefics3", &fixture("vision/idefics3"), &[&[]], |server| vec![line(server, CHAT, &request)]);
}

#[test]
fn a_real_model() {
    let prompt = json!("In Köln, 東京 and Paris the trains");
    check("smollm2", SMOLLM2.as_ref(), &[&[]], |server| replies(server, &prompt, 12));
}
