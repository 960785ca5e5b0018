//! Turns a conversation into the engine's input, through the model's chat template.

use super::context::Preparation;
use super::tools::order_keys;
use crate::chat::{ChatError, Conversation, Message, RESERVED_VARIABLES, Role, Thinking};
use crate::engine::PromptInput;
use crate::generate::error::{Error, Field, Result, require};
use crate::generate::request::Chat;

pub struct ChatInput {
    pub prompt: PromptInput,
    /// How the prompt leaves the model's reasoning.
    pub thinking: Thinking,
    /// See [`Prompt::likely_partings`](crate::engine::Prompt::likely_partings).
    pub likely_partings: Vec<usize>,
}

impl Preparation<'_> {
    pub(super) fn chat_prompt(&mut self, chat: Chat) -> Result<ChatInput> {
        let Chat { mut conversation, images, add_special_tokens, .. } = chat;
        check(&conversation)?;
        conversation.tools.iter_mut().for_each(order_keys);
        let images = self.images_to_read(&mut conversation.messages, images);
        let (format, reads_images) = (&self.model.chat, self.model.engine.info().vision.is_some());
        let outlines = self.outlines(&conversation);
        let prompt = format.render(conversation).map_err(|error| match error {
            ChatError::CannotContinue => Error::invalid("continue_final_message", error),
            _ => Error::invalid(Field::Input, error),
        })?;
        prompt.ignored.iter().for_each(|&field| self.ignore(field));
        self.refuse_early(&prompt.text)?;
        // A vision model's template is written for a processor that adds BOS where it is missing.
        let add_special_tokens =
            add_special_tokens.unwrap_or_else(|| reads_images && !format.starts_with_bos(&prompt.text));
        let input = self.prompt_with_images(&prompt.text, images, add_special_tokens)?;
        let partings =
            outlines.and_then(|outlines| self.likely_partings(outlines, input.tokens(), add_special_tokens));
        Ok(ChatInput {
            prompt: input,
            thinking: prompt.thinking,
            likely_partings: partings.unwrap_or_default(),
        })
    }
}

fn check(conversation: &Conversation) -> Result<()> {
    for name in RESERVED_VARIABLES {
        require!(
            !conversation.variables.contains_key(name),
            "chat_template_kwargs",
            "cannot replace `{name}`"
        );
    }
    for (index, Message { role, calls, call_id, .. }) in conversation.messages.iter().enumerate() {
        let field = Field::Message(index);
        require!(*role != Role::Tool || call_id.is_some(), field, "a tool message needs `tool_call_id`");
        require!(
            *role == Role::Assistant || calls.is_empty(),
            field,
            "only an assistant message may have `tool_calls`"
        );
    }
    Ok(())
}
