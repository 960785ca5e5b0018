//! Each control after reasoning, in the families that have a form of their own for it.

use serde_json::{Value, json};

use crate::families::{Actor, CITIES, FAMILIES, Family, GEMMA_4, HARMONY, assert_calls, each_of, tools};
use crate::support::{CHAT, Choice, items, user, with};

const THOUGHT: &str = "déjà < {雨";

fn in_every_family(check: impl Fn(&Family, &Actor)) {
    each_of(FAMILIES.iter().filter(|family| family.thought.is_some()), check);
}

fn thinking(more: Value) -> Value {
    with(&json!({"chat_template_kwargs": {"enable_thinking": true}}), more)
}

fn parts(choice: &Choice) -> (&str, &str) {
    (&choice.reasoning, &choice.text)
}

fn budget(tokens: usize) -> Value {
    thinking(
        json!({"logits_processors": ["thinking_budget"], "vllm_xargs": {"budget": tokens}, "max_tokens": 200}),
    )
}

#[test]
fn reasoning_is_split_from_the_answer_with_tools_and_without() {
    in_every_family(|family, actor| {
        let text = family.reasoned(THOUGHT, &family.answer("Snø to=functions.x <"));
        let shown = json!({"skip_special_tokens": false});
        for fields in [json!({}), shown, tools(json!({})), tools(json!({"tool_choice": "none"}))] {
            let choice = actor.chat(&text, thinking(fields));
            assert_eq!(choice.reasoning, THOUGHT);
            assert_calls(&choice, "Snø to=functions.x <", &[]);
        }
    });
}

#[test]
fn calls_follow_reasoning_under_every_choice() {
    let named = json!({"type": "function", "function": {"name": "weather"}});
    in_every_family(|family, actor| {
        let text = family.reasoned(THOUGHT, &family.spell(&CITIES));
        for (choice, count) in [(json!("auto"), 3), (json!("required"), 3), (named.clone(), 1)] {
            let choice = actor.chat(&text, thinking(tools(json!({"tool_choice": choice}))));
            assert_eq!(choice.reasoning, THOUGHT);
            assert_calls(&choice, "", family.fitting(&CITIES[..count]));
        }
        let forbidden = actor.chat(&text, thinking(tools(json!({"tool_choice": "none"}))));
        assert!(forbidden.calls.is_empty() && !forbidden.text.contains("weather"), "{}", forbidden.text);
        assert_eq!((forbidden.reasoning.as_str(), forbidden.finish_reason.as_str()), (THOUGHT, "stop"));
        let unwilling = family.reasoned(THOUGHT, &family.answer("No."));
        assert_calls(
            &actor.chat(&unwilling, thinking(tools(json!({"tool_choice": "required"})))),
            "",
            &["Köln"],
        );
    });
}

#[test]
fn a_model_that_would_end_inside_its_reasoning_closes_it() {
    for family in FAMILIES.iter().filter(|family| family.has_closer_token()) {
        let [opener, _] = family.thought.unwrap();
        for actor in family.actors(true) {
            let reply = |fields| actor.chat(&format!("{opener}{THOUGHT}"), thinking(fields));
            // Where messages have headers, another must follow, which `harmony.rs` tests.
            if family.header.is_empty() {
                let free = reply(tools(json!({})));
                assert_eq!(
                    (parts(&free), free.finish_reason.as_str()),
                    ((THOUGHT, ""), "stop"),
                    "{}",
                    family.parser
                );
            }
            let constrained = reply(json!({"structured_outputs": {"choice": ["雨"]}}));
            assert_eq!(parts(&constrained), (THOUGHT, "雨"), "{}", family.parser);
        }
    }
}

#[test]
fn a_constraint_holds_for_the_answer_alone() {
    let format = json!({"response_format": {"type": "json_object"}});
    in_every_family(|family, actor| {
        let reply = |text: &str, fields| actor.chat(&family.reasoned(THOUGHT, text), thinking(fields));
        let object = format!(r#"{{"a": {}}}"#, json!(family.thought.unwrap().concat()));
        for fields in [format.clone(), tools(format.clone())] {
            assert_eq!(parts(&reply(&family.answer(&object), fields)), (THOUGHT, object.as_str()));
        }
        assert_calls(&reply(&family.spell(&["Oslo"]), tools(format.clone())), "", &["Oslo"]);
        for fields in [json!({"guided_choice": ["nei", "sí"]}), json!({"guided_regex": "s[íi]"})] {
            assert_eq!(parts(&reply(&family.answer("sí, claro"), fields)), (THOUGHT, "sí"));
        }
    });
}

#[test]
fn endless_reasoning_is_closed_in_time_for_an_answer_or_a_call() {
    in_every_family(|family, actor| {
        let endless = family.reasoned(&"m".repeat(300), "");
        let choice = actor.chat(&endless, budget(3));
        assert_eq!((choice.reasoning.as_str(), choice.finish_reason.as_str()), ("mmm", "stop"));
        // This is what it wants once it has been cut off.
        let cut = family.reasoned("mmm", &family.spell(&["Oslo"]));
        assert_calls(&actor.chat(&cut, with(&budget(3), tools(json!({})))), "", &["Oslo"]);

        let in_time = thinking(json!({"finish_in_budget": true, "max_tokens": 200}));
        let choice = actor.chat(&endless, with(&in_time, json!({"guided_choice": ["sí"]})));
        assert!(choice.reasoning.starts_with("mmm") && choice.text == "sí", "{:?}", parts(&choice));
        let choice = actor.chat(&endless, with(&in_time, tools(json!({"tool_choice": "required"}))));
        assert_eq!((choice.calls.len(), choice.finish_reason.as_str()), (1, "tool_calls"));
    });
}

#[test]
fn a_cut_anywhere_leaks_no_marker() {
    // The start of a marker that is spelled out could as well be text.
    for family in FAMILIES.iter().filter(|family| family.has_closer_token()) {
        for actor in family.actors(true) {
            let text = family.reasoned("é", &family.answer("雨"));
            for fields in [json!({}), tools(json!({}))].map(thinking) {
                actor.learn(&text, &fields);
                for max_tokens in 1..40 {
                    let choice = actor.server.chat(with(&fields, json!({"max_tokens": max_tokens})));
                    let (reasoning, answer) = parts(&choice);
                    let is_start = |part: &str, whole| ["", "\u{FFFD}", whole].contains(&part);
                    assert!(is_start(reasoning, "é") && is_start(answer, "雨"), "{reasoning:?} {answer:?}");
                }
            }
        }
    }
}

#[test]
fn a_stop_string_ends_the_words_and_never_a_header() {
    for family in [GEMMA_4, HARMONY] {
        for actor in family.actors(true) {
            let text = family.reasoned("é", &family.answer("Snø. Sol."));
            for stop in ["final", "assistant", "thought", "\n", "|", "<|end|>", "<channel|>"] {
                for fields in [json!({}), tools(json!({}))] {
                    let choice = actor.chat(&text, thinking(with(&fields, json!({"stop": [stop, " Sol"]}))));
                    assert_eq!(parts(&choice), ("é", "Snø."), "{stop:?}");
                }
            }
        }
    }
}

#[test]
fn responses_have_the_same_items_and_give_their_reasoning_back() {
    in_every_family(|family, actor| {
        let function = with(&tools(json!({}))["tools"][0]["function"], json!({"type": "function"}));
        let body = thinking(json!({"input": "hi", "tools": [function], "temperature": 0}));
        let text = family.reasoned(THOUGHT, &family.spell(&["Köln"]));
        actor.learn(&text, &thinking(tools(json!({}))));
        let output = actor.server.post("/v1/responses", &body).json()["output"].take();
        assert_eq!(Vec::from_iter(items(&output).map(|item| &item["type"])), ["reasoning", "function_call"]);
        assert_eq!(
            [&output[0]["content"][0]["text"], &output[1]["arguments"]],
            [THOUGHT, r#"{"city": "Köln"}"#]
        );
        let streamed = actor.server.post("/v1/responses", &with(&body, json!({"stream": true}))).text;
        let events = streamed.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
        let deltas = String::from_iter(events.filter_map(|event| Some(event["delta"].as_str()?.to_owned())));
        assert_eq!(deltas, format!(r#"{THOUGHT}{{"city": "Köln"}}"#));

        // The model is cued by the length of the same conversation as a chat.
        let text = family.reasoned("so", &family.answer("Snø."));
        actor.learn(&text, &tool_loop(THOUGHT, ""));
        let result = json!({"type": "function_call_output", "call_id": output[1]["call_id"], "output": "−4"});
        let input = json!([{"role": "user", "content": "hi"}, output[0], output[1], result]);
        let output =
            actor.server.post("/v1/responses", &with(&body, json!({"input": input}))).json()["output"].take();
        assert_eq!([&output[0]["content"][0]["text"], &output[1]["content"][0]["text"]], ["so", "Snø."]);
    });
}

fn tool_loop(reasoning: &str, text: &str) -> Value {
    let call = json!({"id": "1", "function": {"name": "weather", "arguments": r#"{"city": "Köln"}"#}});
    thinking(tools(json!({"messages": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": text, "reasoning": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "−4"},
    ]})))
}

#[test]
fn in_a_tool_loop_the_model_goes_on_from_its_own_reasoning_and_text() {
    for (family, ending) in [(GEMMA_4, "<tool_response|>"), (HARMONY, "<|end|><|start|>assistant")] {
        for actor in family.actors(true) {
            for (text, written) in [("", "déjà"), ("Voilà.", "déjà\n\nVoilà.")] {
                let prompt = actor.server.render(&tool_loop("déjà", text)).0;
                let has_thought = prompt.contains(&format!("{}{written}", family.thought.unwrap()[0]));
                assert!(has_thought && prompt.contains("−4") && prompt.ends_with(ending), "{prompt}");
            }
            let mut finished = tool_loop("déjà", "Voilà.");
            let later =
                [json!({"role": "assistant", "content": "Snø."}), json!({"role": "user", "content": "?"})];
            finished["messages"].as_array_mut().unwrap().extend(later);
            let prompt = actor.server.render(&finished).0;
            assert!(prompt.contains("Voilà.") && !prompt.contains("déjà\n\nVoilà."), "{prompt}");
        }
    }
}

#[test]
fn an_effort_of_none_closes_the_reasoning_in_the_prompt_or_is_named_as_ignored() {
    in_every_family(|family, actor| {
        let fields = json!({"reasoning_effort": "none", "max_tokens": 50});
        if !family.can_skip_thought {
            let response = actor.server.post(CHAT, &with(&user("hi"), fields));
            return assert_eq!(response.header("x-sconce-ignored"), Some("reasoning_effort"));
        }
        let prompt = actor.server.render(&with(&user("hi"), fields.clone())).0;
        let [opener, closer] = family.thought.unwrap();
        assert!(
            prompt
                .trim_end()
                .strip_suffix(closer.trim_end())
                .unwrap()
                .trim_end()
                .ends_with(opener.trim_end())
        );
        assert_eq!(parts(&actor.chat(&family.answer("Snø."), fields.clone())), ("", "Snø."));
        assert_eq!(actor.server.post(CHAT, &with(&user("hi"), fields)).header("x-sconce-ignored"), None);
    });
}

#[test]
fn gemma_keeps_stray_markers_from_the_answer_and_ends_at_its_turn() {
    for actor in GEMMA_4.actors(true) {
        let text = "Snø<|channel>thought\né<channel|>.<channel|><turn|>more";
        assert_eq!(parts(&actor.chat(text, json!({}))), ("é", "Snø."));
        let text = format!("Voilà.{}more", GEMMA_4.spell(&["Oslo"]));
        assert_calls(&actor.chat(&text, tools(json!({}))), "Voilà.", &["Oslo"]);
    }
}

#[test]
fn a_budget_lets_a_character_end_and_writes_its_sentence_before_an_answer_or_a_call() {
    let fields = |more| thinking(with(&json!({"thinking_budget": 4, "max_tokens": 200}), more));
    let sentence = json!({"thinking_budget_message": "Хватит <."});
    in_every_family(|family, actor| {
        let endless = family.reasoned(&"雨".repeat(100), "");
        assert_eq!(actor.chat(&endless, fields(json!({}))).reasoning, "雨雨", "{}", family.parser);
        assert_eq!(actor.chat(&endless, fields(sentence.clone())).reasoning, "雨雨 Хватит <.");

        let call = family.reasoned("雨雨 Хватит <.", &family.spell(&["Oslo"]));
        assert_calls(&actor.chat(&call, fields(tools(sentence.clone()))), "", &["Oslo"]);
        let constrained = actor.chat(&endless, fields(with(&sentence, json!({"guided_choice": ["sí"]}))));
        assert_eq!(parts(&constrained), ("雨雨 Хватит <.", "sí"));
        let brief = family.reasoned("é", &family.answer("Snø."));
        assert_eq!(
            parts(&actor.chat(&brief, fields(with(&sentence, json!({"thinking_budget": 12}))))),
            ("é", "Snø.")
        );
    });
}

#[test]
fn a_banned_phrase_is_withdrawn_from_reasoning_and_is_not_looked_for_in_markers() {
    let fields = json!({"banned_strings": ["ZZ", "think", "channel", "final"], "return_withdrawn": true});
    for family in FAMILIES.iter().filter(|family| family.has_closer_token()) {
        for actor in family.actors(true) {
            let choice = actor.chat(&family.reasoned("é", &family.answer("Snø.")), thinking(fields.clone()));
            assert_eq!((parts(&choice), choice.withdrawn.len()), (("é", "Snø."), 0), "{}", family.parser);
            let choice = actor.chat(&family.reasoned("ézz", ""), thinking(fields.clone()));
            let report = json!({"text": "zz", "reason": "banned_string", "field": "reasoning", "offset": 1});
            assert_eq!((choice.reasoning.as_str(), choice.withdrawn), ("é", vec![report]));
        }
    }
}
