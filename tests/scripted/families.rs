//! How each family of models writes calls and reasoning, spelled out independently of the server's tables.
//!
//! With `SCONCE_TEMPLATES` set to a folder of published chat templates, those are used as well as our own.
//! `docs/templates.md` says where to find them.

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::model::{SPECIAL, Script, WORDS, letters, wants_from};
use crate::server::{Server, Setup};
use crate::support::{CHAT, Choice, tokenizer_json, user, with};

pub const CITIES: [&str; 3] = ["Oslo", "Köln", "Pisa"];

#[derive(Clone, Copy)]
pub struct Family {
    pub parser: &'static str,
    markers: &'static [&'static str],
    /// What comes before the calls of `weather`, each call with `CITY` in it, what parts them, and what ends them.
    pub calls: [&'static str; 4],
    /// The text before and after reasoning. The first is empty if the prompt has it.
    pub thought: Option<[&'static str; 2]>,
    /// Whether its template lets a request turn reasoning off.
    pub can_skip_thought: bool,
    /// What comes before an answer.
    pub header: &'static str,
    /// Our own, from which the format must be detected. Without one, it is given by name.
    template: Option<&'static str>,
    /// How the file names of its published templates start.
    published: &'static [&'static str],
}

const OBJECT: &str = r#"{"name": "weather", "arguments": {"city": "CITY"}}"#;

pub const HERMES: Family = Family {
    parser: "hermes",
    markers: &["<tool_call>", "</tool_call>"],
    calls: ["<tool_call>\n", OBJECT, "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"],
    thought: None,
    can_skip_thought: true,
    header: "",
    template: None,
    published: &[],
};

const QWEN3_CODER: Family = Family {
    parser: "qwen3_coder",
    calls: [
        "",
        "<tool_call>\n<function=weather>\n<parameter=city>\nCITY\n</parameter>\n</function>\n</tool_call>",
        "\n",
        "",
    ],
    ..HERMES
};

pub const MISTRAL: Family = Family {
    parser: "mistral",
    markers: &["[TOOL_CALLS]"],
    calls: ["[TOOL_CALLS][", OBJECT, ", ", "]"],
    ..HERMES
};

pub const FUNCTION_GEMMA: Family = Family {
    parser: "functiongemma",
    markers: &["<start_function_call>", "<end_function_call>", "<escape>", "<start_function_response>"],
    calls: [
        "",
        "<start_function_call>call:weather{city:<escape>CITY<escape>}<end_function_call>",
        "",
        "<start_function_response>",
    ],
    ..HERMES
};

pub const GEMMA_4: Family = Family {
    parser: "gemma4",
    markers: &[
        "<|tool_call>",
        "<tool_call|>",
        "<|\"|>",
        "<|tool_response>",
        "<|channel>",
        "<channel|>",
        "<turn|>",
    ],
    calls: ["", "<|tool_call>call:weather{city:<|\"|>CITY<|\"|>}<tool_call|>", "", "<|tool_response>"],
    thought: Some(["<|channel>thought\n", "<channel|>"]),
    template: Some(include_str!("../fixtures/templates/gemma4.jinja")),
    published: &["google-gemma-4"],
    ..HERMES
};

pub const HARMONY: Family = Family {
    parser: "harmony",
    markers: &[
        "<|channel|>",
        "<|message|>",
        "<|constrain|>",
        "<|start|>",
        "<|end|>",
        "<|call|>",
        "<|return|>",
    ],
    calls: [
        "",
        r#"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "CITY"}<|call|>"#,
        "",
        "",
    ],
    thought: Some(["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"]),
    can_skip_thought: true,
    header: "<|channel|>final<|message|>",
    template: Some(include_str!("../fixtures/templates/harmony.jinja")),
    published: &["openai-gpt-oss"],
};

pub const LFM2: Family = Family {
    parser: "lfm2",
    markers: &["<|tool_call_start|>", "<|tool_call_end|>"],
    calls: ["<|tool_call_start|>[", r#"weather(city="CITY")"#, ", ", "]<|tool_call_end|>"],
    template: Some(include_str!("../fixtures/templates/lfm2.jinja")),
    published: &["LFM2"],
    ..HERMES
};

#[rustfmt::skip]
pub const FAMILIES: [Family; 14] = [
    QWEN3_CODER, MISTRAL, FUNCTION_GEMMA, GEMMA_4, HARMONY, LFM2,
    Family { published: &["ibm-granite-granite-4.0.jinja"], ..HERMES },
    Family { thought: Some(["<think>", "</think>"]), can_skip_thought: false,
             markers: &["<|tool_call_start|>", "<|tool_call_end|>", "<think>", "</think>"],
             template: Some(concat!("{# </think> -#}", include_str!("../fixtures/templates/lfm2.jinja"))),
             published: &["LFM2.5"], ..LFM2 },
    Family { parser: "nemotron_json", markers: &["<TOOLCALL>", "</TOOLCALL>"],
             calls: ["<TOOLCALL>[", OBJECT, ", ", "]</TOOLCALL>"], thought: Some(["", "</think>\n\n"]), can_skip_thought: false,
             template: Some("Call with <TOOLCALL>.{% for m in messages %}({{ m.content }}){% endfor %}{# </think> #}<think>\n"),
             published: &["NVIDIA-Nemotron-Nano-v2"], ..HERMES },
    Family { parser: "granite", markers: &["<|tool_call|>"], calls: ["<|tool_call|>[", OBJECT, ", ", "]"], ..HERMES },
    Family { parser: "llama3_json", markers: &["<|python_tag|>"],
             calls: ["<|python_tag|>", r#"{"name": "weather", "parameters": {"city": "CITY"}}"#, "", ""], ..HERMES },
    Family { parser: "mistral_v11", markers: &["[TOOL_CALLS]", "[ARGS]"],
             calls: ["", r#"[TOOL_CALLS]weather[ARGS]{"city": "CITY"}"#, "", ""], ..HERMES },
    Family { parser: "mistral_v11", markers: &["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"],
             calls: ["", r#"[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]{"city": "CITY"}"#, "", ""],
             template: Some(include_str!("../fixtures/templates/call_id.jinja")),
             published: &["Mistral-Small-3.2"], ..HERMES },
    Family { markers: &["<tool_call>", "</tool_call>", "<think>", "</think>"], thought: Some(["", "</think>\n\n"]),
             template: Some(include_str!("../fixtures/templates/open_thought.jinja")),
             published: &["Qwen3.", "NVIDIA-Nemotron-3"], ..QWEN3_CODER },
];

impl Family {
    pub fn spell(&self, cities: &[&str]) -> String {
        let [lead, call, separator, end] = self.calls;
        let calls = Vec::from_iter(cities.iter().map(|city| call.replace("CITY", city)));
        format!("{lead}{}{end}", calls.join(separator))
    }

    pub fn answer(&self, text: &str) -> String {
        format!("{}{text}", self.header)
    }

    pub fn reasoned(&self, reasoning: &str, rest: &str) -> String {
        let [opener, closer] = self.thought.unwrap();
        format!("{opener}{reasoning}{closer}{rest}")
    }

    /// Whether it reasons, and a token of its own ends that.
    pub fn has_closer_token(&self) -> bool {
        self.thought.is_some_and(|[_, closer]| self.markers.iter().any(|marker| closer.starts_with(marker)))
    }

    /// As many of `cities` as one reply may have.
    pub fn fitting<'a>(&self, cities: &'a [&'a str]) -> &'a [&'a str] {
        if ["llama3_json", "harmony"].contains(&self.parser) { &cities[..1] } else { cities }
    }

    pub fn tokenizer(&self, markers_are_special: bool) -> String {
        let special = [&SPECIAL[..], if markers_are_special { self.markers } else { &[] }].concat();
        tokenizer_json(&WORDS, &special, &[])
    }

    /// A model of this family under each of its templates.
    pub fn actors(&self, markers_are_special: bool) -> impl Iterator<Item = Actor> {
        let published = self.published.iter().flat_map(|start| published(start));
        [("our own".to_owned(), self.template.map(str::to_owned))].into_iter().chain(published).map(
            move |(name, template)| {
                // Shown if the test fails.
                println!("{}, template: {name}, special markers: {markers_are_special}", self.parser);
                let (script, tokenizer) =
                    (Arc::new(Mutex::new(letters())), self.tokenizer(markers_are_special));
                let current = Arc::clone(&script);
                let setup = Setup::new(Arc::new(move |history| current.lock().unwrap()(history)));
                let setup = setup.file("tokenizer.json", &tokenizer).blocks(2048);
                // The templates of the smallest Qwen3.5 models open the thought only when asked.
                let opens_thought = matches!(self.thought, Some(["", _]));
                let thinking = ["--chat-template-kwargs", r#"{"enable_thinking": true}"#];
                let setup = setup.flags(if opens_thought { &thinking } else { &[] });
                let setup = match template {
                    Some(template) => setup.template(&template),
                    None => setup.flags(&["--tool-call-parser", self.parser]),
                };
                Actor { server: setup.start(), script, tokenizer }
            },
        )
    }
}

/// The name and the text of each published template whose name has this `start`. There must be one.
fn published(start: &str) -> Vec<(String, Option<String>)> {
    let Some(folder) = std::env::var_os("SCONCE_TEMPLATES") else { return Vec::new() };
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let templates = Vec::from_iter(files.filter_map(|file| {
        let name = file.file_name().into_string().ok().filter(|name| name.starts_with(start))?;
        Some((name, Some(fs::read_to_string(file.path()).unwrap())))
    }));
    assert!(!templates.is_empty(), "SCONCE_TEMPLATES has no file whose name starts with {start}");
    templates
}

/// A server whose model is told what to write before each request.
pub struct Actor {
    pub server: Server,
    script: Arc<Mutex<Script>>,
    tokenizer: String,
}

impl Actor {
    /// Has the model want to write `text` after the prompt of this chat.
    pub fn learn(&self, text: &str, fields: &Value) {
        let trial = with(
            &with(&user("hi"), fields.clone()),
            json!({"max_tokens": 1, "min_tokens": 0, "finish_in_budget": false}),
        );
        self.learn_after(text, || self.server.post(CHAT, &trial).json()["usage"]["prompt_tokens"].take());
    }

    /// Has the model want to write `text` after a prompt of the length that `measure` finds.
    pub fn learn_after(&self, text: &str, measure: impl FnOnce() -> Value) {
        *self.script.lock().unwrap() = letters();
        let start = measure().as_u64().unwrap() as usize;
        *self.script.lock().unwrap() = wants_from(&self.tokenizer, text, move |history| &history[start..]);
    }

    /// The reply, the same streamed and not, of a model that wants to write `text`.
    #[track_caller]
    pub fn chat(&self, text: &str, fields: Value) -> Choice {
        self.learn(text, &fields);
        self.server.chat(fields)
    }
}

/// Runs `check` on each of `families` under each template, with its markers as special tokens and as text.
pub fn each_of<'a>(families: impl IntoIterator<Item = &'a Family>, check: impl Fn(&Family, &Actor)) {
    for (family, special) in families.into_iter().flat_map(|family| [(family, true), (family, false)]) {
        family.actors(special).for_each(|actor| check(family, &actor));
    }
}

/// The fields of a request that offers `weather`.
pub fn tools(more: Value) -> Value {
    let parameters = json!({"type": "object", "properties": {"city": {"enum": CITIES}}, "required": ["city"], "additionalProperties": false});
    with(
        &json!({"tools": [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]}),
        more,
    )
}

#[track_caller]
pub fn assert_calls(choice: &Choice, content: &str, cities: &[&str]) {
    let calls =
        choice.calls.iter().map(|(name, arguments)| (name.as_str(), arguments.parse::<Value>().unwrap()));
    assert_eq!(
        Vec::from_iter(calls),
        Vec::from_iter(cities.iter().map(|city| ("weather", json!({"city": city}))))
    );
    assert_eq!(
        (choice.text.as_str(), choice.finish_reason.as_str()),
        (content, if cities.is_empty() { "stop" } else { "tool_calls" })
    );
}
