mod arguments;
mod calls;
mod formats;
mod inputs;
mod instances;

use serde_json::{Value, json};

use super::format::FORMATS;
use super::request::ToolUse;
use super::{CallParser, Piece, Tool, ToolChoice, ToolError, ToolFormat, ToolRequest};
use crate::grammar::testing::{Markers, Model};
use crate::grammar::{Constraint, Reasoning};
use crate::text::REASONING_MARKERS;

/// A model that writes one format, with the request that it answers.
struct Setup {
    model: Model,
    format: &'static ToolFormat,
    tools: Vec<Tool>,
    choice: ToolChoice,
    parallel: bool,
    constraint: Option<Constraint>,
}

/// What a client is sent.
#[derive(Debug, Default, PartialEq)]
struct Reply {
    content: String,
    calls: Vec<(String, Value)>,
    /// The name and the arguments so far of a call that did not end.
    unfinished: Option<(String, String)>,
}

fn tool(name: &str, parameters: Value) -> Tool {
    Tool { name: name.to_owned(), parameters: Some(parameters), strict: true, input: None }
}

fn weather(city: &str, days: usize) -> (String, Value) {
    ("weather".to_owned(), json!({"city": city, "days": days}))
}

fn reply(content: &str, calls: &[(String, Value)]) -> Reply {
    Reply { content: content.to_owned(), calls: calls.to_vec(), unfinished: None }
}

/// Each format with each kind of marker.
fn setups() -> impl Iterator<Item = Setup> {
    FORMATS.iter().flat_map(|format| Markers::ALL.map(|markers| Setup::new(format.name(), markers)))
}

/// Those whose answers have no header. Harmony's are tested with the splitter that reads headers.
fn setups_with_plain_answers() -> impl Iterator<Item = Setup> {
    setups().filter(|setup| !setup.format.has_own_message())
}

impl Setup {
    fn new(name: &str, markers: Markers) -> Self {
        let format = FORMATS.iter().find(|format| format.name() == name).unwrap();
        let mut model = Model::with_markers(&[format.markers(), &REASONING_MARKERS].concat(), markers);
        if format.has_own_message() {
            // `<|end|>` is one of its markers.
            model.options.endings = vec![model.token("<|eot|>")];
            model.options.reasoning = Reasoning::Optional;
        }
        let parameters = json!({
            "type": "object", "required": ["city"], "additionalProperties": false,
            "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 0}},
        });
        let tools = vec![
            tool("weather", parameters),
            Tool { name: "now".to_owned(), parameters: None, strict: true, input: None },
        ];
        // Shown if the test fails.
        println!("{name}, {markers:?}");
        Self { model, format, tools, choice: ToolChoice::Auto, parallel: true, constraint: None }
    }

    fn compile(&self) -> Result<ToolUse, ToolError> {
        let (choice, constraint) = (self.choice.clone(), self.constraint.as_ref());
        let request = ToolRequest {
            format: self.format,
            tools: &self.tools,
            choice,
            parallel: self.parallel,
            constraint,
        };
        request.compile(&self.model.compiler, &self.model.options)
    }

    /// The reply of a model that wants to write `script`. It must end by itself.
    fn answer(&self, script: &str) -> Reply {
        let ToolUse { guide, parser, .. } = self.compile().unwrap();
        let output = self.model.follow(&guide, script, 10_000);
        assert!(!output.cut);
        parse(parser, [output.text], false)
    }

    fn can_write(&self, text: &str) -> bool {
        self.model.can_write(&self.compile().unwrap().guide, text)
    }

    /// Calls with flat arguments as each family writes them, independently of the table of formats.
    fn spell(&self, calls: &[(String, Value)]) -> String {
        let each = |spell: &dyn Fn(&str, &Value) -> String| {
            calls.iter().map(|(name, it)| spell(name, it)).collect::<Vec<_>>()
        };
        let objects = |key: &str| each(&|name, it| format!(r#"{{"name": "{name}", "{key}": {it}}}"#));
        let members = |arguments: &Value, spell: &dyn Fn(&str, &Value) -> String| {
            arguments.as_object().unwrap().iter().map(|(key, value)| spell(key, value)).collect::<Vec<_>>()
        };
        let raw = |value: &Value, quote: &str| {
            value.as_str().map_or(value.to_string(), |text| format!("{quote}{text}{quote}"))
        };
        let escaped = |[opener, quote, closer]: [&str; 3]| {
            let members =
                |it: &Value| members(it, &|key, value| format!("{key}:{}", raw(value, quote))).join(",");
            each(&|name, it| format!("{opener}call:{name}{{{}}}{closer}", members(it))).concat()
        };
        match self.format.name() {
            "hermes" => format!(
                "<tool_call>\n{}\n</tool_call>",
                objects("arguments").join("\n</tool_call>\n<tool_call>\n")
            ),
            "granite" => format!("<|tool_call|>[{}]", objects("arguments").join(", ")),
            "mistral" => format!("[TOOL_CALLS][{}]", objects("arguments").join(", ")),
            "nemotron_json" => format!("<TOOLCALL>[{}]</TOOLCALL>", objects("arguments").join(", ")),
            "mistral_v11" => each(&|name, it| format!("[TOOL_CALLS]{name}[ARGS]{it}")).concat(),
            "llama3_json" => objects("parameters").concat(),
            "qwen3_coder" => each(&|name, it| {
                let parameters = members(it, &|key, value| {
                    format!("<parameter={key}>\n{}\n</parameter>\n", raw(value, ""))
                });
                format!("<tool_call>\n<function={name}>\n{}</function>\n</tool_call>", parameters.concat())
            })
            .join("\n"),
            "harmony" => {
                each(&|name, it| format!(" to=functions.{name}<|channel|>commentary json<|message|>{it}"))
                    .concat()
            }
            "lfm2" => {
                let keywords = |it: &Value| members(it, &|key, value| format!("{key}={value}")).join(", ");
                let calls = each(&|name, it| format!("{name}({})", keywords(it)));
                format!("<|tool_call_start|>[{}]<|tool_call_end|>", calls.join(", "))
            }
            "gemma4" => escaped(["<|tool_call>", "<|\"|>", "<tool_call|>"]),
            _ => escaped(["<start_function_call>", "<escape>", "<end_function_call>"]),
        }
    }

    /// As many of `calls` as the format has room for.
    fn fitting<'a, T>(&self, calls: &'a [T]) -> &'a [T] {
        if ["llama3_json", "harmony"].contains(&self.format.name()) { &calls[..1] } else { calls }
    }
}

fn parse(mut parser: CallParser, texts: impl IntoIterator<Item = String>, cut_short: bool) -> Reply {
    let mut pieces: Vec<_> = texts.into_iter().flat_map(|text| parser.push(&text)).collect();
    pieces.extend(parser.finish(cut_short));
    let mut reply = Reply::default();
    for piece in pieces {
        match piece {
            Piece::Content(text) => reply.content += &text,
            Piece::CallStart { name } => assert_eq!(reply.unfinished.replace((name, String::new())), None),
            Piece::Arguments(text) => reply.unfinished.as_mut().unwrap().1 += &text,
            Piece::CallEnd => {
                let (name, arguments) = reply.unfinished.take().unwrap();
                reply.calls.push((name, arguments.parse().expect(&arguments)));
            }
        }
    }
    reply
}
