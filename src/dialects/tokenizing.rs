//! The work of a route that tokenizes a prompt and generates nothing.

use super::error::{ApiError, Result};
use super::route::{Answer, Work};
use crate::generate::{self, FieldNames, Input, Served, Server, Ticket};
use crate::text::TokenId;

pub struct Tokenize {
    pub input: Input,
    pub names: FieldNames,
    pub reply: MakeReply,
}

/// Makes the reply's JSON from the prompt's tokens.
pub type MakeReply = Box<dyn FnOnce(&Served, Vec<TokenId>) -> String + Send>;

impl Work for Tokenize {
    type Output = Answer;

    fn check(&self, server: &Server) -> Result<()> {
        generate::check_limits(server, &self.input, None)
            .map_err(|error| ApiError::from_core(error, &self.names))
    }

    fn run(self, server: &Server, model: &Served, mut ticket: Ticket) -> Result<Answer> {
        let tokens = generate::tokenize(server, model, &mut ticket, self.input);
        let (tokens, ignored) = tokens.map_err(|error| ApiError::from_core(error, &self.names))?;
        let ignored = ignored.iter().map(|field| self.names.path(field)).collect();
        Ok(Answer { tokens: tokens.len(), json: (self.reply)(model, tokens), ignored })
    }
}
