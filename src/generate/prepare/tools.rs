//! Decides whether a chat's reply may call tools.

use std::collections::HashSet;

use serde_json::Value;

use super::context::Preparation;
use crate::chat::tools::{Tool, ToolChoice, ToolFormat};
use crate::generate::error::{Result, require};
use crate::generate::request::Chat;

/// Whether a reply may have calls.
#[derive(Default)]
pub enum Calls {
    /// The model is shown no tools, or has no known format.
    #[default]
    Unexpected,
    Forbidden(&'static ToolFormat, Vec<Tool>),
    Allowed(Callable),
}

/// Tools that the model may call in this reply.
pub struct Callable {
    pub format: &'static ToolFormat,
    pub tools: Vec<Tool>,
    pub choice: ToolChoice,
    pub parallel: bool,
}

impl Preparation<'_> {
    /// Moves the chat's functions into its conversation, for the template.
    pub(super) fn offer_tools(&mut self, chat: &mut Chat) -> Result<Calls> {
        // A template that lists no tools does not tell the model how to call any.
        let lists_all = chat.functions.iter().all(|function| !function.is_listed);
        let functions = chat.functions.drain(..).map(|function| {
            (function.tool, (lists_all || function.is_listed).then_some(function.description))
        });
        let (mut tools, descriptions): (Vec<_>, Vec<_>) = functions.unzip();
        let mut names = HashSet::new();
        for tool in &tools {
            require!(names.insert(&tool.name), "tools", "two are named {:?}", tool.name);
        }
        if let Some(allowed) = &chat.allowed_tools {
            for name in allowed {
                require!(
                    names.contains(name),
                    "tool_choice",
                    "allows {name:?}, which is not among the tools"
                );
            }
            // Where none is allowed, all are forbidden.
            if allowed.is_empty() && chat.tool_choice == Some(ToolChoice::Auto) {
                chat.tool_choice = None;
            } else {
                let allowed = HashSet::<_>::from_iter(allowed);
                tools.retain(|tool| allowed.contains(&tool.name));
            }
        }
        let is_forced = matches!(chat.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
        require!(!is_forced || !tools.is_empty(), "tool_choice", "needs `tools`");
        let choice = chat.tool_choice.take().filter(|_| !tools.is_empty());
        if choice.is_some() && self.model.tool_format.is_none() {
            require!(
                !is_forced,
                "tool_choice",
                "this model's chat template has no known tool format; start the server with --tool-call-parser"
            );
            // Front ends send tools unasked, so this is no error.
            self.ignore("tools");
            return Ok(Calls::Unexpected);
        }
        chat.conversation.tools.extend(descriptions.into_iter().flatten());
        let parallel = chat.parallel_calls;
        Ok(match (self.model.tool_format, choice) {
            (Some(format), Some(choice)) => Calls::Allowed(Callable { format, tools, choice, parallel }),
            (Some(format), None) if !tools.is_empty() => Calls::Forbidden(format, tools),
            _ => Calls::Unexpected,
        })
    }
}

/// Templates print a description as it stands, so the client's order of keys would change the prompt.
/// That of the schema stays, since its author chose it.
pub fn order_keys(description: &mut Value) {
    let lead_with = |object: &mut Value, keys: &[&str]| {
        let Some(members) = object.as_object_mut() else { return };
        members.sort_keys();
        let first = Vec::from_iter(keys.iter().filter_map(|&key| members.shift_remove_entry(key)));
        *members = first.into_iter().chain(std::mem::take(members)).collect();
    };
    lead_with(description, &["type", "function"]);
    if let Some(function) = description.get_mut("function") {
        lead_with(function, &["name", "description", "parameters"]);
    }
}
