//! Tokenizes an input without generating from it.

use super::context::{Preparation, one_at_a_time};
use super::limits::check_limits;
use crate::generate::error::{Field, Result};
use crate::generate::models::Served;
use crate::generate::queue::Ticket;
use crate::generate::request::Input;
use crate::generate::server::Server;
use crate::text::TokenId;

/// The tokens of a chat's prompt or of a text, however many they are, and the fields that had no effect.
pub fn tokenize(
    server: &Server,
    model: &Served,
    ticket: &mut Ticket,
    input: Input,
) -> Result<(Vec<TokenId>, Vec<Field>)> {
    check_limits(server, &input, None)?;
    if let (Served::Retrieval(model), Input::Text(text)) = (model, &input) {
        let (add_special_tokens, text) = (text.add_special_tokens.unwrap_or(true), text.texts.concat());
        let _turn = one_at_a_time(&text);
        ticket.abandonment.check()?;
        return Ok((model.tokenize(&text, add_special_tokens)?, Vec::new()));
    }
    let mut preparation = Preparation::new(server, model.generating()?, ticket);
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
