//! Downloads, from a hub of our own on the loopback address.

mod cache;
mod commands;
mod faults;
mod offered;
mod pulls;
mod refusals;
mod retrieval;
mod runs;
mod stand_in;

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use self::stand_in::{COMMIT, Hub};
use crate::checkpoints::use_older_tokenizer;
use crate::process::{Server, fails, tiny};
use crate::support::{CHAT, fixture, user, with};

#[test]
fn a_private_sharded_model_is_downloaded_once_and_topped_up_if_files_are_missing() {
    let model = tiny("llama-bias-sharded");
    std::fs::write(model.path().join("chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    let hub = Hub::new(&model);
    let requests_to_start = || {
        hub.requests.store(0, SeqCst);
        assert_eq!(Server::spawn(&mut hub.serve("secret")).post("/tokenize", &user("AB")).json()["count"], 2);
        hub.requests.load(SeqCst)
    };
    fails(&mut hub.serve("wrong"), &["us/tiny", "HF_TOKEN"]);
    assert!(requests_to_start() > 0);
    assert_eq!(requests_to_start(), 0);
    std::fs::remove_file(
        hub.cache.path().join("models--us--tiny/snapshots").join(COMMIT).join("chat_template.jinja"),
    )
    .unwrap();
    assert_eq!(requests_to_start(), 1);
}

#[test]
fn a_model_with_only_pytorch_weights_and_a_vocabulary_is_downloaded_once() {
    let model = tiny("opt-zip");
    use_older_tokenizer(&model);
    let hub = Hub::new(&model);
    for is_cached in [false, true] {
        let server = Server::spawn(&mut hub.serve("secret"));
        assert_eq!(server.post("/tokenize", &json!({"prompt": "AB"})).json()["tokens"], json!([2, 0]));
        assert_eq!(hub.requests.swap(0, SeqCst) == 0, is_cached);
    }
}

#[test]
fn a_gguf_file_is_found_by_its_quantization_and_serves_with_its_own_tokenizer_and_template() {
    let model = tempfile::tempdir().unwrap();
    for (name, published) in [("quantized", "tiny-Q4_K_M"), ("qwen3", "tiny-F16")] {
        std::fs::copy(fixture(&format!("gguf/{name}.gguf")), model.path().join(format!("{published}.gguf")))
            .unwrap();
    }
    let hub = Hub::new(&model);
    fails(&mut hub.serve_model("us/tiny:Q2_K", "secret"), &["no file for Q2_K", "tiny-Q4_K_M.gguf"]);
    fails(&mut hub.serve("secret"), &[":Q4_K_M"]);
    for is_cached in [false, true] {
        hub.requests.store(0, SeqCst);
        let server = Server::spawn(&mut hub.serve_model("us/tiny:q4_k_m", "secret"));
        assert_eq!(hub.requests.load(SeqCst) == 0, is_cached);
        let tokens = json!({"tokens": server.post("/tokenize", &user("Hi")).json()["tokens"]});
        let prompt = server.post("/detokenize", &tokens).json()["prompt"].take();
        assert!(prompt.as_str().unwrap().starts_with("user: Hi<|im_end|>"), "{prompt}");
        let reply = server.generate(CHAT, &with(&user("Hi"), json!({"guided_regex": "the 🙂 train"})));
        assert_eq!(reply.choices[0].text, "the 🙂 train");
    }
}
