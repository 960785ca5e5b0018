//! The limits that can be checked at once, before anything is rendered, tokenized or compiled.

use crate::generate::error::{Error, Field, Result, require};
use crate::generate::request::Input;
use crate::generate::server::Server;

pub const MAX_PROMPTS: usize = 1024;

/// Checks the number and the size of the prompts. `n` is the number of choices for each.
pub fn check_limits(server: &Server, input: &Input, n: Option<i64>) -> Result<()> {
    let (prompts, longest_text) = match input {
        Input::Text(text) => {
            let suffix = text.suffix.as_ref().map_or(0, String::len);
            (text.prompts(), text.texts.iter().map(|text| text.len() + suffix).max().unwrap_or(0))
        }
        Input::Chat(chat) => {
            let messages = &chat.conversation.messages;
            require!(!messages.is_empty(), Field::Input, "is required, with at least one message");
            (1, messages.iter().map(|message| message.content.text("").len()).sum())
        }
    };
    require!(
        (1..=MAX_PROMPTS).contains(&prompts),
        Field::Input,
        "is required, with 1 to {MAX_PROMPTS} prompts, not {prompts}"
    );
    let (n, limit) = (n.unwrap_or(1).max(1) as usize, server.limits.choices);
    require!(
        prompts.saturating_mul(n) <= limit,
        if n > 1 { "n".into() } else { Field::Input },
        "{prompts} prompts with {n} choices each are more than {limit} choices (--max-choices)"
    );
    check_text_size(server, Field::Input, longest_text)
}

pub fn check_text_size(server: &Server, field: Field, bytes: usize) -> Result<()> {
    let limit = server.limits.prompt_bytes;
    if bytes > limit {
        let problem = format!("has {bytes} bytes of text, and the limit is {limit} (--max-prompt-size)");
        return Err(Error::too_long(field, problem));
    }
    Ok(())
}
