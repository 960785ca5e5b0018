//! Checks the controls that look back at the output: banned phrases, loops and the thinking budget.

use std::sync::Arc;

use super::context::Preparation;
use crate::chat::Thinking;
use crate::engine::Search;
use crate::generate::controls::SamplingControls;
use crate::generate::error::{Result, require, within};
use crate::sampling::ThinkingBudget;
use crate::text::{OnLoop, Phrases, TextRules, first_marker};

const MAX_PHRASES: usize = 16_384;
const MAX_PHRASE_CHARACTERS: usize = 256;
const MAX_SENTENCE_BYTES: usize = 2048;

impl Preparation<'_> {
    /// Sets the rules that watch the text, and returns what closes the reasoning, if anything may.
    pub(super) fn watch_text(
        &mut self,
        controls: &SamplingControls,
        search: Search,
        thinking: Thinking,
        text: &mut TextRules,
    ) -> Result<Option<ThinkingBudget>> {
        text.banned = self.phrases(controls.banned_strings.as_deref().unwrap_or_default())?;
        // The server's default is not the client's wish, so a beam search drops it.
        let default = if let Search::Beam { .. } = search { OnLoop::Continue } else { self.server.on_loop };
        text.on_loop = controls.on_loop.unwrap_or(default);

        let budget =
            controls.thinking_budget.map(|tokens| within("thinking_budget", tokens, 0..)).transpose()?;
        let sentence = controls.thinking_budget_message.as_deref().unwrap_or_default();
        if budget.is_none() && text.on_loop != OnLoop::Rewind {
            if !sentence.is_empty() {
                self.ignore("thinking_budget_message");
            }
            return Ok(None);
        }
        check_sentence(sentence, text)?;
        let (budget, is_open) = (budget.map(|tokens| tokens as usize), matches!(thinking, Thinking::Open));
        Ok(Some(ThinkingBudget::new(Arc::clone(&text.tokenizer), budget, sentence, is_open)))
    }

    fn phrases(&mut self, phrases: &[String]) -> Result<Phrases> {
        let count = phrases.len();
        require!(count <= MAX_PHRASES, "banned_strings", "takes at most {MAX_PHRASES} phrases, not {count}");
        let mut characters = 0;
        for len in phrases.iter().map(|phrase| phrase.chars().count()) {
            let fits = (1..=MAX_PHRASE_CHARACTERS).contains(&len);
            require!(
                fits,
                "banned_strings",
                "a phrase must have 1 to {MAX_PHRASE_CHARACTERS} characters, not {len}"
            );
            characters += len;
        }
        self.ticket.hold(characters * size_of::<char>() + size_of_val(phrases))?;
        Ok(Phrases::new(phrases))
    }
}

fn check_sentence(sentence: &str, text: &TextRules) -> Result<()> {
    const FIELD: &str = "thinking_budget_message";
    require!(sentence.len() <= MAX_SENTENCE_BYTES, FIELD, "may not be over {MAX_SENTENCE_BYTES} bytes");
    let closer = first_marker(text.tokenizer.reasoning_markers[1]);
    require!(!sentence.contains(closer), FIELD, "may not contain {closer}, which is written after it");
    require!(!text.banned.occur_in(sentence), FIELD, "contains one of `banned_strings`");
    require!(
        !text.stop_strings.iter().any(|stop| sentence.contains(stop)),
        FIELD,
        "contains a string of `stop`"
    );
    Ok(())
}
