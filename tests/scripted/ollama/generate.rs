//! `/api/generate`.

use base64::Engine;
use serde_json::{Value, json};

use super::{GENERATE, refuses, reply, setup, watched};
use crate::model::{letters, says};
use crate::server::Setup;
use crate::support::{image_file, with};

fn ask(fields: Value) -> Value {
    with(&json!({"prompt": "Привет", "options": {"temperature": 0, "num_predict": 1}}), fields)
}

#[test]
fn the_prompt_goes_in_the_template_unless_it_is_raw_or_has_a_suffix() {
    let (script, prompt) = watched(letters());
    let server = setup(script).start();
    let unset =
        json!({"suffix": "", "system": "", "template": "", "context": [], "images": [], "raw": false});
    for (fields, expected) in [
        (unset, "[user: Привет]"),
        (json!({"system": "短く", "think": true}), "THINK[system: 短く][user: Привет]"),
        (json!({"raw": true}), "Привет"),
        (json!({"template": "{{.Prompt}}"}), "Привет"),
        (json!({"suffix": "мир"}), "<|fim_prefix|>Привет<|fim_suffix|>мир<|fim_middle|>"),
        (
            json!({"prompt": "", "suffix": "мир", "raw": true}),
            "<|fim_prefix|><|fim_suffix|>мир<|fim_middle|>",
        ),
    ] {
        assert_eq!(server.post(GENERATE, &ask(fields.clone())).header("x-sconce-ignored"), None);
        assert_eq!(reply(&server, GENERATE, &ask(fields))["text"], "a");
        assert_eq!(prompt(), expected);
    }
    assert_eq!(
        server.post(GENERATE, &ask(json!({"raw": true, "think": true}))).header("x-sconce-ignored"),
        Some("think")
    );
}

#[test]
fn a_model_with_no_template_continues_the_prompt() {
    let (script, prompt) = watched(letters());
    let server = Setup::new(script).file("tokenizer_config.json", "{}").adding_bos().start();
    assert_eq!(reply(&server, GENERATE, &ask(json!({})))["text"], "a");
    assert_eq!(prompt(), "<bos>Привет");
    reply(&server, GENERATE, &ask(json!({"raw": true, "add_special_tokens": false})));
    assert_eq!(prompt(), "Привет");
    refuses(&server.post(GENERATE, &ask(json!({"system": "a"}))), "prompt");
    refuses(&server.post(super::CHAT, &super::ask(json!({}))), "messages");
}

#[test]
fn thinking_is_set_apart_unless_the_prompt_is_raw() {
    let server = setup(says(&["<think>", "ум", "</think>", "да"])).start();
    let said = |body| {
        let reply = reply(&server, GENERATE, &with(&json!({"temperature": 0}), body));
        json!([reply["thinking"], reply["text"]])
    };
    assert_eq!(said(json!({"prompt": "a"})), json!(["ум", "да"]));
    assert_eq!(said(json!({"prompt": "<|bot|>", "raw": true})), json!(["", "<think>ум</think>да"]));
}

#[test]
fn images_are_read_and_a_broken_one_is_named() {
    let template = "{% for m in messages %}{% for part in m.content %}{{ part.text or '<bos>' }}{% endfor %}{% endfor %}";
    let server = Setup::new(letters()).seeing().template(template).start();
    let image = base64::prelude::BASE64_STANDARD.encode(image_file("house.png"));
    let tokens =
        |images| reply(&server, GENERATE, &ask(json!({"images": images})))["tokens"][0].as_u64().unwrap();
    assert_eq!(tokens(json!([image, image])) - tokens(json!([])), 2 * crate::model::TILE_ROWS as u64);
    refuses(&server.post(GENERATE, &ask(json!({"system": "a", "images": [image, "?"]}))), "images[1]");
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let server = setup(letters()).start();
    for (path, fields) in [
        ("context", json!({"context": [1]})),
        ("template", json!({"template": "[INST] {{ .Prompt }}"})),
        ("system", json!({"system": "a", "raw": true})),
        ("images", json!({"images": ["YQ=="], "suffix": "a"})),
    ] {
        refuses(&server.post(GENERATE, &ask(fields)), path);
    }
}
