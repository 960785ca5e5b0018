//! `POST /tokenize` and `POST /detokenize`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::messages;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result, require};
use crate::dialects::route::{Answer, Work, to_json};
use crate::dialects::tokenizing::{MakeReply, Tokenize};
use crate::generate::{self, FieldNames, Input, Served, Server, Ticket};
use crate::text::TokenId;

#[derive(Deserialize, JsonSchema)]
pub struct TokenizeFields {
    /// A text to tokenize, in place of messages.
    prompt: Option<String>,
    /// Adds each token's entry in the vocabulary.
    return_token_strs: Option<bool>,
    /// For the chat template, as in a chat.
    tools: Option<Vec<Value>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tokens {
    count: usize,
    max_model_len: usize,
    tokens: Vec<TokenId>,
    token_strs: Option<Vec<Option<String>>>,
}

pub fn tokenize(body: &mut Body) -> Result<Tokenize> {
    #[derive(Deserialize)]
    struct TextFields {
        add_special_tokens: Option<bool>,
    }
    let TokenizeFields { prompt, return_token_strs, tools } = body.read()?;
    require!(prompt.is_some() != body.has("messages"), "prompt", "give either `prompt` or `messages`");
    require!(!body.has("chat_template"), "chat_template", "clients may not send templates");
    let (name, input) = if let Some(text) = prompt {
        let TextFields { add_special_tokens } = body.read()?;
        let text = generate::Text { texts: vec![text], add_special_tokens, ..generate::Text::default() };
        ("prompt", Input::Text(text))
    } else {
        let mut chat = messages::read(body)?;
        chat.conversation.tools = tools.unwrap_or_default();
        ("messages", Input::Chat(chat))
    };
    let reply: MakeReply = Box::new(move |model, tokens| {
        let entries = || tokens.iter().map(|&token| model.token_entry(token)).collect();
        let (count, token_strs) = (tokens.len(), (return_token_strs == Some(true)).then(entries));
        to_json(&Tokens { count, max_model_len: model.context_len(), tokens, token_strs })
    });
    Ok(Tokenize { input, names: FieldNames::new(name), reply })
}

#[derive(Deserialize, JsonSchema)]
pub struct DetokenizeFields {
    /// The ids to turn into text.
    tokens: Option<Vec<i64>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Text {
    prompt: String,
}

pub struct Detokenize(Vec<i64>);

pub fn detokenize(body: &mut Body) -> Result<Detokenize> {
    let DetokenizeFields { tokens } = body.read()?;
    tokens.map(Detokenize).ok_or_else(|| ApiError::invalid("tokens", "is required"))
}

impl Work for Detokenize {
    type Output = Answer;

    fn check(&self, _: &Server) -> Result<()> {
        Ok(())
    }

    fn run(self, _: &Server, model: &Served, _turn: Ticket) -> Result<Answer> {
        let tokens = self.0.len();
        Ok(Answer { json: to_json(&Text { prompt: model.detokenize(self.0)? }), tokens, ignored: Vec::new() })
    }
}
