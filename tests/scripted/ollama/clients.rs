//! The requests of real programs, in the order that each sends them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{CALL, CHAT, GENERATE, joined, lines, setup, watched};
use crate::model::{id, says, tokenizer, wants, wants_from};
use crate::support::{self, items, user, with};

/// It sends a tool's result with neither an id nor a name.
#[test]
fn home_assistant_lists_the_models_runs_a_tool_loop_and_asks_for_data() {
    let (calling, answering) = (says(&[CALL]), wants(&tokenizer(), "{\"свет\": true}"));
    let (script, prompt) =
        watched(Arc::new(
            move |history| {
                if history.contains(&id("!")) { answering(history) } else { calling(history) }
            },
        ));
    let server = setup(script).start();
    let model = server.get("/api/tags").json()["models"][0]["model"].take();
    let parameters = json!({"type": "object", "required": [], "properties": {
        "a": {"type": "string"}, "domain": {"type": "array", "items": {"type": "string", "enum": ["light"]}}}});
    let tools = json!([{"type": "function", "function": {"name": "f", "description": "Turns on", "parameters": parameters}}]);
    let mut messages =
        vec![json!({"role": "system", "content": "Дом"}), json!({"role": "user", "content": "Свет"})];
    let send = |messages: &[Value], more| {
        let body = json!({
            "model": model, "stream": true, "options": {"num_ctx": 8192}, "keep_alive": "-1s", "think": false,
            "messages": messages, "tools": tools, "temperature": 0,
        });
        let response = server.post(CHAT, &with(&body, more));
        assert_eq!(response.header("x-sconce-ignored"), Some("options.num_ctx"));
        joined(&lines(&response))
    };
    let call = send(&messages, json!({}))["calls"][0].take();
    assert_eq!([&call["name"], &call["arguments"]], [&json!("f"), &json!({"a": "雨"})]);
    let function = json!({"name": call["name"], "arguments": call["arguments"]});
    messages.push(json!({"role": "assistant", "tool_calls": [{"function": function}]}));
    messages.push(json!({"role": "tool", "content": "done!"}));
    let format = json!({"type": "object", "properties": {"свет": {"type": "boolean"}}, "required": ["свет"]});
    for more in [json!({}), json!({"format": format})] {
        assert_eq!(send(&messages, more)["text"], "{\"свет\": true}");
        assert_eq!(
            prompt(),
            r#"(f)[system: Дом][user: Свет][assistant: call_1=f{"a": "雨"}][tool call_1: done!]"#
        );
    }
}

#[test]
fn copilot_checks_the_version_reads_each_model_and_then_uses_chat_completions() {
    let server = setup(says(&["да"])).start();
    let version = server.get("/api/version").json()["version"].take();
    let numbers =
        Vec::from_iter(version.as_str().unwrap().split('.').map(|part| part.parse::<u32>().unwrap()));
    assert!(numbers >= vec![0, 6, 4]);
    let model = server.get("/api/tags").json()["models"][0]["model"].take();
    let shown = server.post("/api/show", &json!({"model": model})).json();
    let info = &shown["model_info"];
    let context = &info[format!("{}.context_length", info["general.architecture"].as_str().unwrap())];
    assert_eq!(context, &server.get("/v1/models").json()["data"][0]["max_model_len"]);
    assert!(info["general.basename"] == "scripted" && items(&shown["capabilities"]).any(|it| it == "tools"));
    let body =
        with(&user("hi"), json!({"model": model, "stream": true, "temperature": 0.1, "top_p": 1, "n": 1}));
    assert_eq!(server.generate(support::CHAT, &body).choices[0].text, "да");
}

#[test]
fn continue_finds_that_the_model_fills_gaps_and_then_completes_code_and_chats() {
    let after_prompt = |history: &[u32]| {
        history.iter().rposition(|token| [id("<|fim_middle|>"), id("<|bot|>")].contains(token)).unwrap() + 1
    };
    let (script, prompt) =
        watched(wants_from(&tokenizer(), "да\n\nнет", move |all| &all[after_prompt(all)..]));
    let server = setup(script).start();
    let shown = server.post("/api/show", &json!({"name": "scripted"})).json();
    assert!(shown["template"].as_str().unwrap().contains(".Suffix"));
    assert_eq!(shown["parameters"], "num_ctx 1024");

    let options =
        json!({"temperature": 0.01, "num_predict": 4096, "stop": ["\n\n", "<|endoftext|>"], "num_ctx": 1024});
    let shared = json!({"model": "scripted", "options": options, "keep_alive": 1800});
    for (path, body, start) in [
        (
            GENERATE,
            json!({"prompt": "x = ", "suffix": "\ny"}),
            "<|fim_prefix|>x = <|fim_suffix|>\ny<|fim_middle|>",
        ),
        (
            GENERATE,
            json!({"prompt": "<|fim_prefix|>x<|fim_middle|>", "raw": true}),
            "<|fim_prefix|>x<|fim_middle|>",
        ),
        (CHAT, user("x"), "[user: x]"),
    ] {
        assert_eq!(joined(&lines(&server.post(path, &with(&shared, body))))["text"], "да");
        assert!(prompt().starts_with(start), "{}", prompt());
    }
}
