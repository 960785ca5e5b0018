//! `POST /v1/messages/count_tokens`.

use schemars::JsonSchema;
use serde::Serialize;

use super::prompt::{self, Prompt};
use crate::dialects::body::Body;
use crate::dialects::error::Result;
use crate::dialects::route::to_json;
use crate::dialects::tokenizing::{MakeReply, Tokenize};
use crate::generate::Input;

#[derive(Serialize, JsonSchema)]
pub struct TokenCount {
    /// The whole prompt, cached or not.
    input_tokens: usize,
}

pub fn count_tokens(body: &mut Body) -> Result<Tokenize> {
    let Prompt { chat, names, reply: _ } = prompt::read(body)?;
    let reply: MakeReply = Box::new(|_, tokens| to_json(&TokenCount { input_tokens: tokens.len() }));
    Ok(Tokenize { input: Input::Chat(chat), names, reply })
}
