//! Takes off each prompt the last tokens that token healing lets the model choose again.

use std::sync::Arc;

use super::context::Preparation;
use crate::chat::Ending;
use crate::engine::{Prompt, PromptInput};
use crate::generate::error::{Result, require};
use crate::generate::request::Input;
use crate::sampling::Healing;
use crate::text::{TextRules, TokenId};

impl Preparation<'_> {
    /// Whether a request that asks for token healing has a text to go on with.
    pub(super) fn may_heal(&mut self, input: &Input, scores_prompt: bool) -> Result<bool> {
        require!(!scores_prompt, "token_healing", "cannot be used with `prompt_logprobs`");
        match input {
            Input::Text(text) => {
                require!(!text.echo, "token_healing", "cannot be used with `echo`");
                require!(text.embeddings.is_empty(), "token_healing", "cannot be used with `prompt_embeds`");
            }
            Input::Chat(chat) if chat.conversation.ending != Ending::Continue => {
                self.ignore("token_healing");
                return Ok(false);
            }
            Input::Chat(_) => {}
        }
        Ok(true)
    }

    /// With a suffix, the text to go on with ends at the token `before_suffix`.
    pub(super) fn heal(
        &mut self,
        prompts: &mut [Prompt],
        before_suffix: Option<TokenId>,
        rules: &Arc<TextRules>,
    ) {
        let mut is_hindered = false;
        for prompt in prompts {
            let (PromptInput::Tokens(tokens) | PromptInput::Pictured { tokens, .. }) = &mut prompt.input
            else {
                continue;
            };
            let end = tokens.iter().rposition(|&token| Some(token) == before_suffix).unwrap_or(tokens.len());
            // The model needs one token to start from.
            let start = end - Healing::reach(rules, &tokens[end.min(1)..end]);
            is_hindered |= start == end && Healing::reach(rules, &tokens[..end]) > 0;
            prompt.healed = tokens[start..end].to_vec();
            *tokens = [&tokens[..start], &tokens[end..]].concat().into();
        }
        if is_hindered {
            self.ignore("token_healing");
        }
    }
}
