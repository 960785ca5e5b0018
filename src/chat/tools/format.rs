//! How each family of models writes tool calls. The grammar and the parser both follow from this table.

use rand::Rng;
use rand::distr::{Alphanumeric, SampleString};

use crate::text::{Channels, Tokenizer};

/// These end the name of a tool in every format.
const NOT_IN_NAMES: &str = "\"\\<>[]{}";

/// A call is `before_name`, the name, one of `after_name`, the arguments and `closer`. The calls of a
/// reply are one of `leads`, then calls with `separator` between them, then `end`.
#[derive(Debug, PartialEq)]
pub struct ToolFormat {
    names: &'static [&'static str],
    /// A chat template that asks for this format has all of these in its source.
    signature: &'static [&'static str],
    /// The spellings that may be special tokens.
    markers: &'static [&'static str],
    /// The starts of the first call from which there is no way back to content.
    pub(super) openers: &'static [&'static str],
    pub(super) leads: &'static [&'static str],
    pub(super) before_name: &'static str,
    pub(super) after_name: &'static [&'static str],
    /// A regex to use in place of `after_name`, which is then only the usual spelling.
    pub(super) after_name_regex: Option<&'static str>,
    /// More characters that end a name.
    name_ends: &'static str,
    pub(super) syntax: Syntax,
    pub(super) closer: &'static str,
    pub(super) separator: &'static str,
    pub(super) end: &'static str,
    turn_ending: Option<&'static str>,
    pub(super) may_follow_text: bool,
    pub(super) has_parallel_calls: bool,
    /// The prefix of a call's id, and the number of letters and digits after it.
    id: (&'static str, usize),
    channels: Option<&'static Channels>,
}

/// How arguments are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    Json,
    /// `<parameter=city>\nOslo\n</parameter>\n`
    Tagged,
    /// `{city:<escape>Oslo<escape>}`, with this marker around strings.
    Escaped(&'static str),
    /// `(city="Oslo")`
    Python,
}

/// Of Mistral's call ids.
pub const SHORT_ID_LEN: usize = 9;

pub(super) const KEY_START: &str = "<parameter=";
pub(super) const KEY_END: &str = ">\n";
pub(super) const VALUE_END: &str = "\n</parameter>";
const ESCAPE: &str = "<escape>";
const QUOTE: &str = "<|\"|>";

const HERMES: ToolFormat = ToolFormat {
    names: &["hermes", "granite4"],
    signature: &["<tool_call>", "</tool_call>"],
    markers: &["<tool_call>", "</tool_call>"],
    openers: &["<tool_call>"],
    leads: &[""],
    before_name: "<tool_call>\n{\"name\": \"",
    after_name: &["\", \"arguments\": "],
    after_name_regex: None,
    name_ends: "",
    syntax: Syntax::Json,
    closer: "}\n</tool_call>",
    separator: "",
    end: "",
    turn_ending: None,
    may_follow_text: true,
    has_parallel_calls: true,
    id: ("call_", 24),
    channels: None,
};

const JSON_ARRAY: ToolFormat =
    ToolFormat { before_name: "{\"name\": \"", closer: "}", separator: ",", end: "]", ..HERMES };

/// The first that fits a template is its format.
pub(super) static FORMATS: [ToolFormat; 11] = [
    ToolFormat {
        names: &["harmony", "openai"],
        signature: &["<|channel|>", "<|message|>", "functions"],
        markers: Channels::HARMONY.markers,
        openers: &[" to=", "<|channel|>commentary to=", "<|channel|>analysis to="],
        leads: &[" to=", "<|channel|>commentary to=", "<|channel|>analysis to="],
        before_name: "functions.",
        after_name: &["<|channel|>commentary json<|message|>"],
        after_name_regex: Some(
            r"(<\|channel\|>(commentary|analysis))?(( | ?<\|constrain\|> ?)[a-zA-Z]{1,12})?<\|message\|>",
        ),
        name_ends: " ",
        closer: "",
        turn_ending: Some("<|call|>"),
        may_follow_text: false,
        // A call ends the turn.
        has_parallel_calls: false,
        channels: Some(Channels::HARMONY),
        ..HERMES
    },
    ToolFormat {
        names: &["gemma4"],
        signature: &["<|tool_call>"],
        markers: &["<|tool_call>", "<tool_call|>", QUOTE, "<|channel>", "<channel|>"],
        openers: &["<|tool_call>"],
        before_name: "<|tool_call>call:",
        after_name: &[""],
        syntax: Syntax::Escaped(QUOTE),
        closer: "<tool_call|>",
        turn_ending: Some("<|tool_response>"),
        channels: Some(Channels::GEMMA_4),
        ..HERMES
    },
    ToolFormat {
        names: &["functiongemma"],
        signature: &["<start_function_call>"],
        markers: &["<start_function_call>", "<end_function_call>", ESCAPE],
        openers: &["<start_function_call>"],
        before_name: "<start_function_call>call:",
        after_name: &[""],
        syntax: Syntax::Escaped(ESCAPE),
        closer: "<end_function_call>",
        turn_ending: Some("<start_function_response>"),
        ..HERMES
    },
    ToolFormat {
        names: &["qwen3_coder", "qwen3_xml"],
        signature: &["<tool_call>", "<function=", KEY_START],
        before_name: "<tool_call>\n<function=",
        after_name: &[">\n"],
        syntax: Syntax::Tagged,
        closer: "</function>\n</tool_call>",
        ..HERMES
    },
    HERMES,
    ToolFormat {
        names: &["mistral_v11"],
        signature: &["[TOOL_CALLS]", "[ARGS]"],
        markers: &["[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"],
        openers: &["[TOOL_CALLS]"],
        before_name: "[TOOL_CALLS]",
        after_name: &["[ARGS]"],
        // Mistral Small 3.2 makes up an id. It need not be unique, so the client gets one of ours.
        after_name_regex: Some(r"(\[CALL_ID\][a-zA-Z0-9]{1,32})?\[ARGS\]"),
        closer: "",
        id: ("", SHORT_ID_LEN),
        ..HERMES
    },
    ToolFormat {
        names: &["mistral"],
        signature: &["[TOOL_CALLS]"],
        markers: &["[TOOL_CALLS]"],
        openers: &["[TOOL_CALLS]"],
        leads: &["[TOOL_CALLS][", "[TOOL_CALLS] ["],
        id: ("", SHORT_ID_LEN),
        ..JSON_ARRAY
    },
    ToolFormat {
        names: &["granite"],
        signature: &["<|start_of_role|>", "tool"],
        markers: &["<|tool_call|>", "<tool_call>"],
        openers: &["<|tool_call|>", "<tool_call>"],
        leads: &["<|tool_call|>[", "<tool_call>["],
        ..JSON_ARRAY
    },
    ToolFormat {
        names: &["llama3_json"],
        signature: &["<|start_header_id|>", "ipython"],
        markers: &["<|python_tag|>"],
        openers: &[
            "{\"name\":",
            "{ \"name\":",
            "{\"type\": \"function\",",
            "{ \"type\": \"function\",",
            "<|python_tag|>",
        ],
        leads: &[
            "{",
            "{ ",
            "{\"type\": \"function\", ",
            "{ \"type\": \"function\", ",
            "<|python_tag|>{",
            "<|python_tag|>{ ",
            "<|python_tag|>{\"type\": \"function\", ",
            "<|python_tag|>{ \"type\": \"function\", ",
        ],
        before_name: "\"name\": \"",
        after_name: &["\", \"parameters\": ", "\", \"arguments\": "],
        closer: "}",
        may_follow_text: false,
        // Its template refuses a history with more.
        has_parallel_calls: false,
        ..HERMES
    },
    ToolFormat {
        names: &["lfm2"],
        signature: &["<|im_start|>", "List of tools: "],
        markers: &["<|tool_call_start|>", "<|tool_call_end|>"],
        openers: &["<|tool_call_start|>"],
        leads: &["<|tool_call_start|>["],
        before_name: "",
        after_name: &[""],
        name_ends: " (),",
        syntax: Syntax::Python,
        closer: "",
        end: "]<|tool_call_end|>",
        ..JSON_ARRAY
    },
    ToolFormat {
        names: &["nemotron_json"],
        signature: &["<TOOLCALL>"],
        markers: &["<TOOLCALL>", "</TOOLCALL>"],
        openers: &["<TOOLCALL>"],
        leads: &["<TOOLCALL>["],
        end: "]</TOOLCALL>",
        ..JSON_ARRAY
    },
];

/// What templates put around the results of calls.
const RESULT_MARKERS: [&str; 12] = [
    "<tool_response>",
    "</tool_response>",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "<start_function_response>",
    "<end_function_response>",
    "<|tool_response>",
    "<tool_response|>",
    "<|tool_response_start|>",
    "<|tool_response_end|>",
    "<TOOL_RESPONSE>",
    "</TOOL_RESPONSE>",
];

impl ToolFormat {
    /// The commonest, which also serves to show past calls to a model that has no format.
    pub const COMMON: &'static Self = &HERMES;

    /// The format that a template's words ask for. It is a guess, for templates that write out no calls.
    pub fn asked_for(template_source: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.signature.iter().all(|text| template_source.contains(text)))
    }

    /// As in vLLM, `mistral` is whichever of Mistral's two formats the tokenizer is made for.
    pub fn by_name(name: &str, tokenizer: &Tokenizer) -> Option<&'static Self> {
        let name =
            if name == "mistral" && tokenizer.id_of("[ARGS]").is_some() { "mistral_v11" } else { name };
        FORMATS.iter().find(|format| format.names.contains(&name))
    }

    /// All that `by_name` knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().flat_map(|format| format.names).copied()
    }

    /// The markers of calls and of their results, in all formats.
    pub fn all_markers() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().flat_map(|format| format.markers).copied().chain(RESULT_MARKERS)
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Tokens with these spellings must reach the parser as text, and must never end the output.
    pub fn markers(&self) -> &'static [&'static str] {
        self.markers
    }

    /// The spelling of a token that ends the turn as EOS does.
    pub fn turn_ending(&self) -> Option<&'static str> {
        self.turn_ending
    }

    /// The channels that its models reply in.
    pub fn channels(&self) -> Option<&'static Channels> {
        self.channels
    }

    /// Whether a call is a message of its own, apart from any text.
    pub fn has_own_message(&self) -> bool {
        self.channels.is_some_and(Channels::has_headers)
    }

    pub(super) fn ends_name(&self, character: char) -> bool {
        NOT_IN_NAMES.contains(character) || self.name_ends.contains(character)
    }

    /// The characters that a tool's name cannot have.
    pub(super) fn not_in_names(&self) -> String {
        [NOT_IN_NAMES, self.name_ends].concat()
    }

    /// Whether its models know no ids but those of nine letters and digits.
    pub fn has_short_ids(&self) -> bool {
        self.id == ("", SHORT_ID_LEN)
    }

    pub fn call_id(&self, random: &mut impl Rng) -> String {
        let (prefix, len) = self.id;
        format!("{prefix}{}", Alphanumeric.sample_string(random, len))
    }
}
