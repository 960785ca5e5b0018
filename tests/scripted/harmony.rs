//! What gpt-oss's replies have that others lack: headers, preambles and several messages.

use std::sync::Arc;

use serde_json::json;

use crate::families::{HARMONY, assert_calls, each_of, tools};
use crate::model::{EOS, SPECIAL, UNLIKELY, WORDS, wants};
use crate::server::Setup;
use crate::support::{CHAT, user, with};

/// A reply of these messages, each a channel and its text.
fn reply(messages: &[(&str, &str)]) -> String {
    let messages = messages.iter().map(|(channel, text)| format!("<|channel|>{channel}<|message|>{text}"));
    Vec::from_iter(messages).join("<|end|><|start|>assistant")
}

#[test]
fn a_call_may_name_its_tool_in_either_place() {
    each_of([&HARMONY], |_, actor| {
        for header in [
            " to=functions.weather<|channel|>commentary json",
            " to=functions.weather<|channel|>commentary <|constrain|>json",
            "<|channel|>commentary to=functions.weather",
            "<|channel|>commentary to=functions.weather<|constrain|>json",
            "<|channel|>analysis to=functions.weather code",
        ] {
            let call = format!(r#"{header}<|message|>{{"city": "Oslo"}}<|call|>"#);
            for text in [HARMONY.reasoned("é", &call), call] {
                assert_calls(&actor.chat(&text, tools(json!({}))), "", &["Oslo"]);
            }
        }
    });
}

#[test]
fn a_preamble_is_content_and_any_message_may_come_again() {
    each_of([&HARMONY], |_, actor| {
        let start = [("analysis", "é"), ("analysis", "ø"), ("commentary", "Voilà.")];
        let call = ("commentary to=functions.weather", r#"{"city": "Oslo"}"#);
        let choice = actor.chat(&reply(&[&start[..], &[call]].concat()), tools(json!({})));
        assert_eq!(choice.reasoning, "éø");
        assert_calls(&choice, "Voilà.", &["Oslo"]);
        assert_calls(&actor.chat(&reply(&[("final", "Hm."), call]), tools(json!({}))), "Hm.", &["Oslo"]);
        for fields in [json!({}), tools(json!({}))] {
            let text = reply(&[&start[..], &[("commentary to=assistant<|channel|>final", "Snø.")]].concat());
            assert_calls(&actor.chat(&text, fields), "Voilà.\n\nSnø.", &[]);
        }
        let object = reply(&[("analysis", "é"), ("final <|constrain|>json", r#"{"a": 1}"#)]);
        let format = json!({"response_format": {"type": "json_object"}});
        assert_calls(&actor.chat(&object, format), r#"{"a": 1}"#, &[]);
    });
}

#[test]
fn return_and_call_end_a_reply_and_end_does_not_whoever_lists_it() {
    let end = 256 + WORDS.len() + SPECIAL.len() + 4;
    let serve = |text: &str| {
        let tokenizer = HARMONY.tokenizer(true);
        Setup::new(wants(&tokenizer, text))
            .file("tokenizer.json", tokenizer)
            .file("generation_config.json", json!({"eos_token_id": [end]}))
            .flags(&["--tool-call-parser", "openai"])
            .start()
    };
    let server = serve(&reply(&[("analysis", "é"), ("final", "Snø.<|return|>more")]));
    for fields in [json!({}), tools(json!({}))] {
        let fields = with(&fields, json!({"stop": "<|end|>", "stop_token_ids": [end]}));
        assert_calls(&server.chat(fields.clone()), "Snø.", &[]);
        let response = server.post(CHAT, &with(&user("hi"), fields));
        assert_eq!(response.header("x-sconce-ignored"), Some("stop_token_ids, stop"));
    }
    let unasked = serve(&reply(&[("commentary to=python", "1 + 1<|call|>more")])).chat(json!({}));
    assert_eq!((unasked.reasoning.as_str(), unasked.text.as_str()), ("1 + 1", ""));
    assert_calls(&serve("No header.").chat(json!({})), "No header.", &[]);
    let raw = serve("<|channel|>final<|message|>Snø.").complete(json!({"skip_special_tokens": false}));
    assert_eq!(raw.text, "<|channel|>final<|message|>Snø.");
}

#[test]
fn a_model_that_would_end_inside_a_thought_or_a_preamble_goes_on_to_its_answer() {
    let (tokenizer, end) = (HARMONY.tokenizer(true), 256 + WORDS.len() + SPECIAL.len() + 4);
    let script = wants(&tokenizer, &reply(&[("analysis", "é"), ("commentary", "Hm."), ("final", "Snø.")]));
    let ends_early = Arc::new(move |history: &[_]| {
        let mut logits = script(history);
        logits[EOS as usize] = logits[EOS as usize].max(std::mem::replace(&mut logits[end], UNLIKELY));
        logits
    });
    let setup = Setup::new(ends_early).file("tokenizer.json", tokenizer);
    let choice = setup.flags(&["--tool-call-parser", "openai"]).start().chat(tools(json!({})));
    assert_eq!(choice.reasoning, "é");
    assert_calls(&choice, "Hm.\n\nSnø.", &[]);
}

#[test]
fn a_spent_budget_allows_no_second_thought() {
    each_of([&HARMONY], |_, actor| {
        let fields = tools(
            json!({"logits_processors": ["thinking_budget"], "vllm_xargs": {"budget": 2}, "max_tokens": 200}),
        );
        let choice = actor.chat(
            &reply(&[("analysis", "mm"), ("analysis", "again")]),
            with(&fields, json!({"return_token_ids": true})),
        );
        let text =
            actor.server.post("/detokenize", &json!({"tokens": choice.token_ids})).json()["prompt"].take();
        assert_eq!(text.as_str().unwrap().matches("<|channel|>analysis<|message|>").count(), 1, "{text}");
    });
}

#[test]
fn an_effort_is_the_nearest_level() {
    for actor in HARMONY.actors(true) {
        for (effort, level) in [("none", "low"), ("minimal", "low"), ("medium", "medium"), ("xhigh", "high")]
        {
            let prompt = actor.server.render(&with(&user("hi"), json!({"reasoning_effort": effort}))).0;
            assert!(prompt.contains(&format!("Reasoning: {level}")), "{prompt}");
        }
    }
}

#[test]
fn a_continued_answer_needs_no_header() {
    each_of([&HARMONY], |_, actor| {
        let messages = json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "It is"}]);
        let continued = |more| with(&json!({"messages": messages, "continue_final_message": true}), more);
        for fields in [json!({}), tools(json!({})), json!({"guided_regex": " [a-zø]+"})] {
            assert_calls(&actor.chat(" snø", continued(fields)), " snø", &[]);
        }
        let text = format!("<|end|><|start|>assistant{}", HARMONY.spell(&["Oslo"]));
        assert_calls(&actor.chat(&text, continued(tools(json!({"tool_choice": "required"})))), "", &["Oslo"]);
    });
}
