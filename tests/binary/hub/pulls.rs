//! Downloads that a request to `/api/pull` starts.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::stand_in::Hub;
use crate::process::{Server, tiny};
use crate::support::items;

const PULL: &str = "/api/pull";

fn pull(server: &Server, name: &str) -> Vec<Value> {
    server.post(PULL, &json!({"model": name})).text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_pull_tells_its_progress_and_the_model_is_then_offered() {
    let model = tiny("llama-bias-sharded");
    let hub = Hub::new(&model);
    let server = Server::spawn(&mut hub.command(&["serve", "--allow-pull", "--port", "0"], "secret"));
    assert_eq!(server.get("/api/tags").json()["models"], json!([]));

    let lines = pull(&server, "hf.co/us/tiny:latest");
    assert_eq!([&lines[0]["status"], &lines.last().unwrap()["status"]], ["pulling manifest", "success"]);
    let files = model.path().read_dir().unwrap().map(Result::unwrap);
    let mut size = 0;
    for file in files.filter(|file| file.file_name().to_string_lossy().ends_with(".safetensors")) {
        let (name, len) = (file.file_name().into_string().unwrap(), file.metadata().unwrap().len());
        let last = lines.iter().rfind(|line| line["digest"] == name).unwrap();
        assert_eq!([&last["completed"], &last["total"]], [len, len]);
        size += len;
    }
    let listed = server.get("/api/tags").json()["models"].take();
    let seen =
        Vec::from_iter(items(&listed).map(|it| json!([it["name"], it["size"], it["details"]["family"]])));
    assert_eq!(seen, [json!(["us/tiny:latest", size, "llama"])]);
    let body =
        json!({"model": "hf.co/us/tiny", "prompt": "AB", "raw": true, "stream": false, "max_tokens": 1});
    assert_eq!(server.post("/api/generate", &body).json()["eval_count"], 1);

    for name in ["us/tiny:Q2_K", "llama3.2:3b", model.path().to_str().unwrap()] {
        let lines = pull(&server, name);
        assert!(lines.last().unwrap()["error"].is_string(), "{lines:?}");
        assert_eq!(server.post(PULL, &json!({"model": name, "stream": false})).status, 404);
    }
}

#[test]
fn without_the_flag_the_hub_is_never_asked() {
    let hub = Hub::new(&tiny("llama-bias-sharded"));
    let server = Server::spawn(&mut hub.command(&["serve", "--all-models", "--port", "0"], "secret"));
    assert_eq!(server.post(PULL, &json!({"model": "us/tiny"})).status, 400);
    assert_eq!(hub.requests.load(SeqCst), 0);
}
