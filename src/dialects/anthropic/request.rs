//! Reads a request for a message.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::events::{MessageWriter, Settings};
use super::prompt::{self, Prompt, ReplySettings};
use crate::chat::Ending;
use crate::dialects::body::Body;
use crate::dialects::constraints::Format;
use crate::dialects::error::{Result, require};
use crate::dialects::fields::{self, Route};
use crate::dialects::route::Translation;
use crate::generate::Input;

#[derive(Deserialize, JsonSchema)]
pub struct MessageFields {
    /// Strings that end the output, and are left out of it.
    stop_sequences: Option<Vec<String>>,
    /// An older name of output_config.format.
    output_format: Option<Map<String, Value>>,
    /// Sends the reply as server-sent events.
    stream: Option<bool>,
}

const STATELESS: &str = "this server stores nothing; send the whole conversation in `messages`";
const CHAT_ONLY: &str = "use /v1/chat/completions";

/// Fields that this route cannot honour, each with the value, if any, at which it asks for nothing.
pub const REFUSED: [(&str, &str, &str); 9] = [
    ("container", "", STATELESS),
    ("thread", "", STATELESS),
    ("resumption", "", STATELESS),
    ("mcp_servers", "[]", "this server runs no tools; offer them in `tools`"),
    ("n", "1", CHAT_ONLY),
    ("use_beam_search", "false", CHAT_ONLY),
    ("response_format", "", "use `output_config.format`"),
    ("reasoning_effort", "", "use `output_config.effort`"),
    ("max_completion_tokens", "", "use `max_tokens`"),
];

pub fn read(body: &mut Body) -> Result<Translation> {
    let MessageFields { stop_sequences, output_format, stream } = body.read()?;
    body.refuse(&REFUSED)?;
    let Prompt { chat, names, reply: ReplySettings { format, thinking_budget, hides_thinking } } =
        prompt::read(body)?;
    require!(
        format.is_none() || output_format.is_none(),
        "output_format",
        "is another name of `output_config.format`"
    );
    let format = [("output_config.format", format), ("output_format", output_format)]
        .into_iter()
        .find_map(|(field, members)| Some(Format { field, members: members?, schema_path: &["schema"] }));
    let is_prefilled = chat.conversation.ending == Ending::Continue;
    let format_field = format.as_ref().map(|format| format.field);
    let route = Route { id_prefix: "msg_", input: Input::Chat(chat), names, max_tokens: None, format };
    let (mut request, mut names) = fields::read(body, route)?;
    // The format would hold for the new text alone, and the two together would not fit it.
    require!(
        !is_prefilled || format_field != Some(names.constraint),
        names.constraint,
        "cannot be used with a prefilled reply; end `messages` with a user's message"
    );
    if let Some(stops) = stop_sequences {
        request.output.stop.get_or_insert_default().extend(stops);
        names.exceptions.push(("stop".into(), "stop_sequences".to_owned()));
    }
    if let Some(budget) = thinking_budget.map(i64::from) {
        let agrees = *request.sampling.thinking_budget.get_or_insert(budget) == budget;
        require!(
            agrees,
            "thinking_budget",
            "differs from `thinking.budget_tokens`, of which it is another name"
        );
    }
    (request.is_streamed, request.may_only_read) = (stream == Some(true), true);
    let settings =
        Settings { is_streamed: request.is_streamed, hides_thinking, max_tokens: request.output.max_tokens };
    Ok(Translation { request, names, writer: Box::new(move |header| MessageWriter::boxed(header, settings)) })
}
