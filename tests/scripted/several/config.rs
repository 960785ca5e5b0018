//! The file of settings for each model.

use serde_json::json;

use super::site::Site;
use crate::support::{COMPLETIONS, eventually, items, user, with};

const FILE: &str = r#"version = 1

[[model]]
source = "ab"
alias = ["быстрая", "quick"]
chat_template = "own.jinja"
chat_template_kwargs = { greeting = "привет" }
sampling = { temperature = 0 }

[[model]]
source = "cd"
chat_template = """
{{ messages[0].content }}
!"""
keep_alive = "10ms"
"#;

fn start(text: impl AsRef<[u8]>, arguments: &[&str]) -> anyhow::Result<(Site, tempfile::TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("own.jinja"), "{{ greeting }}, {{ messages[0].content }}").unwrap();
    let path = folder.path().join("models.toml");
    std::fs::write(&path, text).unwrap();
    Ok((Site::try_start(&[arguments, &["--config", path.to_str().unwrap()]].concat())?, folder))
}

fn names(site: &Site) -> serde_json::Value {
    items(&site.get("/v1/models").json()["data"]).map(|model| model["id"].clone()).collect()
}

#[test]
fn each_model_gets_its_own_settings_however_the_file_was_saved() {
    for text in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n").trim_end())] {
        let (site, _folder) = start(text, &[]).unwrap();
        assert_eq!(names(&site), json!(["быстрая", "quick", "cd"]));
        for (model, prompt) in [("quick", "привет, 世界"), ("cd", "世界\n!")] {
            let tokens =
                site.post("/tokenize", &with(&user("世界"), json!({"model": model}))).json()["tokens"].take();
            assert_eq!(tokens, json!(prompt.as_bytes()));
        }
        let text = |model, fields| {
            site.generate(COMPLETIONS, &with(&Site::request(model), fields)).choices.remove(0).text
        };
        assert_eq!(text("quick", json!({})), text("quick", json!({"temperature": 0})));
        assert_ne!(text("quick", json!({})), text("quick", json!({"temperature": 5})));
        assert_eq!(text("cd", json!({})), text("cd", json!({"temperature": 1})));
        eventually(|| site.loaded() == ["быстрая", "quick"]);
    }
}

#[test]
fn the_command_line_names_the_first_models_and_the_file_still_gives_their_settings() {
    let (site, _folder) = start(FILE, &["ef", "ab"]).unwrap();
    assert_eq!(names(&site), json!(["ef", "быстрая", "quick", "cd"]));
}

#[test]
fn a_mistake_in_the_file_is_named() {
    let entry = |line: &str| format!("version = 1\n[[model]]\nsource = \"ab\"\n{line}\n");
    for (text, words) in [
        (String::new(), "its first line must be `version = 1`"),
        ("version = 2\nnew = true".to_owned(), "it has version 2, and this Sconce reads version 1"),
        (
            "version = 1\n[[models]]".to_owned(),
            "line 2: unknown field `models`, expected `version` or `model`",
        ),
        ("version = 1\n[[model]]\nalias = \"x\"".to_owned(), "line 2: missing field `source`"),
        (entry("context = 9"), "line 4: unknown field `context`, expected one of `source`, `alias`"),
        (entry("[model.sampling]\ntemp = 1"), "line 5: unknown field `temp`"),
        (entry("alias = “x”"), "line 4: "),
        (entry("alias = 7"), "line 4: expected a name or a list of names"),
        (entry("alias = \"\""), "the settings of ab are wrong: `alias`: must not be empty"),
        (entry("max_model_len = 0"), "line 4: invalid value"),
        (entry("quantize = \"q5\""), "`quantize`: expected q8, q4 or none"),
        (entry("kv_cache_size = \"7\""), "`kv_cache_size`: expected a size with its unit"),
        (entry("keep_alive = \"soon\""), "`keep_alive`: expected a time"),
        (entry("tool_call_parser = \"x\""), "`tool_call_parser`: expected one of"),
        (entry("chat_template_kwargs.messages = 1"), "`messages` comes from each request"),
        (entry("sampling.top_p = 2"), "`top_p`: must be from 0 to 1"),
    ] {
        let error = format!("{:#}", start(&text, &[]).err().unwrap());
        assert!(error.contains(words), "{text}: {error}");
    }
    let utf16 = Vec::from_iter("\u{feff}version = 1".encode_utf16().flat_map(u16::to_le_bytes));
    assert!(start(utf16, &[]).err().unwrap().to_string().ends_with("as UTF-8 text"));
}

#[test]
fn a_system_prompt_stands_in_where_a_conversation_has_none() {
    let file = r#"version = 1
[[model]]
source = "ab"
system = "Кратко."
chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }}{% endfor %}"
"#;
    let (site, _folder) = start(file, &[]).unwrap();
    assert_eq!(site.render(&user("世界")).0, "system:Кратко.user:世界");
    let own = json!({"messages": [{"role": "system", "content": ""}, {"role": "user", "content": "世界"}]});
    assert_eq!(site.render(&own).0, "system:user:世界");
}
