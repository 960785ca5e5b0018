//! Reads `tools` and `tool_choice`.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::chat::tools::ToolChoice;
use crate::dialects::body::Body;
use crate::dialects::conversation::FORCES_BUILT_IN;
use crate::dialects::error::{ApiError, Result, require};
use crate::generate::{Chat, Function};

/// The members that the model is shown, each with its name in a chat template.
const MEMBERS: [(&str, &str); 5] = [
    ("name", "name"),
    ("description", "description"),
    ("input_schema", "parameters"),
    ("strict", "strict"),
    ("input_examples", "input_examples"),
];

#[derive(Deserialize, JsonSchema)]
pub struct ToolFields {
    /// Tools that the model may call: {"name", "description", "input_schema"}. Built-in ones are set aside.
    tools: Option<Vec<Map<String, Value>>>,
    /// Whether the model may or must call a tool.
    tool_choice: Option<Choice>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a `type`")]
#[schemars(rename = "AnthropicToolChoice")]
struct Choice {
    r#type: Mode,
    /// With the type tool, the one to call.
    name: Option<String>,
    /// Allows only one call in a reply.
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Mode {
    #[default]
    Auto,
    Any,
    Tool,
    None,
}

pub struct Tools {
    /// Those that the model knows of.
    functions: Vec<Function>,
    /// Those that it will learn of from a `tool_reference`, by name, each with its place in `tools`.
    deferred: HashMap<String, (usize, Function)>,
    /// The names of those that are set aside.
    built_in: Vec<String>,
    choice: Choice,
}

impl Tools {
    pub fn read(body: &mut Body) -> Result<Self> {
        let ToolFields { tools, tool_choice } = body.read()?;
        let (tools, choice) = (tools.unwrap_or_default(), tool_choice.unwrap_or_default());
        // A built-in search is set aside, and the tools that it would have found must not be lost with it.
        let can_defer = !tools.iter().any(|tool| kind(tool).starts_with("tool_search"));
        let (mut functions, mut deferred, mut built_in) = (Vec::new(), HashMap::new(), Vec::new());
        for (index, mut tool) in tools.into_iter().enumerate() {
            let path = format!("tools[{index}]");
            require!(
                kind(&tool) != "function",
                &path,
                "on this route a tool has a `name` and an `input_schema`, and no `type`"
            );
            let name = tool.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            if kind(&tool) != "custom" {
                built_in.push(name);
                body.ignore(path);
                continue;
            }
            require!(
                tool.get("input_schema").is_some_and(|schema| !schema.is_null()),
                &format!("{path}.input_schema"),
                "is required"
            );
            let defers = can_defer && tool.get("defer_loading") == Some(&Value::Bool(true));
            let members = MEMBERS
                .into_iter()
                .filter_map(|(own, name)| Some((name.to_owned(), tool.shift_remove(own)?)));
            let function = Function::new(members.filter(|(_, value)| !value.is_null()).collect());
            let function = function.map_err(|error| ApiError::invalid(&path, error))?;
            if defers && choice.name.as_ref() != Some(&name) {
                require!(
                    deferred.insert(name, (index, function)).is_none(),
                    &path,
                    "has the name of another tool"
                );
            } else {
                functions.push(function);
            }
        }
        Ok(Self { functions, deferred, built_in, choice })
    }

    /// Lets the model call a deferred tool, and returns the text that tells it so. The tool is described
    /// there and not with the others, so that the prompt's start stays as it was.
    pub fn load(&mut self, name: String) -> String {
        let Some((_, mut function)) = self.deferred.remove(&name) else { return name };
        function.is_listed = false;
        self.functions.push_mut(function).description().to_string()
    }

    pub fn offer(mut self, body: &mut Body, chat: &mut Chat) -> Result<()> {
        // With no tool to search by, the model could never learn of the deferred ones.
        if self.functions.is_empty() && !self.deferred.is_empty() {
            let in_order = BTreeMap::from_iter(self.deferred.into_values());
            self.functions.extend(in_order.into_values());
            body.ignore("tools.defer_loading");
        }
        let Choice { r#type, name, disable_parallel_tool_use } = self.choice;
        chat.tool_choice = match (r#type, name) {
            (Mode::Auto, _) => Some(ToolChoice::Auto),
            (Mode::Any, _) => Some(ToolChoice::Required),
            (Mode::Tool, Some(name)) => Some(ToolChoice::Named(name)),
            (Mode::Tool, None) => {
                return Err(ApiError::invalid("tool_choice", "the type tool needs a `name`"));
            }
            (Mode::None, _) => None,
        };
        let forces_built_in = match &chat.tool_choice {
            Some(ToolChoice::Required) => self.functions.is_empty() && !self.built_in.is_empty(),
            Some(ToolChoice::Named(name)) => {
                self.built_in.contains(name) && self.functions.iter().all(|function| function.name() != name)
            }
            _ => false,
        };
        require!(!forces_built_in, "tool_choice", "{FORCES_BUILT_IN}");
        (chat.functions, chat.parallel_calls) = (self.functions, disable_parallel_tool_use != Some(true));
        Ok(())
    }
}

fn kind(tool: &Map<String, Value>) -> &str {
    tool.get("type").and_then(Value::as_str).unwrap_or("custom")
}
