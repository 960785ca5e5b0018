//! The playground's files and the API's description.

use sconce::internal::{GenerationFields, SamplingFields, field_names};
use serde_json::json;

use crate::model::letters;
use crate::server::{Server, Setup};
use crate::support::{user, with};

#[test]
fn every_file_of_the_playground_is_served_with_no_key_and_no_model() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/api/playground/page");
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
        let base = match ["input", "tokens", "messages"].into_iter().find(has) {
            Some("input") => json!({"input": "hi"}),
            Some("tokens") => json!({"tokens": [1]}),
            Some(_) => user("hi"),
            None => json!({"prompt": "hi"}),
        };
        for (name, schema) in fields {
            assert!(schema["description"].is_string(), "{name} has no description");
            let wrong = if schema["type"][0] == "number" { json!("a") } else { json!(0.5) };
            let body = with(&with(&base, json!({"max_tokens": 1})), json!({name: wrong}));
            let error = server.post(path, &body).error(400);
            assert_eq!(error["param"], **name, "{path}");
        }
    }
    let chat = document["components"]["schemas"]["ChatRequest"]["properties"].as_object().unwrap();
    let controls = [field_names::<SamplingFields>(), field_names::<GenerationFields>()].concat();
    assert!(controls.into_iter().all(|name| chat.contains_key(name)));
}
