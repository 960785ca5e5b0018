//! Reads tools of every kind as the plain functions that models know.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::dialects::conversation::FORCES_BUILT_IN;
use crate::generate::Function;
use crate::grammar::Constraint;

/// The name that the model knows the client's search for tools by.
pub const SEARCH: &str = "tool_search";
/// OpenAI's name for where a tool is that has no namespace.
const DEFAULT_NAMESPACE: &str = "functions";
/// The name of each of its tools repeats it.
const MAX_NAMESPACE_BYTES: usize = 256;

/// Which item a call comes back as.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CallKind {
    #[default]
    Function,
    Custom,
    Search,
}

/// A tool as the client knows it.
#[derive(Clone, Default)]
pub struct Callee {
    pub kind: CallKind,
    pub name: String,
    pub namespace: Option<String>,
}

/// Tools in order, each under the name that the model knows it by.
#[derive(Default)]
pub struct Tools {
    entries: Vec<(Callee, Function)>,
    /// What has no effect, such as `tools.web_search`.
    pub ignored: Vec<String>,
}

#[derive(Deserialize)]
struct Namespace {
    name: String,
    description: Option<String>,
    tools: Vec<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Custom {
    description: Option<String>,
    format: Option<InputFormat>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", expecting = "an object")]
enum InputFormat {
    Text,
    Grammar { syntax: GrammarSyntax, definition: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum GrammarSyntax {
    Lark,
    Regex,
}

/// The name that the model knows a tool by.
pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        None | Some("" | DEFAULT_NAMESPACE) => name.to_owned(),
        Some(namespace) => format!("{}__{name}", namespace.strip_suffix("__").unwrap_or(namespace)),
    }
}

impl Callee {
    fn flat_name(&self) -> String {
        flat_name(self.namespace.as_deref(), &self.name)
    }
}

impl Tools {
    pub fn add(&mut self, tool: Map<String, Value>) -> Result<(), String> {
        if tool.get("type").is_none_or(|kind| kind != "namespace") {
            return self.add_member(tool, None);
        }
        let Namespace { name, description, mut tools } = parse(tool)?;
        if name.len() > MAX_NAMESPACE_BYTES {
            return Err(format!("a namespace's name is over {MAX_NAMESPACE_BYTES} bytes"));
        }
        // Once is enough, and it may be long.
        if let Some((about, first)) = description.filter(|text| !text.is_empty()).zip(tools.first_mut()) {
            let own = first.get("description").and_then(Value::as_str).unwrap_or_default();
            let both = format!("{about}\n\n{own}");
            first.insert("description".to_owned(), both.trim_end().into());
        }
        tools.into_iter().try_for_each(|tool| self.add_member(tool, Some(name.clone())))
    }

    fn add_member(&mut self, mut tool: Map<String, Value>, namespace: Option<String>) -> Result<(), String> {
        tool.retain(|_, value| !value.is_null());
        let Some(Value::String(kind)) = tool.shift_remove("type") else {
            return Err("a tool needs a `type`".to_owned());
        };
        let kind = match kind.as_str() {
            "function" => CallKind::Function,
            "custom" => CallKind::Custom,
            SEARCH if tool.shift_remove("execution").is_some_and(|side| side == "client") => {
                tool.insert("name".to_owned(), SEARCH.into());
                CallKind::Search
            }
            "namespace" => return Err("a namespace cannot hold another".to_owned()),
            built_in => {
                self.ignored.push(format!("tools.{built_in}"));
                return Ok(());
            }
        };
        let name = tool.get("name").and_then(Value::as_str);
        let name = name.ok_or("on this route a tool has its `name` beside its `type`")?.to_owned();
        if tool.shift_remove("defer_loading").is_some_and(|flag| flag == true) {
            self.ignored.push("tools.defer_loading".to_owned());
        }
        let callee = Callee { kind, name, namespace };
        let function = if kind == CallKind::Custom {
            let Custom { description, format } = parse(tool)?;
            let constraint = format.and_then(InputFormat::constraint);
            Function::with_raw_input(callee.flat_name(), description.unwrap_or_default(), constraint)
        } else {
            tool["name"] = callee.flat_name().into();
            Function::new(tool).map_err(|error| error.to_string())?
        };
        self.entries.push((callee, function));
        Ok(())
    }

    /// Describes the tools for a message, and so keeps them out of the template's list. That list is at the
    /// start of the prompt, all of which would be read again if it grew.
    pub fn move_to_message(&mut self) -> String {
        self.ignored.retain(|name| name != "tools.defer_loading");
        self.entries.iter_mut().for_each(|(_, function)| function.is_listed = false);
        Value::from_iter(self.entries.iter().map(|(_, function)| function.description().clone())).to_string()
    }

    pub fn append(&mut self, mut later: Self) {
        self.entries.append(&mut later.entries);
        self.ignored.append(&mut later.ignored);
    }

    /// Adds the tools that a conversation brought. One whose name is taken replaces the earlier one.
    pub fn update(&mut self, mut later: Self) {
        let names = self.entries.iter().map(|(callee, _)| callee.flat_name());
        let mut places: HashMap<_, _> = names.zip(0..).collect();
        for (callee, mut function) in later.entries {
            let place = *places.entry(callee.flat_name()).or_insert(self.entries.len());
            if let Some(earlier) = self.entries.get_mut(place) {
                function.is_listed |= earlier.1.is_listed;
                *earlier = (callee, function);
            } else {
                self.entries.push((callee, function));
            }
        }
        self.ignored.append(&mut later.ignored);
    }

    /// `tool_choice`, with each tool that it names as a function under its flat name, and with no built-in one.
    pub fn flat_choice(&mut self, choice: &Value) -> Result<Value, &'static str> {
        let has_search = self.entries.iter().any(|(callee, _)| callee.kind == CallKind::Search);
        let is_built_in = |tool: &Value| match tool["type"].as_str() {
            None | Some("function" | "custom" | "namespace" | "allowed_tools") => false,
            Some(kind) => kind != SEARCH || !has_search,
        };
        let has_only_built_in = self.entries.is_empty() && !self.ignored.is_empty();
        if is_built_in(choice) || (choice == "required" && has_only_built_in) {
            return Err(FORCES_BUILT_IN);
        }
        let is_required = choice["mode"] == "required";
        let function = |name: String| json!({"type": "function", "name": name});
        let named = |tool: &Value| match (tool["type"].as_str(), tool["name"].as_str()) {
            (Some("function" | "custom"), Some(name)) => {
                function(flat_name(tool["namespace"].as_str(), name))
            }
            (Some(SEARCH), _) => function(SEARCH.to_owned()),
            _ => tool.clone(),
        };
        let mut choice = named(choice);
        if let Some(Value::Array(allowed)) = choice.get_mut("tools") {
            let set_aside = Vec::from_iter(allowed.extract_if(.., |tool| is_built_in(tool)));
            if is_required && allowed.is_empty() && !set_aside.is_empty() {
                return Err(FORCES_BUILT_IN);
            }
            let kinds = set_aside.iter().filter_map(|tool| tool["type"].as_str());
            self.ignored.extend(kinds.map(|kind| format!("tools.{kind}")));
            let spaces = Vec::from_iter(allowed.extract_if(.., |tool| tool["type"] == "namespace"));
            let spaces = HashSet::<_>::from_iter(spaces.iter().filter_map(|space| space["name"].as_str()));
            let callees = self.entries.iter().map(|(callee, _)| callee);
            let members =
                callees.filter(|it| it.namespace.as_deref().is_some_and(|own| spaces.contains(own)));
            *allowed = allowed.iter().map(named).chain(members.map(|it| function(it.flat_name()))).collect();
        }
        Ok(choice)
    }

    /// The functions, and by the name of each what its calls come back as.
    pub fn into_parts(self) -> (Vec<Function>, HashMap<String, Callee>) {
        self.entries.into_iter().map(|(callee, function)| (function, (callee.flat_name(), callee))).unzip()
    }
}

impl InputFormat {
    fn constraint(self) -> Option<Constraint> {
        match self {
            Self::Text => None,
            Self::Grammar { syntax: GrammarSyntax::Lark, definition } => {
                Some(Constraint::Grammar(definition))
            }
            Self::Grammar { syntax: GrammarSyntax::Regex, definition } => Some(Constraint::Regex(definition)),
        }
    }
}

fn parse<T: for<'de> Deserialize<'de>>(tool: Map<String, Value>) -> Result<T, String> {
    T::deserialize(tool).map_err(|error| error.to_string())
}
