//! The tool call parser of each format, on a model that wants to write the input's text.

use std::sync::{Arc, LazyLock};

use sconce::internal::{
    Compiler, GuideOptions, Piece, TokenId, Tokenizer, Tool, ToolChoice, ToolFormat, ToolRequest,
};
use serde_json::{Value, json};

use super::{seed, send};
use crate::model::{EOS, Script, id, row, spoken, tokenizer};
use crate::server::{Server, Setup};
use crate::support::{CHAT, items, user, with};

#[rustfmt::skip]
const CALLS: [(&str, &str); 11] = [
    ("hermes", "Hi <tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"\\u00e9}\", \"b\": [1, {\"c\": true}]}}\n</tool_call>"),
    ("granite", r#"<|tool_call|>[{"name": "f", "arguments": {"a": "\""}}, {"name": "f", "arguments": {"b": []}}]"#),
    ("qwen3_coder", "<tool_call>\n<function=f>\n<parameter=a>\né\"\n</parameter>\n<parameter=b>\n[1, 2]\n</parameter>\n</function>\n</tool_call>"),
    ("llama3_json", r#"{"name": "f", "parameters": {"a": "x"}}"#),
    ("mistral", r#"[TOOL_CALLS][{"name": "f", "arguments": {"a": "x"}}]"#),
    ("mistral_v11", r#"[TOOL_CALLS]f[ARGS]{"a": "x"}[TOOL_CALLS]f[ARGS]{}"#),
    ("functiongemma", "<start_function_call>call:f{a:<escape>\"é<escape>,b:[1,{c:true}]}<end_function_call>"),
    ("gemma4", r#"<|tool_call>call:f{a:<|"|>"é<|"|>,b:[1,{c:true}]}<tool_call|>"#),
    ("lfm2", r#"<|tool_call_start|>[f(a='\'é\x41', b=[1, {"c": None}]), f()]<|tool_call_end|>"#),
    ("harmony", r#"<|channel|>analysis<|message|>é<|end|><|start|>assistant to=functions.f<|message|>{"a": "x"}"#),
    ("nemotron_json", r#"<TOOLCALL>[{"name": "f", "arguments": {"a": "x"}}]</TOOLCALL>"#),
];

/// Repeats the user's message, wherever the mask lets it, and otherwise closes what is open.
fn parrot() -> Script {
    Arc::new(|history| {
        let wanted = history.get(1 + spoken(history).len()).filter(|&&token| token < 256);
        let closers = [(EOS, 4.0), (id("}"), 3.0), (id("]"), 2.0), (id("\""), 1.0)];
        row(closers.into_iter().chain(wanted.map(|&token: &TokenId| (token, 30.0))))
    })
}

pub fn run(input: &[u8]) -> bool {
    let Some((&format, input)) = input.split_first() else { return false };
    let (format, input) =
        (format as usize % CALLS.len(), serde_json::from_slice::<Value>(input).unwrap_or_default());
    let Some(text) = input["text"].as_str() else { return false };
    unguided(CALLS[format].0, &input["parameters"], text);
    guided(format, &input["parameters"], text)
}

/// Whatever the model wants, a finished call's arguments are a JSON object.
fn guided(format: usize, parameters: &Value, text: &str) -> bool {
    static SERVERS: LazyLock<[Server; CALLS.len()]> = LazyLock::new(|| {
        let flags = |name| ["--threads", "1", "--trust-message-tokens", "--tool-call-parser", name];
        CALLS.map(|(name, _)| Setup::new(parrot()).blocks(100).flags(&flags(name)).start())
    });
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": parameters}}]);
    let body = with(&user(text), json!({"tools": tools, "temperature": 0, "max_tokens": text.len() + 30}));
    let Some(reply) = send(&SERVERS[format], CHAT, body.to_string().as_bytes()) else { return false };
    let choice = &reply.parse::<Value>().unwrap()["choices"][0];
    let has_calls = choice["finish_reason"] == "tool_calls";
    for call in items(&choice["message"]["tool_calls"]).filter(|_| has_calls) {
        let arguments = call["function"]["arguments"].as_str().unwrap();
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(arguments).is_ok();
        assert!(is_json && arguments.starts_with('{') && call["function"]["name"] == "f", "{call}");
    }
    has_calls
}

/// Even text that no mask would allow gives the same content and names, wherever it is cut.
fn unguided(format: &str, parameters: &Value, text: &str) {
    static COMPILER: LazyLock<Compiler> =
        LazyLock::new(|| Compiler::new(Arc::new(Tokenizer::from_json(&tokenizer()).unwrap())));
    let tools =
        [Tool { name: "f".to_owned(), parameters: Some(parameters.clone()), strict: false, input: None }];
    let format = ToolFormat::by_name(format, COMPILER.tokenizer()).unwrap();
    let request =
        ToolRequest { format, tools: &tools, choice: ToolChoice::Auto, parallel: true, constraint: None };
    let Ok(calls) = request.compile(&COMPILER, &GuideOptions::default()) else { return };
    let read = |pieces: Vec<&str>| -> String {
        let mut parser = calls.parser.clone();
        let pieces: Vec<_> = pieces.into_iter().flat_map(|piece| parser.push(piece)).collect();
        let show = |piece| match piece {
            Piece::Content(text) | Piece::CallStart { name: text } => text,
            Piece::Arguments(_) | Piece::CallEnd => String::new(),
        };
        pieces.into_iter().chain(parser.finish(false)).map(show).collect()
    };
    assert_eq!(read(vec![text]), read(text.split_inclusive(|_| true).collect()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let item = json!({"anyOf": [{"type": "integer"}, {"type": "object", "properties": {"c": {"enum": [true, null, "x"]}}}]});
    let properties = json!({"a": {"type": "string", "minLength": 1}, "b": {"type": "array", "items": {"$ref": "#/$defs/i"}}});
    let parameters =
        json!({"type": "object", "properties": properties, "required": [], "$defs": {"i": item}});
    let seeds = CALLS.iter().enumerate();
    seeds.map(|(format, (_, text))| seed(format, &json!({"parameters": parameters, "text": text}))).collect()
}
