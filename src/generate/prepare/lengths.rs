//! Fits prompts and their outputs into the context.

use crate::engine::{Prompt, PromptInput, Search, most_beam_tokens};
use crate::generate::error::{Error, Field, Result, require, within};
use crate::generate::loaded::LoadedModel;

/// What a request says about lengths.
pub struct Lengths {
    pub max_tokens: Option<i64>,
    pub min_tokens: usize,
    pub default_tokens: Option<usize>,
    pub truncate: Option<i64>,
    /// Whether `max_tokens` may be 0.
    pub may_be_empty: bool,
    pub search: Search,
}

impl Lengths {
    pub fn fit(
        &self,
        model: &LoadedModel,
        inputs: &[PromptInput],
        likely_partings: &[usize],
    ) -> Result<Vec<Prompt>> {
        let (context, minimum) = (model.context_len(), self.min_tokens);
        let limit = match self.max_tokens {
            Some(count) => Some(within(Field::MaxTokens, count, i64::from(!self.may_be_empty)..)? as usize),
            None => self.default_tokens.map(|more| minimum.saturating_add(more)),
        };
        let keep = match self.truncate {
            None => usize::MAX,
            Some(-1) => context.saturating_sub(limit.unwrap_or(1)),
            Some(count) => count.max(0) as usize,
        };
        require!(
            keep > 0,
            "truncate_prompt_tokens",
            "must be at least 1, or -1 with `max_tokens` below the context of {context}"
        );

        let fit = |whole: &PromptInput| {
            let input = last_rows(whole, keep)?;
            let len = input.rows();
            require!(len > 0, Field::Input, "must not be empty");
            if len + usize::from(limit != Some(0)) > context {
                return Err(Error::overflow(len, context));
            }
            let max_tokens = self.within_cache(model, len, limit.unwrap_or(context).min(context - len))?;
            require!(
                minimum <= max_tokens,
                Field::MinTokens,
                "is {minimum}, but at most {max_tokens} tokens can be generated"
            );
            let partings =
                likely_partings.iter().filter_map(|position| position.checked_sub(whole.rows() - len));
            Ok(Prompt { input, max_tokens, likely_partings: partings.collect(), healed: Vec::new() })
        };
        inputs.iter().map(fit).collect()
    }

    /// The cache holds any one sequence, but not any number of beams.
    fn within_cache(&self, model: &LoadedModel, prompt_len: usize, max_tokens: usize) -> Result<usize> {
        let Search::Beam { width, .. } = self.search else { return Ok(max_tokens) };
        let most = most_beam_tokens(model.engine.info(), prompt_len, width);
        if max_tokens > most && (self.max_tokens.is_some() || most == 0) {
            let field = if self.max_tokens.is_some() { Field::MaxTokens } else { "n".into() };
            let problem =
                format!("the KV cache holds {width} beams of at most {most} tokens, not {max_tokens}");
            return Err(Error::too_long(field, problem));
        }
        Ok(max_tokens.min(most))
    }
}

fn last_rows(input: &PromptInput, keep: usize) -> Result<PromptInput> {
    Ok(match input {
        _ if input.rows() <= keep => input.clone(),
        PromptInput::Tokens(tokens) => PromptInput::Tokens(tokens[tokens.len() - keep..].into()),
        PromptInput::Pictured { tokens, .. } => {
            let problem =
                format!("cannot cut a prompt with images, and this one has {} tokens", tokens.len());
            return Err(Error::too_long("truncate_prompt_tokens", problem));
        }
        PromptInput::Embeddings { rows, values } => PromptInput::Embeddings {
            rows: keep,
            values: values[(rows - keep) * (values.len() / rows)..].into(),
        },
    })
}
