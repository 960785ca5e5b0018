//! The playground's files and the API's description.

use sconce::internal::controls;
use serde_json::{Value, json};

use crate::model::letters;
use crate::server::{Server, Setup};
use crate::support::{CHAT, COMPLETIONS, user, with};

#[test]
fn every_file_of_the_playground_is_served_with_no_key_and_no_model() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/http/playground/page");
    for server in [Setup::new(letters()).flags(&["--api-key", "k"]).start(), Server::loading()] {
        for file in folder.read_dir().unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            let response =
                server.get(&if name == "index.html" { "/".into() } else { format!("/playground/{name}") });
            assert_eq!(response.text, std::fs::read_to_string(file.path()).unwrap(), "{name}");
            let extension = name.rsplit('.').next().unwrap().replace("js", "javascript");
            assert!(response.header("content-type").unwrap().contains(&extension));
            assert!(response.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
        }
        assert_eq!(server.get("/openapi.json").json()["info"]["version"], env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn every_described_route_exists_and_reads_every_described_field() {
    let server = Server::start(letters());
    let document = server.get("/openapi.json").json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let Some(request) =
            operations["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].as_str()
        else {
            assert_eq!(server.get(&path.replace("{model}", "scripted")).status, 200, "{path}");
            continue;
        };
        let fields = document.pointer(&request[1..]).unwrap()["properties"].as_object().unwrap();
        let has = |name: &&str| fields.contains_key(*name);
        let base = match ["state", "query", "input", "tokens", "messages"].into_iter().find(has) {
            Some("state") => json!({"state": "hi", "questions": {"q": {"type": "noul"}}}),
            Some("query") => json!({"query": "hi", "documents": ["hi"]}),
            Some("input") => json!({"input": "hi"}),
            Some("tokens") => json!({"tokens": [1]}),
            Some(_) => user("hi"),
            None if path == "/api/pull" => json!({"model": "scripted"}),
            None => json!({"prompt": "hi"}),
        };
        for (name, schema) in fields {
            assert!(schema["description"].is_string(), "{name} has no description");
            let takes_numbers = schema["type"][0] == "number" || schema["type"][1] == "number";
            let wrong = if takes_numbers { json!("a") } else { json!(0.5) };
            let body = with(&with(&base, json!({"max_tokens": 1})), json!({name: wrong}));
            let response = server.post(path, &body);
            if path.starts_with("/v1/messages") || path.starts_with("/api/") {
                let key = if path.starts_with("/api/") { "error" } else { "message" };
                let named = format!("\"{key}\":\"`{name}`");
                assert!(
                    response.status == 400 && response.text.contains(&named),
                    "{name}: {}",
                    response.text
                );
            } else {
                assert_eq!(response.error(400)["param"], **name, "{path}");
            }
        }
    }
    let chat = document["components"]["schemas"]["ChatRequest"]["properties"].as_object().unwrap();
    let aliases = ["max_new_tokens", "min_new_tokens"];
    assert!(controls().keys().map(String::as_str).chain(aliases).all(|name| chat.contains_key(name)));
}

#[test]
fn replies_keep_the_order_of_their_fields_and_each_is_described() {
    let server = Server::start(letters());
    let document = server.get("/openapi.json").json();
    for rest in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
    let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ");
    let envelope =
        "id object created model choices usage service_tier system_fingerprint seed kv_transfer_params";
    let (ending, prompt) = ("finish_reason stop_reason token_ids", "prompt_token_ids prompt_logprobs");
    let limit = json!({"max_tokens": 1});
    let completion = server.post(COMPLETIONS, &with(&limit, json!({"prompt": "a"}))).json();
    let chat = server.post(CHAT, &with(&limit, user("a"))).json();
    let response = server.post("/v1/responses", &with(&limit, json!({"input": "a"}))).json();
    for (reply, schema, expected) in [
        (&completion, "CompletionReply", envelope),
        (&completion["choices"][0], "CompletionChoice", &format!("index text logprobs {ending} {prompt}")),
        (&chat, "ChatReply", &format!("{envelope} {prompt}")),
        (&chat["choices"][0], "ChatChoice", &format!("index message logprobs {ending}")),
        (&chat["choices"][0]["message"], "ChatMessage", "role content refusal"),
        (&response["output"][0], "ResponseItem", "id type role content status"),
    ] {
        assert_eq!(keys(reply), expected);
        let schema = document["components"]["schemas"][schema].to_string();
        assert!(expected.split(' ').all(|key| schema.contains(&format!("\"{key}\":"))), "{schema}");
    }
}
