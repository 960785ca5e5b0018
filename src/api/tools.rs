//! The fields that offer tools to the model.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Service;
use super::body::Body;
use super::error::{ApiError, Result, require};
use crate::chat::tools::{Tool, ToolChoice, ToolFormat};

#[derive(Deserialize, JsonSchema)]
pub struct ToolFields {
    /// Functions that the model may call: {"type": "function", "function": {"name", "description", "parameters"}}.
    tools: Option<Vec<Value>>,
    /// One of none, auto and required, or the function to call: {"type": "function", "function": {"name"}}.
    tool_choice: Option<Value>,
    /// Whether a reply may hold several calls; true by default.
    parallel_tool_calls: Option<bool>,
}

/// Tools that the model may call in this reply.
pub struct Offer {
    pub format: &'static ToolFormat,
    pub tools: Vec<Tool>,
    pub choice: ToolChoice,
    pub parallel: bool,
}

/// The descriptions for the template, and the offer if calls are possible.
pub fn read(service: &Service, body: &mut Body) -> Result<(Vec<Value>, Option<Offer>)> {
    let ToolFields { tools, tool_choice, parallel_tool_calls } = body.read()?;
    let descriptions = tools.unwrap_or_default();
    let tools = descriptions.iter().enumerate().map(|(index, description)| {
        tool(description)
            .map_err(|problem| ApiError::invalid(&format!("tools[{index}]"), problem).param("tools"))
    });
    let tools = tools.collect::<Result<Vec<_>>>()?;
    let mut names = HashSet::new();
    for tool in &tools {
        require!(names.insert(&tool.name), "tools", "two are named {:?}", tool.name);
    }

    let choice = tool_choice.map_or(Ok(Some(ToolChoice::Auto)), |choice| self::choice(&choice))?;
    let is_forced = matches!(choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
    require!(!is_forced || !tools.is_empty(), "tool_choice", "needs `tools`");
    let Some(choice) = choice.filter(|_| !tools.is_empty()) else { return Ok((descriptions, None)) };
    let Some(format) = service.tool_format else {
        require!(
            !is_forced,
            "tool_choice",
            "this model's chat template has no known tool format; start the server with --tool-call-parser"
        );
        // Front ends send tools unasked, so this is no error.
        body.ignore("tools");
        return Ok((Vec::new(), None));
    };
    Ok((descriptions, Some(Offer { format, tools, choice, parallel: parallel_tool_calls.unwrap_or(true) })))
}

/// Templates print a description as it stands, so the client's order of keys would change the prompt.
/// That of the schema stays, since the arguments are written in it.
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

fn tool(description: &Value) -> Result<Tool, String> {
    #[derive(Deserialize)]
    struct Function {
        name: String,
        parameters: Option<Value>,
        strict: Option<bool>,
    }
    let function = description["function"].as_object().filter(|_| description["type"] == "function");
    let function = function.ok_or(r#"a tool must be {"type": "function", "function": {…}}"#)?;
    let Function { name, parameters, strict } =
        serde_json::from_value(function.clone().into()).map_err(|error| error.to_string())?;
    Ok(Tool { name, parameters, strict: strict.unwrap_or(false) })
}

fn choice(field: &Value) -> Result<Option<ToolChoice>> {
    match (field.as_str(), field["function"]["name"].as_str()) {
        (Some("none"), _) => Ok(None),
        (Some("auto"), _) => Ok(Some(ToolChoice::Auto)),
        (Some("required"), _) => Ok(Some(ToolChoice::Required)),
        (_, Some(name)) if field["type"] == "function" => Ok(Some(ToolChoice::Named(name.to_owned()))),
        _ => Err(ApiError::invalid(
            "tool_choice",
            r#"must be none, auto, required or {"type": "function", "function": {"name": …}}"#,
        )),
    }
}
