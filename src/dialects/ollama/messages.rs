//! Reads `messages`. Calls and results may come with no ids, so they are paired here.

use std::collections::{HashMap, HashSet, VecDeque};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::chat::{Content, Message, Part, PastCall, Role};
use crate::dialects::body::Body;
use crate::dialects::conversation::past_call;
use crate::dialects::error::{ApiError, Result};
use crate::generate::{Image, ImageSource};

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a message")]
#[schemars(rename = "OllamaMessage")]
pub struct WireMessage {
    /// One of system, user, assistant and tool.
    role: String,
    content: Option<String>,
    thinking: Option<String>,
    /// Image files in base64.
    images: Option<Vec<String>>,
    tool_calls: Option<Vec<WireCall>>,
    /// The function whose call a tool message answers.
    tool_name: Option<String>,
    /// The call that a tool message answers. Without it, results answer the calls in order.
    tool_call_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a tool call")]
#[schemars(rename = "OllamaPastCall")]
struct WireCall {
    id: Option<String>,
    function: WireFunction,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a function's name and arguments")]
#[schemars(rename = "OllamaPastFunction")]
struct WireFunction {
    name: String,
    /// A JSON object.
    arguments: Option<Value>,
}

pub fn read(body: &Body, given: Vec<WireMessage>) -> Result<(Vec<Message>, Vec<Image>)> {
    let calls = given.iter().flat_map(|message| message.tool_calls.iter().flatten());
    body.limits
        .check_quoted_json("messages", calls.filter_map(|call| call.function.arguments.as_ref()?.as_str()))?;
    let (mut messages, mut pictures, mut pairs) = (Vec::new(), Vec::new(), Pairs::default());
    for (index, message) in given.into_iter().enumerate() {
        let WireMessage { role, content: text, thinking, images, tool_calls, tool_name, tool_call_id } =
            message;
        let role = Role::deserialize(Value::from(role.to_lowercase()))
            .map_err(|problem| ApiError::invalid(&format!("messages[{index}].role"), problem))?;
        let mut message = Message {
            content: content(text.unwrap_or_default(), images.unwrap_or_default(), &mut pictures),
            reasoning: present(thinking),
            calls: pairs.calls(tool_calls.unwrap_or_default()),
            ..Message::new(role, "")
        };
        if role == Role::Tool {
            let (id, name) = pairs.result(present(tool_call_id), present(tool_name));
            (message.call_id, message.name) = (Some(id), name);
        }
        messages.push(message);
    }
    Ok((messages, pictures))
}

/// The images come before the text, and are added to `pictures`.
pub fn content(text: String, images: Vec<String>, pictures: &mut Vec<Image>) -> Content {
    if images.is_empty() {
        return Content::Text(text);
    }
    let mut parts = vec![Part::Image; images.len()];
    parts.extend(present(Some(text)).map(|text| Part::Text { text }));
    pictures.extend(images.into_iter().map(|data| {
        // Base64 has no colon.
        let url = if data.contains(':') { data } else { format!("data:;base64,{data}") };
        Image { source: ImageSource::Url(url), detail: Default::default() }
    }));
    Content::Parts(parts)
}

fn present(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Gives each call an id, and each result that of its call.
#[derive(Default)]
struct Pairs {
    /// An id depends only on what came before it, so that a longer conversation keeps its cached prefix.
    ids_made: usize,
    /// The ids of the latest calls, in order: each function's under its name, and all of them under none.
    latest: HashMap<Option<String>, VecDeque<String>>,
    unanswered: HashSet<String>,
}

impl Pairs {
    fn calls(&mut self, calls: Vec<WireCall>) -> Vec<PastCall> {
        if !calls.is_empty() {
            (self.latest, self.unanswered) = Default::default();
        }
        let read = |WireCall { id, function: WireFunction { name, arguments } }| {
            let id = present(id).unwrap_or_else(|| self.new_id());
            for key in [Some(name.clone()), None] {
                self.latest.entry(key).or_default().push_back(id.clone());
            }
            self.unanswered.insert(id.clone());
            past_call(Some(id), name, arguments.unwrap_or_default())
        };
        calls.into_iter().map(read).collect()
    }

    /// The id of a result, and its function's name if no call tells that.
    fn result(&mut self, id: Option<String>, name: Option<String>) -> (String, Option<String>) {
        if let Some(id) = id.clone().filter(|id| self.unanswered.remove(id)) {
            return (id, None);
        }
        // Some clients drop the ids of calls, and keep those of results.
        let mut waiting = std::iter::from_fn(|| self.latest.get_mut(&name)?.pop_front());
        match waiting.find(|id| self.unanswered.remove(id)) {
            Some(id) => (id, None),
            None => (id.unwrap_or_else(|| self.new_id()), name),
        }
    }

    fn new_id(&mut self) -> String {
        self.ids_made += 1;
        format!("call_{}", self.ids_made)
    }
}
