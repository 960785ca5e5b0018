//! Tokenizes an input without generating from it.

use super::context::Preparation;
use super::limits::check_limits;
use crate::generate::error::{Field, Result};
use crate::generate::loaded::LoadedModel;
use crate::generate::queue::Ticket;
use crate::generate::request::Input;
use crate::generate::server::Server;
use crate::text::TokenId;

/// The tokens of a chat's prompt or of a text, however many they are, and the fields that had no effect.
pub fn tokenize(
    server: &Server,
    model: &LoadedModel,
    ticket: &mut Ticket,
    input: Input,
) -> Result<(Vec<TokenId>, Vec<Field>)> {
    check_limits(server, &input, None)?;
    let mut preparation = Preparation::new(server, model, ticket);
    let tokens = match input {
        Input::Text(text) => {
            preparation.tokenize_raw(&text.texts.concat(), text.add_special_tokens.unwrap_or(true))?
        }
        Input::Chat(mut chat) => {
            preparation.offer_tools(&mut chat)?;
            preparation.chat_prompt(chat)?.prompt.tokens().to_vec()
        }
    };
    Ok((tokens, preparation.ignored))
}
