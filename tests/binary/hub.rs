//! Downloads, from a hub of our own on the loopback address.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};

use crate::process::{Server, fails, sconce, tiny};
use crate::support::user;

const COMMIT: &str = "0123456789012345678901234567890123456789";

#[test]
fn a_private_sharded_model_is_downloaded_once_and_topped_up_if_files_are_missing() {
    let (model, cache) = (tiny("llama-bias-sharded"), tempfile::tempdir().unwrap());
    std::fs::write(model.path().join("chat_template.jinja"), "{{ messages[0].content }}").unwrap();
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
    let hub = axum::Router::new().route(
        "/us/tiny/resolve/{revision}/{*name}",
        axum::routing::get(move |path, headers| std::future::ready(resolve(path, headers))),
    );
    runtime.spawn(axum::serve(listener, hub).into_future());

    let serve = |token| {
        let mut command = sconce(&["serve", "us/tiny", "--port", "0"]);
        command
            .envs([("HF_ENDPOINT", endpoint.as_str()), ("HF_TOKEN", token)])
            .env("HF_HUB_CACHE", cache.path());
        command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        command
    };
    let requests_to_start = || {
        requests.store(0, SeqCst);
        assert_eq!(Server::spawn(&mut serve("secret")).post("/tokenize", &user("AB")).json()["count"], 2);
        requests.load(SeqCst)
    };
    fails(&mut serve("wrong"), &["us/tiny", "HF_TOKEN"]);
    assert!(requests_to_start() > 0);
    assert_eq!(requests_to_start(), 0);
    std::fs::remove_file(
        cache.path().join("models--us--tiny/snapshots").join(COMMIT).join("chat_template.jinja"),
    )
    .unwrap();
    assert_eq!(requests_to_start(), 1);
}
