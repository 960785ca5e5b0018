//! The same conversation, in each dialect's own terms, gives the model the same tokens and gets the same back.

use std::sync::{Arc, Mutex};

use base64::Engine;
use serde_json::{Value, json};

use crate::model::{BOT, noisy};
use crate::server::Setup;
use crate::support::{CHAT, data_url, image_file, items, with};

/// It writes out all that a template is given. `<bos>` is the scripted model's image.
const TEMPLATE: &str = "{{ tools | tojson }}{{ enable_thinking }}{{ reasoning_effort }}{% for m in messages %}\
    <|user|>{{ m.role }} {{ m.tool_call_id }} {{ m.reasoning_content }}:\
    {% for part in m.content %}{{ '<bos>' if part.type == 'image' else part.text }}{% endfor %}\
    {% for call in m.tool_calls or [] %}{{ call | tojson }}{% endfor %}<eot>{% endfor %}\
    {% if add_generation_prompt %}<|bot|>{% endif %}";

struct Dialect {
    path: &'static str,
    /// Where a whole reply, or an event of a stream, may have text.
    said: fn(&Value) -> Vec<&Value>,
}

const DIALECTS: [Dialect; 4] = [
    Dialect {
        path: CHAT,
        said: |it| vec![&it["choices"][0]["message"]["content"], &it["choices"][0]["delta"]["content"]],
    },
    Dialect { path: "/v1/responses", said: |it| vec![&it["output"][0]["content"][0]["text"], &it["delta"]] },
    Dialect { path: "/v1/messages", said: |it| vec![&it["content"][0]["text"], &it["delta"]["text"]] },
    Dialect { path: "/api/chat", said: |it| vec![&it["message"]["content"]] },
];

/// What the prompt must hold, and the request in each dialect.
#[rustfmt::skip]
fn conversations() -> Vec<(&'static [&'static str], [Value; DIALECTS.len()])> {
    let schema = json!({"type": "object", "properties": {"город": {"type": "string"}}});
    let function = json!({"name": "weather", "description": "天気", "parameters": schema});
    let (input, arguments) = (json!({"город": "Köln"}), r#"{"город": "Köln"}"#);
    let (png, answer) = (image_file("house.png"), json!({"type": "string", "pattern": "^[abя]{5}$"}));
    let source = json!({"type": "base64", "media_type": "image/png", "data": base64::prelude::BASE64_STANDARD.encode(&png)});
    let [hi, hello, more] = [("user", "Привет"), ("assistant", "你好"), ("user", "More")].map(|(role, text)| json!({"role": role, "content": text}));
    let (system, aside) = (json!({"role": "system", "content": "Be brief."}), json!({"role": "system", "content": "Aside"}));
    vec![
        (&["Be brief.", "Привет", "你好", "Aside", "More"], [
            json!({"messages": [system, hi, hello, aside, more]}),
            json!({"instructions": "Be brief.", "input": [hi, hello, aside, more]}),
            json!({"system": "Be brief.", "messages": [hi, hello, aside, more]}),
            json!({"messages": [system, hi, hello, aside, more]}),
        ]),
        (&["天気", "Hmm", "Looking.", "Köln", "tool c1", "雨", "tool c2", "雪", "More"], [
            json!({"tools": [{"type": "function", "function": function}], "messages": [hi,
                {"role": "assistant", "reasoning": "Hmm", "content": "Looking.", "tool_calls": [
                    {"id": "c1", "function": {"name": "weather", "arguments": arguments}},
                    {"id": "c2", "function": {"name": "weather", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c1", "content": "雨"}, {"role": "tool", "tool_call_id": "c2", "content": "雪"}, more]}),
            json!({"tools": [with(&function, json!({"type": "function"}))], "input": [hi,
                {"type": "reasoning", "content": [{"text": "Hmm"}]}, {"role": "assistant", "content": "Looking."},
                {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": arguments},
                {"type": "function_call", "call_id": "c2", "name": "weather", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "c1", "output": "雨"},
                {"type": "function_call_output", "call_id": "c2", "output": "雪"}, more]}),
            json!({"tools": [{"input_schema": schema, "name": "weather", "description": "天気", "cache_control": {"type": "ephemeral"}}], "messages": [hi,
                {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hmm", "signature": "x"}, {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "weather", "input": input},
                    {"type": "tool_use", "id": "c2", "name": "weather", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "雨"},
                    {"type": "tool_result", "tool_use_id": "c2", "content": [{"type": "text", "text": "雪"}]}, {"type": "text", "text": "More"}]}]}),
            json!({"tools": [{"function": function}], "messages": [hi,
                {"role": "assistant", "thinking": "Hmm", "content": "Looking.", "tool_calls": [
                    {"id": "c1", "function": {"name": "weather", "arguments": input}},
                    {"id": "c2", "function": {"name": "weather", "arguments": {}}}]},
                {"role": "tool", "tool_name": "weather", "content": "雨"}, {"role": "tool", "content": "雪"}, more]}),
        ]),
        (&["What is this?"], [
            json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": data_url(&png)}}, {"type": "text", "text": "What is this?"}]}]}),
            json!({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": data_url(&png)}, {"type": "input_text", "text": "What is this?"}]}]}),
            json!({"messages": [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": "What is this?"}]}]}),
            json!({"messages": [{"role": "user", "images": [source["data"]], "content": "What is this?"}]}),
        ]),
        (&["high", "Привет"], [
            json!({"messages": [hi], "reasoning_effort": "high", "response_format": {"type": "json_schema", "json_schema": {"schema": answer}}}),
            json!({"input": [hi], "reasoning": {"effort": "high"}, "text": {"format": {"type": "json_schema", "schema": answer}}}),
            json!({"messages": [hi], "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": answer}}}),
            json!({"messages": [hi], "think": "high", "format": answer}),
        ]),
        (&["none", "你好"], [
            json!({"messages": [hi, hello], "reasoning_effort": "none", "continue_final_message": true, "stop": "bab"}),
            json!({"input": [hi, hello], "reasoning": {"effort": "none"}, "continue_final_message": true, "stop": "bab"}),
            json!({"messages": [hi, hello], "thinking": {"type": "disabled"}, "stop_sequences": ["bab"]}),
            json!({"messages": [hi, hello], "think": false, "options": {"stop": ["bab"]}}),
        ]),
    ]
}

#[test]
fn every_dialect_gives_and_gets_the_same_tokens() {
    let (latest, script) = (Arc::new(Mutex::new(Vec::new())), noisy(&["abcя\"", " it"]));
    let seen = Arc::clone(&latest);
    let recording = Arc::new(move |history: &[_]| {
        *seen.lock().unwrap() = history.to_vec();
        script(history)
    });
    let server =
        Setup::new(recording).seeing().template(TEMPLATE).flags(&["--tool-call-parser", "hermes"]).start();
    let controls = json!({"seed": 7, "max_tokens": 40, "min_p": 0.1, "repetition_penalty": 1.1, "bad_words": ["cc"],
        "top_n_sigma": 3, "typical_p": 0.9, "xtc_probability": 0.5, "dry_multiplier": 0.8,
        "banned_strings": ["AЯ", "a i"], "on_loop": "rewind", "thinking_budget": 5});
    for (shown, bodies) in conversations() {
        let mut outcomes = Vec::new();
        for ((dialect, body), is_streamed) in
            DIALECTS.iter().zip(&bodies).flat_map(|it| [(it, false), (it, true)])
        {
            let response = server
                .post(dialect.path, &with(&with(body, controls.clone()), json!({"stream": is_streamed})));
            assert_eq!(
                (response.status, response.header("x-sconce-ignored")),
                (200, None),
                "{}",
                response.text
            );
            let lines = response.text.lines().map(|line| line.trim_start_matches("data: "));
            let objects: Value = lines.filter_map(|line| line.parse::<Value>().ok()).collect();
            let said = String::from_iter(items(&objects).flat_map(dialect.said).filter_map(Value::as_str));
            outcomes.push((std::mem::take(&mut *latest.lock().unwrap()), said));
            assert_eq!(outcomes.last(), outcomes.first(), "{}, {body}", dialect.path);
        }
        let (tokens, said) = &outcomes[0];
        let prompt =
            tokens.iter().take_while(|&&token| token != BOT).filter_map(|&token| u8::try_from(token).ok());
        let prompt = String::from_utf8_lossy(&Vec::from_iter(prompt)).into_owned();
        assert!(said.len() > 3 && shown.iter().all(|text| prompt.contains(text)), "{prompt} {said}");
    }
}

#[test]
fn an_image_in_a_tools_result_becomes_a_note_only_for_a_model_that_reads_none() {
    let png = image_file("house.png");
    let (url, data) = (data_url(&png), base64::prelude::BASE64_STANDARD.encode(&png));
    let text = json!({"type": "text", "text": "図"});
    let blocks = json!([text, {"type": "image", "source": {"type": "base64", "data": data}}]);
    let parts = json!([{"type": "input_text", "text": "図"}, {"type": "input_image", "image_url": url}]);
    let bodies = [
        (
            json!({"messages": [{"role": "tool", "tool_call_id": "1", "content": [text, {"type": "image_url", "image_url": url}]}]}),
            "messages[0].content[1]",
        ),
        (
            json!({"input": [{"type": "function_call_output", "call_id": "1", "output": parts}]}),
            "input[0].output[1]",
        ),
        (
            json!({"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": blocks}]}]}),
            "messages[0].content[0].content[1]",
        ),
    ];
    let setup = || Setup::new(noisy(&["abc"])).template(TEMPLATE);
    let (text_only, seeing) = (setup().start(), setup().seeing().start());
    let (prompt, tokens) = text_only.render(&bodies[0].0);
    assert!(prompt.contains("図[An image is left out") && !prompt.contains("<bos>"), "{prompt}");
    let (pictured, rows) = seeing.render(&bodies[0].0);
    assert!(pictured.contains("図<bos>"), "{pictured}");
    for (dialect, (body, place)) in DIALECTS.iter().zip(bodies) {
        for (server, ignored, len) in [(&text_only, Some(place), tokens.len()), (&seeing, None, rows.len())] {
            let response =
                server.post(dialect.path, &with(&body, json!({"max_tokens": 1, "cache_salt": place})));
            let usage = response.json()["usage"].take();
            let counts = ["prompt_tokens", "input_tokens", "cache_creation_input_tokens"]
                .map(|key| usage[key].as_u64());
            assert_eq!(counts.into_iter().flatten().sum::<u64>(), len as u64, "{place}");
            assert_eq!(response.header("x-sconce-ignored"), ignored);
        }
    }
    // In Ollama's messages, images come before the text.
    let body = json!({"messages": [{"role": "tool", "tool_call_id": "1", "content": "図", "images": [data]}], "max_tokens": 1, "stream": false});
    for (server, ignored, len) in
        [(&text_only, Some("messages[0].images[0]"), tokens.len()), (&seeing, None, rows.len())]
    {
        let response = server.post("/api/chat", &body);
        assert_eq!(response.json()["prompt_eval_count"], len);
        assert_eq!(response.header("x-sconce-ignored"), ignored);
    }
}
