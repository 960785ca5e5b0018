//! `--all-models`, and what a request may and may not reach.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::stand_in::Hub;
use crate::process::{Server, tiny};
use crate::support::{COMPLETIONS, items};

fn request(model: &str) -> Value {
    json!({"model": model, "prompt": [1, 2, 3], "max_tokens": 4, "seed": 1})
}

fn listing(server: &Server) -> Value {
    items(&server.get("/v1/models").json()["data"])
        .map(|model| json!([model["id"], model["loaded"]]))
        .collect()
}

#[test]
fn cached_models_are_offered_as_they_appear_and_no_request_reaches_the_hub_or_a_path() {
    let model = tiny("llama-bias-sharded");
    let hub = Hub::new(&model);
    let unusable = hub.cache.path().join("models--us--other/snapshots/0123");
    std::fs::create_dir_all(&unusable).unwrap();
    std::fs::write(unusable.join("config.json"), r#"{"model_type": "whisper"}"#).unwrap();
    let server = Server::spawn(&mut hub.command(&["serve", "--all-models", "--port", "0"], "secret"));
    assert_eq!(listing(&server), json!([]));
    server.post(COMPLETIONS, &json!({"prompt": "a"})).refuses("model", "no default");
    for name in ["us/tiny", "us/other", model.path().to_str().unwrap()] {
        assert_eq!(server.post(COMPLETIONS, &request(name)).error(404)["code"], "model_not_found");
    }
    assert_eq!(hub.requests.load(SeqCst), 0);

    let named = Server::spawn(&mut hub.serve("secret"));
    let expected = named.generate(COMPLETIONS, &request("us/tiny")).choices;
    hub.requests.store(0, SeqCst);
    assert_eq!(listing(&server), json!([["us/tiny", false]]));
    for (name, advice) in [("Tiny:latest", "did you mean us/tiny?"), ("other", "it has us/tiny")] {
        let error = server.post(COMPLETIONS, &request(name)).error(404);
        assert!(error["message"].as_str().unwrap().ends_with(advice), "{error}");
    }
    assert_eq!(server.generate(COMPLETIONS, &request("us/tiny:latest")).choices, expected);
    assert_eq!((listing(&server), hub.requests.load(SeqCst)), (json!([["us/tiny", true]]), 0));

    // Without the flag, a cached model is not offered.
    let path = model.path().to_str().unwrap();
    let lone = Server::spawn(&mut hub.serve_model(path, "secret"));
    lone.post(COMPLETIONS, &request("us/tiny")).error(404);
}

#[test]
fn a_file_gives_each_model_its_own_quantization_and_context_and_the_flag_is_a_ceiling() {
    let model = tiny("llama-bias-sharded");
    let hub = Hub::new(&model);
    let entries = ["alias = 'plain'", "alias = 'small'\nquantize = 'q8'\nmax_model_len = 20"];
    let text = entries.map(|entry| format!("[[model]]\nsource = 'us/tiny'\n{entry}\n")).concat();
    let file = hub.cache.path().join("models.toml");
    std::fs::write(&file, format!("version = 1\n{text}")).unwrap();
    let arguments =
        ["serve", "--port", "0", "--max-model-len", "1000000", "--config", file.to_str().unwrap()];
    let server = Server::spawn(&mut hub.command(&arguments, "secret"));
    let describe = |server: &Server, name: &str| {
        let context = server.get(&format!("/v1/models/{name}")).json()["max_model_len"].take();
        (context, server.post(COMPLETIONS, &request(name)).json()["system_fingerprint"].take())
    };
    for (name, flags) in [("plain", &[][..]), ("small", &["--quantize", "q8", "--max-model-len", "20"])] {
        let lone = Server::spawn(hub.serve("secret").args(flags));
        assert_eq!(describe(&server, name), describe(&lone, "us/tiny"));
    }
}
