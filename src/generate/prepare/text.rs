//! Turns raw prompts into the engine's inputs.

use super::context::Preparation;
use super::embeddings;
use crate::engine::PromptInput;
use crate::generate::error::{Error, Field, Result, require};
use crate::generate::request::Text;
use crate::text::TokenId;

pub struct TextPrompts {
    pub prompts: Vec<PromptInput>,
    /// Tokens that end the output as EOS does, besides the model's.
    pub endings: Vec<TokenId>,
    /// The tokens that the tokenizer put before each text.
    pub added_tokens: Vec<TokenId>,
    pub likely_partings: Vec<usize>,
}

impl Preparation<'_> {
    pub(super) fn text_prompts(&self, input: Text) -> Result<TextPrompts> {
        let Text { embeddings, texts, token_ids, suffix, add_special_tokens, echo, likely_partings } = input;
        let add_special_tokens = add_special_tokens.unwrap_or(true);
        let info = self.model.engine.info();
        require!(
            embeddings.is_empty() || !info.needs_tokens,
            "prompt_embeds",
            "cannot be used with this model, whose per-layer embeddings need each token's id"
        );
        require!(embeddings.is_empty() || !echo, "echo", "cannot be used with `prompt_embeds`");
        let (mut opening, mut closing, mut endings) = ("", String::new(), Vec::new());
        if let Some(suffix) = suffix.filter(|suffix| !suffix.is_empty()) {
            let truncates = self.most_tokens.is_none();
            require!(
                !echo && !truncates && embeddings.is_empty() && token_ids.is_empty(),
                "suffix",
                "cannot be used with `echo`, `truncate_prompt_tokens`, token ids or `prompt_embeds`"
            );
            let lacking = || Error::invalid("suffix", "this model has no fill-in-the-middle tokens");
            let ([before, between, after], tokens) =
                self.model.tokenizer.fill_markers().ok_or_else(lacking)?;
            (opening, closing, endings) = (before, format!("{between}{suffix}{after}"), tokens);
        }

        let mut prompts = embeddings::decode_all(&embeddings, info.hidden_size)?;
        for text in &texts {
            // One at a time, since each prompt repeats the suffix.
            let text = &[opening, text, &closing].concat();
            require!(!text.is_empty(), Field::Input, "must not be empty");
            self.refuse_early(text)?;
            let tokens = self.tokenize_raw(text, add_special_tokens)?;
            let is_too_long = self.most_tokens.is_some_and(|most| tokens.len() > most);
            prompts.push(PromptInput::Tokens(tokens.into()));
            if is_too_long {
                // It will not fit the context, so the others need not be tokenized.
                break;
            }
        }
        for ids in token_ids {
            prompts.push(PromptInput::Tokens(self.model.token_ids(Field::Input, ids)?.into()));
        }
        let added_tokens = self.tokenize_raw("", add_special_tokens && !texts.is_empty())?;
        Ok(TextPrompts { prompts, endings, added_tokens, likely_partings })
    }
}
