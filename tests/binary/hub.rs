//! Downloads, from a hub of our own on the loopback address.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::checkpoints::use_older_tokenizer;
use crate::process::{Server, fails, sconce, tiny};
use crate::support::{CHAT, fixture, user, with};

const COMMIT: &str = "0123456789012345678901234567890123456789";

/// Serves one private model, to a cache of its own.
struct Hub {
    endpoint: String,
    cache: TempDir,
    requests: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

impl Hub {
    fn new(model: &TempDir) -> Self {
        let (folder, requests) = (model.path().to_owned(), Arc::new(AtomicUsize::new(0)));
        let counted = Arc::clone(&requests);
        let resolve = move |Path((_, name)): Path<(String, String)>, headers: HeaderMap| {
            counted.fetch_add(1, SeqCst);
            if headers.get("authorization").is_none_or(|value| value != "Bearer secret") {
                return Err(StatusCode::UNAUTHORIZED);
            }
            let bytes = std::fs::read(folder.join(&name)).map_err(|_| StatusCode::NOT_FOUND)?;
            Ok(([("etag", format!("\"{name}\"")), ("x-repo-commit", COMMIT.to_owned())], bytes))
        };
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let entry = |entry: std::fs::DirEntry| json!({"type": "file", "oid": "", "size": 1, "path": entry.file_name().to_str()});
        let tree = Value::from_iter(model.path().read_dir().unwrap().flatten().map(entry)).to_string();
        let hub = axum::Router::new().route("/api/models/us/tiny/tree/main", axum::routing::get(tree)).route(
            "/us/tiny/resolve/{revision}/{*name}",
            axum::routing::get(move |path, headers| std::future::ready(resolve(path, headers))),
        );
        runtime.spawn(axum::serve(listener, hub).into_future());
        Self { endpoint, cache: tempfile::tempdir().unwrap(), requests, _runtime: runtime }
    }

    fn serve(&self, token: &str) -> Command {
        self.serve_model("us/tiny", token)
    }

    fn serve_model(&self, model: &str, token: &str) -> Command {
        let mut command = sconce(&["serve", model, "--port", "0"]);
        command
            .envs([("HF_ENDPOINT", self.endpoint.as_str()), ("HF_TOKEN", token)])
            .env("HF_HUB_CACHE", self.cache.path());
        command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        command
    }
}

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
