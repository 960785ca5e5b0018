//! `POST /v1/messages/count_tokens`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::prompt::{self, Prompt};
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result};
use crate::dialects::route::{Answer, Work, to_json};
use crate::generate::{self, FieldNames, Input, LoadedModel, Server, Ticket};

#[derive(Serialize, JsonSchema)]
pub struct TokenCount {
    /// The whole prompt, cached or not.
    input_tokens: usize,
}

pub struct Count {
    input: Input,
    names: FieldNames,
}

pub fn count_tokens(body: &mut Body) -> Result<Count> {
    let Prompt { chat, names, reply: _ } = prompt::read(body)?;
    Ok(Count { input: Input::Chat(chat), names })
}

impl Work for Count {
    type Output = Answer;

    fn check(&self, server: &Server) -> Result<()> {
        generate::check_limits(server, &self.input, None)
            .map_err(|error| ApiError::from_core(error, &self.names))
    }

    fn run(self, server: &Server, model: &Arc<LoadedModel>, mut ticket: Ticket) -> Result<Answer> {
        let tokens = generate::tokenize(server, model, &mut ticket, self.input);
        let (tokens, ignored) = tokens.map_err(|error| ApiError::from_core(error, &self.names))?;
        let ignored = ignored.iter().map(|field| self.names.path(field)).collect();
        Ok(Answer {
            json: to_json(&TokenCount { input_tokens: tokens.len() }),
            tokens: tokens.len(),
            ignored,
        })
    }
}
