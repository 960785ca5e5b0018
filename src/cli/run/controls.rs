//! The API's decoding controls as flags, made from their schemas so that the two cannot drift apart.

use std::sync::LazyLock;

use anyhow::anyhow;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::dialects::openai::schemas;
use crate::generate::top_field;
use crate::json;

/// These change only the reply's JSON.
const REPORTS: [&str; 3] = ["prompt_logprobs", "return_token_ids", "return_tokens_as_token_ids"];

/// The controls that were given as flags, by name.
pub struct Controls(pub Map<String, Value>);

struct Control {
    field: String,
    flag: String,
    schema: Value,
}

static CONTROLS: LazyLock<Vec<Control>> = LazyLock::new(|| {
    let fields = schemas::controls().into_iter();
    fields.map(|(field, schema)| Control { flag: field.replace('_', "-"), field, schema }).collect()
});

impl Control {
    /// The JSON type of the value or of each item, and whether it is a list.
    fn shape(&self) -> (&str, bool) {
        match self.schema["type"][0].as_str() {
            Some("array") => (self.schema["items"]["type"].as_str().unwrap_or_default(), true),
            kind => (kind.unwrap_or_default(), false),
        }
    }

    fn arg(&'static self) -> Arg {
        let (kind, is_list) = self.shape();
        let about = self.schema["description"].as_str().unwrap_or_default().trim_end_matches('.');
        let mut arg =
            Arg::new(self.field.as_str()).long(self.flag.as_str()).help_heading("Decoding").help(about);
        if is_list {
            arg = arg.action(ArgAction::Append).help(format!("{about}. May be repeated"));
        }
        if REPORTS.contains(&self.field.as_str()) {
            arg = arg.requires("json");
        }
        let arg = arg.allow_negative_numbers(true).value_parser(move |text: &str| parse(kind, text));
        match kind {
            "boolean" => {
                arg.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
            }
            "integer" => arg.value_name("N").value_delimiter(is_list.then_some(',')),
            "number" => arg.value_name("X"),
            "object" => arg.value_name("JSON"),
            _ => arg.value_name("TEXT").allow_hyphen_values(true),
        }
    }
}

fn parse(kind: &str, text: &str) -> Result<Value, &'static str> {
    let number = || text.parse().ok().filter(|number: &f64| number.is_finite());
    let object = || json::parse(text.as_bytes()).ok().filter(Value::is_object);
    match kind {
        "boolean" => text.parse::<bool>().map(Value::from).or(Err("expected true or false")),
        "integer" => text.parse::<i64>().map(Value::from).or(Err("expected a whole number")),
        "number" => number().map(Value::from).ok_or("expected a number"),
        "object" => object().ok_or("expected a JSON object"),
        "string" => Ok(text.into()),
        _ => Ok(object().unwrap_or(text.into())),
    }
}

impl Controls {
    /// Those that the struct `T` declares.
    pub fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        json::read(self.0.clone()).map_err(|error| anyhow!("{}: {}", flag_of(&error.path), error.problem))
    }
}

/// What the user knows a request's field as.
pub fn flag_of(path: &str) -> String {
    match top_field(path) {
        "messages" | "prompt" => "the prompt".to_owned(),
        "model" => "the model".to_owned(),
        "top_logprobs" => "--logprobs".to_owned(),
        field => format!("--{}", field.replace('_', "-")),
    }
}

impl Args for Controls {
    fn augment_args(command: Command) -> Command {
        command.args(CONTROLS.iter().map(Control::arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Controls {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = CONTROLS.iter().filter_map(|control| {
            let mut values = matches.get_many::<Value>(&control.field)?.cloned();
            Some((control.field.clone(), if control.shape().1 { values.collect() } else { values.next()? }))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
