//! `tool_choice`, which routes spell alike but for one level of nesting.

use serde_json::Value;

use crate::chat::tools::ToolChoice;
use crate::dialects::error::{ApiError, Result};
use crate::generate::Chat;

/// Where an object has its members.
#[derive(Clone, Copy)]
pub enum Members {
    /// `{"type": "function", "function": {"name": …}}`
    Nested,
    /// `{"type": "function", "name": …}`
    BesideType,
}

impl Members {
    /// Those of `object`, if its type is `kind`.
    fn of<'a>(self, object: &'a Value, kind: &str) -> Option<&'a Value> {
        (object["type"] == kind).then(|| match self {
            Self::Nested => &object[kind],
            Self::BesideType => object,
        })
    }

    fn function_name(self, object: &Value) -> Option<String> {
        self.of(object, "function")?["name"].as_str().map(str::to_owned)
    }

    fn function_shape(self) -> &'static str {
        match self {
            Self::Nested => r#"{"type": "function", "function": {"name": …}}"#,
            Self::BesideType => r#"{"type": "function", "name": …}"#,
        }
    }
}

/// Sets which of its functions `chat` may or must call.
pub fn read(field: &Value, members: Members, chat: &mut Chat) -> Result<()> {
    let refusal = |rule| ApiError::invalid("tool_choice", format!("{rule} {}", members.function_shape()));
    let mut mode = field;
    if let Some(allowed) = members.of(field, "allowed_tools") {
        let tools = allowed["tools"].as_array().filter(|_| allowed["mode"].is_string());
        let names = tools.and_then(|tools| tools.iter().map(|tool| members.function_name(tool)).collect());
        let names =
            names.ok_or_else(|| refusal("allowed_tools needs a `mode`, and `tools` that are each"))?;
        (mode, chat.allowed_tools) = (&allowed["mode"], Some(names));
    }
    chat.tool_choice = match (mode.as_str(), members.function_name(mode)) {
        (Some("none"), _) => None,
        (Some("auto"), _) => Some(ToolChoice::Auto),
        (Some("required"), _) => Some(ToolChoice::Required),
        (_, Some(name)) => Some(ToolChoice::Named(name)),
        _ => return Err(refusal("must be none, auto, required, an object of the type allowed_tools, or")),
    };
    Ok(())
}
