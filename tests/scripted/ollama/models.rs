//! Listing, describing, loading and unloading models.

use serde_json::{Value, json};

use super::{CHAT, GENERATE, TEMPLATE, ask, error, lines, refuses, setup};
use crate::model::{SPECIAL, WORDS, letters, says};
use crate::server::{Server, Setup};
use crate::several::site::Site;
use crate::support::{eventually, items, tokenizer_json, with};

const SHOW: &str = "/api/show";

fn names(server: &Server, path: &str) -> Value {
    items(&server.get(path).json()["models"]).map(|model| model["name"].clone()).collect()
}

/// In seconds from now, for the first model that is loaded.
fn time_left(server: &Server) -> i64 {
    let expiry = server.get("/api/ps").json()["models"][0]["expires_at"].take();
    chrono::DateTime::parse_from_rfc3339(expiry.as_str().unwrap()).unwrap().timestamp()
        - chrono::Utc::now().timestamp()
}

#[test]
fn every_name_is_listed_with_a_tag_and_answers_with_or_without_it() {
    let flags =
        ["--served-model-name", "мой", "--served-model-name", "b:3b", "--served-model-name", "c:latest"];
    let server = setup(says(&["a"])).flags(&flags).start();
    assert_eq!(names(&server, "/api/tags"), json!(["мой:latest", "b:3b", "c:latest"]));
    assert_eq!(names(&server, "/api/ps"), json!(["мой:latest"]));
    for name in ["мой", "мой:latest", "b:3b", "hf.co/b:3b", "c", "c:latest"] {
        assert_eq!(lines(&server.post(CHAT, &ask(json!({"model": name}))))[0]["model"], "мой");
    }
    error(&server.post(CHAT, &ask(json!({"model": "b"}))), 404);

    let mut entry = server.get("/api/tags").json()["models"][0].take();
    assert_eq!(entry["digest"].take().as_str().unwrap().len(), 64);
    let details = json!({
        "parent_model": "", "format": "safetensors", "family": "scripted", "families": ["scripted"],
        "parameter_size": "1K", "quantization_level": "F32", "context_length": 1024, "embedding_length": 8,
    });
    let expected = json!({
        "name": "мой:latest", "model": "мой:latest", "size": 4000, "digest": null, "details": details,
        "modified_at": "1970-01-01T00:00:00.000000Z",
    });
    assert_eq!(entry, expected);
}

#[test]
fn show_tells_what_a_model_can_do_whether_it_is_loaded_or_not() {
    let plain = || Setup::new(letters()).file("tokenizer.json", tokenizer_json(&WORDS, &SPECIAL, &[]));
    let thinking = "{{ messages[0].content }}<think></think>";
    for (setup, capabilities, template) in [
        (setup(letters()), json!(["completion", "tools", "insert"]), TEMPLATE),
        (plain().template(thinking), json!(["completion", "thinking"]), thinking),
        (plain().file("tokenizer_config.json", "{}"), json!(["completion"]), "{{ .Prompt }}"),
    ] {
        let server = setup.start();
        // The last answer is a remembered one.
        for is_loaded in [true, false, false] {
            if !is_loaded {
                server.post(GENERATE, &json!({"keep_alive": 0})).json();
                eventually(|| server.metric("sconce:model_memory_bytes") == 0.0);
            }
            let shown = server.post(SHOW, &json!({"model": "scripted:latest", "name": ""})).json();
            let (text, fills) =
                (shown["template"].as_str().unwrap(), items(&capabilities).any(|it| it == "insert"));
            assert_eq!(shown["capabilities"], capabilities);
            assert!(text.ends_with(template) && text.contains(".Suffix") == fills, "{text}");
            assert_eq!(names(&server, "/api/ps") != json!([]), is_loaded);
        }
    }
    error(&Server::start(letters()).post(SHOW, &json!({"name": "other"})), 404);
}

#[test]
fn a_request_with_no_input_loads_its_model_or_unloads_it() {
    let site = Site::start(&["a", "b", "c"]);
    assert_eq!(names(&site, "/api/ps"), json!(["a:latest", "b:latest"]));
    let unloaded = site.post(CHAT, &json!({"model": "c", "messages": [], "keep_alive": "0s"})).json();
    assert_eq!(unloaded["done_reason"], "unload");
    assert_eq!(unloaded["message"], json!({"role": "assistant", "content": ""}));
    assert_eq!(site.loads(), ["a", "b"]);

    assert_eq!(site.post(GENERATE, &json!({"model": "a", "keep_alive": 0})).json()["done_reason"], "unload");
    eventually(|| names(&site, "/api/ps") == json!(["b:latest"]));
    let response =
        site.post(GENERATE, &json!({"model": "c", "prompt": "", "stream": true, "options": {"num_ctx": 8}}));
    let loaded = response.json();
    assert_eq!(
        json!([loaded["model"], loaded["response"], loaded["done"], loaded["done_reason"]]),
        json!(["c", "", true, "load"])
    );
    assert_eq!(response.header("x-sconce-ignored"), Some("options"));
    assert_eq!(names(&site, "/api/ps"), json!(["b:latest", "c:latest"]));
    error(&site.post(GENERATE, &json!({"model": "d", "keep_alive": 0})), 404);
}

#[test]
fn keep_alive_sets_when_the_model_leaves_and_a_wait_for_it_is_reported() {
    let server = setup(says(&["a"])).start();
    let load_time = |keep_alive: Value| {
        let reply = server.post(CHAT, &ask(json!({"stream": false, "keep_alive": keep_alive}))).json();
        reply["load_duration"].as_u64().unwrap()
    };
    const YEAR: i64 = 365 * 24 * 3600;
    for (keep_alive, seconds) in [
        (json!("1h30m"), 4000..5401),
        (json!(3600.5), 2000..3602),
        (json!("-1s"), 100 * YEAR..i64::MAX),
        (json!(-1), 100 * YEAR..i64::MAX),
    ] {
        assert_eq!(load_time(keep_alive), 0);
        assert!(seconds.contains(&time_left(&server)), "{seconds:?}");
    }
    assert_eq!(load_time(json!(0)), 0);
    eventually(|| server.metric("sconce:model_memory_bytes") == 0.0);
    assert!(load_time(json!(null)) > 0);
    for body in [ask(json!({})), json!({})] {
        refuses(&server.post(CHAT, &with(&body, json!({"keep_alive": "soon"}))), "keep_alive");
    }
}

#[test]
fn a_pull_that_is_not_allowed_succeeds_only_for_a_model_that_is_there() {
    let server = Server::start(letters());
    assert_eq!(
        lines(&server.post("/api/pull", &json!({"model": "scripted:latest"}))),
        [json!({"status": "success"})]
    );
    let whole = server.post("/api/pull", &json!({"name": "scripted", "stream": false}));
    assert_eq!(whole.json(), json!({"status": "success"}));
    assert!(error(&server.post("/api/pull", &json!({"model": "us/other"})), 400).contains("--allow-pull"));
    refuses(&server.post("/api/pull", &json!({})), "model");
}

#[test]
fn the_routes_that_we_lack_say_what_to_do_instead() {
    let server = Server::start(letters());
    for (method, path, remedy) in [
        ("POST", "/api/create", "--config"),
        ("POST", "/api/blobs/sha256:0", "sconce serve"),
        ("POST", "/api/copy", "--served-model-name"),
        ("DELETE", "/api/delete", "sconce rm"),
        ("POST", "/api/push", "Hugging Face"),
    ] {
        assert!(error(&server.ask(method, path, &[]), 501).contains(remedy), "{path}");
    }
}

#[test]
fn only_the_version_needs_no_key() {
    let server = Setup::new(letters()).flags(&["--api-key", "k"]).start();
    assert_eq!(server.get("/api/version").json()["sconce"], env!("CARGO_PKG_VERSION"));
    for path in ["/api/tags", "/api/ps"] {
        error(&server.get(path), 401);
    }
    for path in [CHAT, GENERATE, SHOW, "/api/pull", "/api/embed", "/api/embeddings"] {
        error(&server.post(path, &json!({"keep_alive": 0})), 401);
    }
}
