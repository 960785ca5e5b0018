//! The grammars of tools that take raw text.

use serde_json::{Value, json};

use super::{Setup, parse, reply, setups, tool, weather};
use crate::chat::tools::request::ToolUse;
use crate::chat::tools::{Tool, ToolChoice, ToolError};
use crate::grammar::Constraint;
use crate::grammar::testing::{Markers, Model};
use crate::testing::tokenizer_json;

/// Lines with a mark, between a first and a last.
const EDITS: &str = r#"
start: "begin" LF (("+" | "-") /.*/ LF)+ "end" LF?
%import common.LF
"#;

fn raw_tool(name: &str, input: Constraint) -> Tool {
    let parameters = json!({"properties": {"input": {"type": "string"}}, "required": ["input"], "additionalProperties": false});
    Tool { input: Some(input), ..tool(name, parameters) }
}

fn with_raw_tools(mut setup: Setup) -> Setup {
    setup.tools.push(raw_tool("edit", Constraint::Grammar(EDITS.to_owned())));
    setup.tools.push(raw_tool("code", Constraint::Regex(r#"[0-9]{2}(é|😀|\n<|["'\\])+x"#.to_owned())));
    setup
}

fn call(name: &str, input: &str) -> (String, Value) {
    (name.to_owned(), json!({"input": input}))
}

#[test]
fn an_input_that_fits_is_written_as_it_is_and_no_other_can_be() {
    for setup in setups().map(with_raw_tools) {
        let patch = "begin\n+雨 \"a\" 'b' \\n\t<e <|\n-\n+</param\nend";
        let calls = [call("edit", patch), weather("begin", 1), call("code", "12😀\n<\"'\\éx")];
        for calls in [setup.fitting(&calls), &calls[2..], &[call("edit", "begin\n-\nend\n")]] {
            assert_eq!(setup.answer(&setup.spell(calls)), reply("", calls));
        }
        for (name, input) in [
            ("edit", ""),
            ("edit", "begin\nend"),
            ("edit", "begin\n+a"),
            ("edit", "begin\n+a\n"),
            ("edit", "begin\n+a\nb\nend"),
            ("edit", "begin\\n+a\\nend"),
            ("edit", "begin\n+a\nend\n\n"),
            ("edit", "begin\n+a\nend<"),
            ("edit", "12éx"),
            ("code", "12èx"),
            ("code", "12\nx"),
        ] {
            assert!(!setup.can_write(&setup.spell(&[call(name, input)])), "{input:?}");
        }
    }
}

#[test]
fn an_escape_counts_as_its_character() {
    let [json, python] = ["hermes", "lfm2"].map(|name| with_raw_tools(Setup::new(name, Markers::Special)));
    let in_json = |input: &str| json.spell(&[call("code", "X")]).replace("\"X\"", input);
    let in_python = |input: &str| python.spell(&[call("code", "X")]).replace("\"X\"", input);
    let escaped = r#""12\u00E9\ud83d\ude00\u000a<\u0022x""#;
    for (setup, text) in [(&json, in_json(escaped)), (&python, in_python(escaped))] {
        assert_eq!(setup.answer(&text), reply("", &[call("code", "12é😀\n<\"x")]));
    }
    assert_eq!(python.answer(&in_python(r#"'12\'"x'"#)), reply("", &[call("code", "12'\"x")]));
    assert!(!python.can_write(&in_python("'12'")));
    for input in [r#""12\u00e8x""#, r#""12\ud83d\ude01x""#, r#""\u00312éx""#] {
        assert!(!json.can_write(&in_json(input)) && !python.can_write(&in_python(input)), "{input}");
    }
}

#[test]
fn a_token_may_reach_across_either_end_of_an_input() {
    let spell = |input| format!(r#"{{"name": "code", "arguments": {{"input": "{input}"}}}}"#);
    let (good, bad) = (format!("<tool_call>\n{}", spell("12éx")), format!("<tool_call>\n{}", spell("12é")));
    let words = [" \"1", " \"a", "x\"}", "é\"}", &good, &bad];
    let mut setup = with_raw_tools(Setup::new("hermes", Markers::Text));
    setup.model = Model::from_json(&tokenizer_json(&words, &["<|end|>"], &[]));
    let guide = setup.compile().unwrap().guide;
    for (before, [fit, misfit]) in [
        ("", [&good, &bad].map(String::as_str)),
        (good.split(" \"12").next().unwrap(), [" \"1", " \"a"]),
        (good.trim_end_matches("x\"}}"), ["x\"}", "é\"}"]),
    ] {
        let allowed = setup.model.after(&guide, before).allowed().unwrap();
        assert_eq!([fit, misfit].map(|word| allowed.contains(setup.model.token(word))), [true, false]);
    }
}

#[test]
fn a_model_that_rambles_writes_an_input_that_fits_within_its_budget() {
    let fits = |input: &str| {
        let lines =
            input.strip_suffix('\n').unwrap_or(input).strip_prefix("begin\n")?.strip_suffix("\nend")?;
        lines.split('\n').all(|line| line.starts_with(['+', '-'])).then_some(())
    };
    for mut setup in setups().map(with_raw_tools) {
        setup.choice = ToolChoice::Named("edit".to_owned());
        setup.model.options.budget = Some(170);
        let ToolUse { guide, parser } = setup.compile().unwrap();
        for seed in 0..3 {
            let output = setup.model.ramble(&guide, seed, 170);
            // Harmony's parser is given only the last message.
            let text = output.text.rsplit("<|start|>assistant").next().unwrap().to_owned();
            let calls = parse(parser.clone(), [text], false).calls;
            let input = calls.first().and_then(|(_, arguments)| arguments["input"].as_str());
            assert!(!output.cut && input.and_then(fits).is_some(), "{:?}", output.text);
        }
    }
}

#[test]
fn a_broken_grammar_is_refused_by_its_tools_name_and_so_are_too_many() {
    let mut setup = Setup::new("hermes", Markers::Text);
    setup.tools.push(raw_tool("edit", Constraint::Grammar("start: missing".to_owned())));
    assert!(matches!(setup.compile(), Err(ToolError::Input { name, .. }) if name == "edit"));
    setup.tools = (0..25).map(|n| raw_tool(&format!("t{n}"), Constraint::Regex("a".to_owned()))).collect();
    assert!(matches!(setup.compile(), Err(ToolError::TooManyGrammars(24))));
}
